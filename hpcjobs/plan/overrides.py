"""`key=value` on the command line: whose parameter it sets, and which recorded runs it picks."""

from __future__ import annotations

from collections.abc import Mapping

from ..config.jobs import Job
from ..config.params import read_scalar
from ..config.project import Config
from ..config.text import Placeholder
from ..errors import InputError, suggest
from .groups import Group, resolve


def resolve_request(config: Config, name: str, overrides: Mapping[str, str]) -> Group:
    qualified = qualify(config, config.job(name), overrides)
    group = resolve(config, name, qualified)
    for key in qualified.keys() - group.overrides.keys():
        raise InputError(
            f"{key} would have no effect: this {name} does not need {key.split('.')[0]}. Remove it."
        )
    return group


def qualify(config: Config, job: Job, overrides: Mapping[str, str]) -> dict[str, str]:
    """A bare key is the job's own parameter, or else the only one of that name upstream."""
    known = [f"{other.name}.{param}" for other in _reachable(config, job) for param in other.params]
    qualified: dict[str, str] = {}
    for key, text in overrides.items():
        owner, _, param = key.rpartition(".")
        if owner:
            known += [f"{owner}.{name}" for name in config.job(owner, f"{key}={text}").params]
        spellings = [key, f"{job.name}.{key}", key[: -len(param)] + param.replace("-", "_")]
        spellings.append(f"{job.name}.{spellings[-1]}")
        matches = [k for k in spellings if k in known][:1] or [k for k in known if k.endswith(f".{key}")]
        if len(matches) > 1:
            raise InputError(f"{key} is a parameter of several jobs. Write {' or '.join(matches)}.")
        if not matches:
            raise InputError(f'unknown parameter "{key}" for {job.name}. {_advice(key, job, known)}')
        if matches[0] in qualified:
            raise InputError(f"{matches[0]} is given twice. Keep one.")
        if "\0" in text:
            raise InputError(f"{key} holds a NUL character, which no command can be given.")
        qualified[matches[0]] = text
    return qualified


def _advice(key: str, job: Job, known: list[str]) -> str:
    if key in ("seed", "seeds", "gpu", "cpus", "mem", "time"):
        return f"Use the option --{'seeds' if key == 'seed' else key}."
    return suggest(key, {name.removeprefix(f"{job.name}.") for name in known})


def _reachable(config: Config, job: Job) -> list[Job]:
    found = [job]
    for other in found:
        values = [
            *other.command,
            *other.env.values(),
            *other.inputs,
            *(p.default for p in other.params.values()),
        ]
        names = [p.name for value in values if value for p in value.template if isinstance(p, Placeholder)]
        for name in [node.text() for node in other.needs] + [name.rpartition(".")[0] for name in names]:
            if name in config.jobs and all(name != known.name for known in found):
                found.append(config.jobs[name])
    return found


def matches(recorded: Mapping[str, object], job: str, key: str, text: str) -> bool | None:
    """Whether a group with these parameters has `key=text`; None if it has no such parameter."""
    key = key.removeprefix(f"{job}.")
    names = [key] if key in recorded else [name for name in recorded if name.endswith(f".{key}")]
    if not names:
        return None
    return any(read_scalar(_shown(recorded[name])) == read_scalar(_shown(text)) for name in names)


def _shown(value: object) -> str:
    """Spelt so that `{{seed}}` and `{{ seed }}`, `$USER` and `${USER}`, `[a, b]` and `a,b` compare equal."""
    text = "" if value is None else str(value)
    text = "$HOME" + text[1:] if text.startswith("~/") else text
    if "$" in text or "{{" in text or "," in text:
        return text.translate(str.maketrans("", "", "{}[] "))
    return text
