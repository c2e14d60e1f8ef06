"""What the Tab key offers: jobs, then their parameters, then a parameter's choices."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..config.jobs import Job
from ..config.project import Config, load_config
from ..errors import Error


def candidates(path: Path | None, words: Sequence[str], typed: str) -> list[str]:
    """Nothing, and no message, where the file cannot be read."""
    try:
        config = load_config(path)
    except (Error, OSError):
        return []
    if not words:
        return [name for name in config.jobs if name.startswith(typed)]
    if words[0] not in config.jobs:
        return []
    job, *upstream = _with_upstream(config, config.jobs[words[0]])
    params = {**job.params, **{f"{up.name}.{n}": param for up in upstream for n, param in up.params.items()}}
    given = {word.partition("=")[0] for word in words[1:]}
    offers = [
        f"{name}={value}"
        for name, param in params.items()
        if name not in given and not param.derive
        for value in (param.choices if typed.startswith(f"{name}=") else [""])
    ]
    return [offer for offer in offers if offer.startswith(typed)]


def _with_upstream(config: Config, job: Job) -> list[Job]:
    found = [job]
    for each in found:
        names = [name.partition(".")[0] for name in each.placeholders(with_params=True) if "." in name]
        names += [str(node.value) for node in each.named_needs]
        known = {other.name for other in found}
        found += [
            config.jobs[name] for name in dict.fromkeys(names) if name in config.jobs and name not in known
        ]
    return found
