"""Work out what depends on a job's resolved parameters: expressions, Hydra's overrides and the gate."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..config.jobs import Job
from ..config.params import Expression, Param, Value, read_scalar
from ..config.text import Placeholder, Text, Variable, join, spell
from ..errors import InputError
from .groups import Filled


class ParamEvaluator:
    """Evaluates a job's `when`, `derive`, `rules` and `hydra`.

    `value` resolves a parameter, and `fill` fills the placeholders of a value.
    """

    def __init__(
        self, job: Job, value: Callable[[Param], Filled | None], fill: Callable[[Value], Filled]
    ) -> None:
        self.job = job
        self.value = value
        self.fill = fill

    def operand(self, name: str) -> Any:
        """The value of a name in an expression."""
        if name.startswith("resources."):
            return self.job.resources.counts[name]
        param = self.job.param_named(name)
        value = self.value(param)
        if value is None:
            return None
        return spell(value.text).split(",") if param.type == "list" else value.scalar

    def holds(self, condition: Expression | None) -> bool:
        return condition is None or bool(condition.evaluate(self.operand))

    def derived(self, expression: Expression) -> str:
        """The result, written as a user would give it on the command line."""
        result = expression.evaluate(self.operand)
        if isinstance(result, float):  # Rounded, so that 0.1 * 3 gives 0.3.
            return str(read_scalar(f"{result:.15g}"))
        if isinstance(result, list):
            return ",".join(map(str, result))
        if isinstance(result, bool):
            return str(result).lower()
        return "" if result is None else str(result)

    def check_rules(self) -> None:
        for rule in self.job.rules:
            params = [self.job.param_named(name) for name in rule.names if "." not in name]
            if all(self.holds(param.when) for param in params) and not self.holds(rule):
                raise InputError(
                    f"{rule.where}: {self.job.name} needs `{rule.text}`, "
                    f"but has {rule.operands(self.operand)}. Change one of them."
                )

    def hydra_overrides(self) -> dict[str, Text]:
        """The words of `{{ hydra }}` by key. A later one wins, and one whose value is unset is left out."""
        words: dict[str, Text] = {}
        for override in self.job.hydra:
            if not all(map(self.holds, override.conditions)):
                continue
            items = [text for value, quoted in override.items if (text := self.hydra_value(value, quoted))]
            if items or override.is_list:
                value = _hydra_list(items) if override.is_list else items[0]
                words[override.key.lstrip("+")] = join((override.key, "=", *value))
        return words

    def hydra_value(self, value: Value, is_quoted: bool) -> Text:
        """Quote a value for Hydra. ${interpolation} works in the config's text, but not in a parameter."""
        first = value.template[0] if len(value.template) == 1 else None
        if isinstance(first, str) and not is_quoted and re.fullmatch(r"[\w./+-]+", first, re.ASCII):
            return (first,)
        if isinstance(first, Placeholder):
            filled, param = self.fill(value), self.job.params.get(first.name)
            number = self.number(first.name)
            if not filled.text or number is not None:
                return (str(number).lower(),) if isinstance(number, bool) else filled.text
            if param and param.type == "list":
                items = spell(filled.text).split(",")
                return _hydra_list(
                    [
                        _hydra_string(_escape_interpolation((i,))) if read_scalar(i) == i else (i,)
                        for i in items
                    ]
                )
        parts = (
            _escape_interpolation(self.fill(Value((part,), value.where)).text)
            if isinstance(part, Placeholder)
            else (part,)
            for part in value.template
        )
        return _hydra_string(join(piece for part in parts for piece in part))

    def number(self, name: str) -> float | None:
        """The number behind a placeholder, or None for text. 0 stands for one that only the node knows."""
        if name in self.job.params:
            value = self.value(self.job.params[name])
            return value.number if value else None
        return 0 if name in ("seed", "gate.score") else None


def _escape_interpolation(text: Text) -> Text:
    """Escape ${, so that Hydra does not interpolate it."""
    return tuple(re.sub(r"(\\*)\$\{", r"\1\1\\${", p) if isinstance(p, str) else p for p in text)


def _hydra_string(text: Text) -> Text:
    """In Hydra's grammar a backslash is special only before a quote, the closing one included."""
    parts: list[str | Variable] = []
    for position, part in enumerate(text, 1):
        if isinstance(part, str):
            part = re.sub(r'(\\*)"', r'\1\1\\"', part)
            if position == len(text):
                part = re.sub(r"(\\+)\Z", r"\1\1", part)
        parts.append(part)
    return join(('"', *parts, '"'))


def _hydra_list(items: list[Text]) -> Text:
    return join(("[", *[part for item in items for part in (",", *item)][1:], "]"))
