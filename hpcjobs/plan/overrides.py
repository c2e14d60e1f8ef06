"""`key=value` on the command line: which job's parameter it sets, and which recorded runs it selects."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..config.jobs import Job
from ..config.params import read_scalar
from ..config.project import Config
from ..errors import InputError, suggest


def full_key(config: Config, job: Job, key: str) -> str:
    """The key as JOB.PARAMETER. A bare key is the job's own parameter, or else a unique one upstream."""
    owner, _, param = key.rpartition(".")
    jobs = [config.job(owner, key)] if owner else reachable(config, job)
    known = {
        f"{other.name}.{name}": other for other in jobs for name in other.params if name in _spellings(param)
    }
    candidates = [name for name, other in known.items() if other is jobs[0]][:1] or list(known)
    if len(candidates) > 1:
        raise InputError(f"{key} is a parameter of several jobs. Write {' or '.join(candidates)}.")
    if not candidates:
        names = [f"{other.name}.{name}" for other in jobs for name in other.params]
        raise InputError(f'unknown parameter "{key}" for {job.name}. {_unknown_key_advice(key, job, names)}')
    return f"{jobs[0].name}.{param}" if param in jobs[0].params else candidates[0]


def _spellings(param: str) -> tuple[str, str]:
    return param, param.replace("-", "_")


def _unknown_key_advice(key: str, job: Job, known: list[str]) -> str:
    if key in ("seed", "seeds", "gpu", "cpus", "mem", "time", "nodes"):
        return f"Use the option --{'seeds' if key == 'seed' else key}."
    return suggest(key, {name.removeprefix(f"{job.name}.") for name in known})


def reachable(config: Config, job: Job) -> list[Job]:
    """The job, then every job that it needs or refers to, directly or indirectly."""
    found = [job]
    for other in found:
        names = other.placeholders(with_params=True)
        for name in [node.text() for node in other.named_needs] + [name.rpartition(".")[0] for name in names]:
            if name in config.jobs and all(name != known.name for known in found):
                found.append(config.jobs[name])
    return found


def matches(
    recorded: Mapping[str, object], job: str, key: str, text: str, textual: Collection[str] = ()
) -> bool | None:
    """Whether a group with these parameters has `key=text`; None if it has no such parameter."""
    key = key.removeprefix(f"{job}.")
    names = [key] if key in recorded else [name for name in recorded if name.endswith(f".{key}")]
    if not names:
        return None
    return any(is_same_value(recorded[name], text, name in textual) for name in names)


def is_same_value(one: object, other: object, is_text: bool = False) -> bool:
    """Compare as numbers, so that 3.1 equals 3.10, unless `is_text`."""
    if is_text:
        return _comparable(one) == _comparable(other)
    return read_scalar(_comparable(one)) == read_scalar(_comparable(other))


def _comparable(value: object) -> str:
    """Make `{{seed}}` and `{{ seed }}`, `$USER` and `${USER}`, `[a, b]` and `a,b` compare equal."""
    text = "" if value is None else str(value)
    if text.startswith("~/"):
        text = "$HOME" + text[1:]
    if "$" in text or "{{" in text or "," in text:
        return text.translate(str.maketrans("", "", "{}[] "))
    return text
