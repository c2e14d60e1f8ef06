"""Options that are declared once, as dataclass fields, and serve as flags and as a built-in job's parameters.

Only the standard library is imported here, so that `--help` works in any Python.
"""

import argparse
import json
import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, NoReturn, get_args, get_origin

from .program import InputError, suggest

REQUIRED: Any = MISSING
_JOB_TYPES = {
    int: "int",
    float: "float",
    str: "str",
    bool: "bool",
    Path: "path",
    tuple: "list",
    dict: "mapping",
}


@dataclass(frozen=True)
class Option:
    """`min`, `max`, `above`, `choices`, `when` and `identity` mean what they do in hpcjobs.yaml."""

    type: Any
    default: Any
    help: str
    min: float | None = None
    max: float | None = None
    above: float | None = None
    choices: tuple[str, ...] = ()
    metavar: str | None = None
    bare: int | None = None
    """The value of a flag that is given without one."""
    when: str | None = None
    identity: bool | str = True
    """Whether the value is part of a run's identity. With "unless default", only another value is."""
    job_default: str | None = None
    """The job's default, where it is a template such as `{{ train.out }}`."""
    job_type: str | None = None
    """The job's type, where that does not follow from `type`."""

    def parse(self, flag: str, text: str) -> Any:
        if get_origin(self.type) is dict:
            return _parse_mapping(text)
        if get_origin(self.type) is not tuple:
            return self._parse_one(self.type, flag, text)
        items = [item.strip() for item in text.split(",") if item.strip()]
        if not items:
            raise argparse.ArgumentTypeError("expected one value or more, separated by commas")
        return tuple(self._parse_one(get_args(self.type)[0], flag, item) for item in items)

    def job_parameter(self) -> dict[str, Any]:
        """Return the option as an entry of a job's `params`."""
        default = list(self.default) if isinstance(self.default, tuple) else self.default
        entry = {
            "type": self.job_type or _JOB_TYPES[get_origin(self.type) or self.type],
            "default": self.job_default or default,
        }
        if self.type in (int, float):
            entry |= {
                key: getattr(self, key) for key in ("min", "above", "max") if getattr(self, key) is not None
            }
        if self.choices:
            entry["choices"] = list(self.choices)
        if self.when:
            entry["when"] = self.when
        if default is True:
            entry["if_false"] = "negate"
        if self.identity is not True:
            entry["identity"] = {"unless": default} if self.identity == "unless default" else False
        return entry

    def _parse_one(self, kind: type, flag: str, text: str) -> Any:
        if kind is int:
            return self._parse_int(text)
        if kind is float:
            return self._parse_float(flag, text)
        if self.choices and text not in self.choices:
            raise argparse.ArgumentTypeError(
                f'"{text}" is unknown. {suggest(text, self.choices).rstrip(".")}'
            )
        return kind(text)

    def _parse_int(self, text: str) -> int:
        if not (text.isdecimal() and self._is_in_range(int(text))):
            raise argparse.ArgumentTypeError(f'"{text}" is not a whole number {self._describe_range()}')
        return int(text)

    def _parse_float(self, flag: str, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (self.above is None and not self._is_in_range(value)):
            raise argparse.ArgumentTypeError(f'"{text}" is not a number {self._describe_range()}')
        if not self._is_in_range(value):
            raise InputError(f"{flag} must be {self._describe_range()}, not {text}.")
        return value

    def _is_in_range(self, value: float) -> bool:
        return (
            (self.min is None or value >= self.min)
            and (self.above is None or value > self.above)
            and (self.max is None or value <= self.max)
        )

    def _describe_range(self) -> str:
        if self.above is not None:
            return f"above {self.above}" if self.max is None else f"above {self.above} and at most {self.max}"
        return f"of at least {self.min or 0}" if self.max is None else f"from {self.min or 0} to {self.max}"


def _parse_mapping(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("""expected a JSON object, like '{"key": "value"}'""")
    return value


def option(default: Any, help: str, **details: Any) -> Any:
    """Declare a field of a settings class. Its annotation gives the type; see `Option` for the `details`."""
    return field(default=default, metadata={"help": help, **details})


def options_of(settings: type) -> dict[str, Option]:
    options = {}
    for declared in fields(settings):
        kind = get_args(declared.type)[0] if isinstance(declared.type, UnionType) else declared.type
        options[declared.name] = Option(kind, declared.default, **declared.metadata)
    return options


class Parser(argparse.ArgumentParser):
    """Raises InputError for a bad flag, and suggests the right spelling of an unknown one."""

    def __init__(self, prog: str, description: str | None, options: Mapping[str, Option]) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(prog=prog, description=description, allow_abbrev=False)
        self._flags: list[str] = []
        for name, declared in options.items():
            self._flags += self._add("--" + name.replace("_", "-"), declared).option_strings

    def values(self) -> argparse.Namespace:
        values, unknown = self.parse_known_args()
        if unknown:
            flag = unknown[0].partition("=")[0]
            raise InputError(f'unknown flag "{flag}". {suggest(flag, self._flags)}')
        return values

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def _add(self, flag: str, declared: Option) -> argparse.Action:
        default, text = declared.default, declared.help
        if default is True:
            return self.add_argument(flag, action=argparse.BooleanOptionalAction, default=True, help=text)
        if default is False:
            return self.add_argument(flag, action="store_true", help=text)
        if default is REQUIRED or default is None:
            default = None
        else:
            default = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
            text += f" (default: {default})"
        return self.add_argument(
            flag,
            type=lambda word: declared.parse(flag, word),
            required=declared.default is REQUIRED,
            default=default,
            help=text,
            metavar=declared.metavar,
            nargs="?" if declared.bare else None,
            const=declared.bare,
        )
