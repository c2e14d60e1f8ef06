"""How `{{ flags }}` spells a job's parameters."""

from __future__ import annotations

from collections.abc import Mapping

from ..config.jobs import Job
from ..config.params import Param
from ..config.text import Text, join
from ..errors import InputError
from .groups import Filled


def flags(job: Job, values: Mapping[str, Filled | None]) -> dict[str, Text]:
    """The words of `{{ flags }}`, by parameter."""
    words: dict[str, Text] = {}
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value and value.number is not False:
            words[name] = (flag,) if value.number is True else join((flag, "=", *value.text))
        elif value and job.params[name].if_false == "negate":
            words[name] = ("--no-" + flag.removeprefix("--"),)
    return words


def _false_params(job: Job, values: Mapping[str, Filled | None]) -> list[Param]:
    return [
        job.params[n] for n, value in values.items() if n in job.params and value and value.number is False
    ]


def negated_flags(job: Job, identity: Mapping[str, Filled | None]) -> list[str]:
    """The parameters that are passed as `--no-x`. They are part of the identity, unlike omitted ones."""
    names = [param.name for param in _false_params(job, identity) if param.if_false == "negate"]
    return sorted(names) if names and "flags" in job.placeholders(with_params=False) else []


def check_false_flags(job: Job, values: Mapping[str, Filled | None]) -> None:
    """Refuse a false that overrides a true default, unless `if_false` says how to pass it.

    With no flag the program would probably use its own default of true, and the run would be mislabelled.
    """
    for param in _false_params(job, values):
        if not param.if_false and param.default and param.default.number is True:
            raise InputError(
                f"{param.default.where}: {{{{ flags }}}} cannot tell the program that {param.name} "
                f"is false. Write `{param.name}: {{default: true, if_false: negate}}` for "
                f"--no-{param.name.replace('_', '-')}, or `if_false: omit` if no flag means false."
            )
