"""What the Tab key offers: jobs, then their parameters, then a parameter's choices."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..config.project import load_config
from ..errors import Error
from ..plan.overrides import reachable


def candidates(path: Path | None, words: Sequence[str], typed: str) -> list[str]:
    """Nothing, and no message, where the file cannot be read."""
    try:
        config = load_config(path)
        jobs = reachable(config, config.job(words[0])) if words else []
    except (Error, OSError):
        return []
    if not words:
        return [name for name in config.jobs if name.startswith(typed)]
    job, *upstream = jobs
    params = {**job.params, **{f"{up.name}.{n}": param for up in upstream for n, param in up.params.items()}}
    given = {word.partition("=")[0] for word in words[1:]}
    offers = [
        f"{name}={value}"
        for name, param in params.items()
        if name not in given and not param.derive
        for value in (param.choices if typed.startswith(f"{name}=") else [""])
    ]
    return [offer for offer in offers if offer.startswith(typed)]
