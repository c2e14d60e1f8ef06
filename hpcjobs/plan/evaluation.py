"""Work out what depends on a job's resolved parameters: expressions, Hydra's overrides and the gate."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..config.jobs import Job
from ..config.params import Expression, Param, Value, read_scalar
from ..config.sections import GateConfig
from ..config.text import Placeholder, Text, Variable, as_written, join, to_string_template
from ..errors import InputError, suggest
from ..records import formats, run_files
from ..records.run_files import out_variable
from .groups import Group, ResolvedValue, is_from_gate

if TYPE_CHECKING:
    from decimal import Decimal


class ParamEvaluator:
    """Evaluates a job's `when`, `derive`, `rules` and `hydra`.

    `value` resolves a parameter, and `fill` fills the placeholders of a value.
    """

    def __init__(
        self, job: Job, value: Callable[[Param], ResolvedValue | None], fill: Callable[[Value], ResolvedValue]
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
        return as_written(value.text).split(",") if param.type == "list" else value.scalar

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
                items = as_written(filled.text).split(",")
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


Fill = Callable[[Value], ResolvedValue]
Branch = Mapping[str, Text]


def gate_variable(name: str) -> Variable:
    return Variable(run_files.gate_variable(name), f"{{{{ gate.{name} }}}}")


def gate_value(job: Job, key: str, where: str) -> ResolvedValue:
    """What `{{ gate.KEY }}` stands for."""
    if not job.gate:
        raise InputError(f"{where}: {{{{ gate.{key} }}}} is used by {job.name}, which has no `gate`.")
    known = ["score", *job.gate.then]
    if key not in known:
        raise InputError(f'{where}: the gate gives no "{key}". {suggest(key, known)}')
    return ResolvedValue((gate_variable(key),))


def gate_branches(gate: GateConfig | None, fill: Fill) -> list[Branch]:
    """The values of `then` and, if there is one, of `else`, with their placeholders filled."""
    if gate is None:
        return []
    written = [branch for branch in (gate.then, gate.otherwise) if branch is not None]
    for name, value in (pair for branch in written for pair in branch.items()):
        if any(is_from_gate(part) and part != gate_variable("score") for part in fill(value).text):
            raise InputError(f"{value.where}: {name} refers to the gate's own choice. Write the value out.")
    return [{name: fill(value).text for name, value in branch.items()} for branch in written]


def path_per_branch(path: ResolvedValue, branches: Sequence[Branch]) -> list[ResolvedValue]:
    """The path under each branch of the gate, so that a missing fallback is found before submission."""
    if not any(map(is_from_gate, path.text)):
        return [path]
    found = []
    for branch in branches:
        choices: dict[object, Text] = {gate_variable(name): text for name, text in branch.items()}
        found.append(path._replace(text=join(p for part in path.text for p in choices.get(part, (part,)))))
    return found


# Event files, arrays, gzip, or what must be a folder. Any other name without a suffix may be a JSON file.
_NO_TEXT_RESULT = re.compile(
    r"(tfevents[^/]*|\.npz|\.gz|[/*]|/\.|^\{\{ out \}\}|/(runs?|logs?|tb|tensorboard|\w+_logs))$",
    re.IGNORECASE,
)


def check_gate_format(gate: GateConfig, upstream: Sequence[Group]) -> None:
    name = gate.job.text()
    result = next((as_written(up.result.text) for up in upstream if up.job.name == name and up.result), "")
    if _NO_TEXT_RESULT.search(result):
        gate.job.fail(
            f"a gate runs on the node, and reads only JSON, JSON Lines and CSV, but the result of {name} is "
            f"{result.removeprefix('{{ out }}/')}. Have {name} write its score in one of those."
        )


def resolve_gate(job: Job, gate: GateConfig, fill: Fill, upstream: Sequence[Group]) -> formats.Gate:
    scored = next(up for up in upstream if up.job.name == gate.job.text())
    name, metric = scored.job.name, gate.metric or scored.job.metric
    if not scored.result:
        gate.job.fail(f"{name} has no `result` for the gate to read. Declare one.")
    if not metric:
        gate.job.fail(f"the gate needs `metric`, as {name} has none.")
    if scored.job.seeded and not job.seeded:
        gate.job.fail(f"{name} has a score for each seed. Gate on an unseeded job that gathers them.")
    branches = [
        {key: to_string_template(text) for key, text in branch.items()}
        for branch in gate_branches(gate, fill)
    ]
    then, otherwise = branches[0], branches[1] if len(branches) > 1 else None
    if_failed = gate.if_failed.text() if gate.if_failed else None
    if gate.if_failed and if_failed and otherwise is not None:
        if not scored.depends_on(if_failed):
            gate.if_failed.fail(f"{name} does not need {if_failed}. Name the job whose work it scores.")
        absent = [up for up in upstream if up.depends_on(if_failed)]
        _check_fallback(job, gate, "".join(otherwise.values()), absent)
    target, tolerance = _decimal(fill(gate.threshold)), _decimal(fill(gate.tolerance))
    if tolerance < 0:
        raise InputError(f"{gate.tolerance.where}: the tolerance is below 0. Remove its sign.")
    # These are decimals because in floating point 0.8 - 0.1 is above 0.7, and a score of 0.7 would miss.
    limit = target - tolerance if gate.at_least else target + tolerance
    threshold = format(limit.normalize(), "f")
    return formats.Gate(name, metric, threshold, gate.at_least, then, otherwise, if_failed)


def _check_fallback(job: Job, gate: GateConfig, otherwise: str, absent: Sequence[Group]) -> None:
    """Refuse uses of what is missing after the `if_failed` job fails: the score, and the `absent` runs."""
    for up in absent:
        if f"${{{out_variable(up.job.name)}}}" in otherwise:
            gate.job.fail(f"`else` uses {up.job.name}, which is not there after a failure. Use another run.")
    in_then = sum(value.template.count(Placeholder("gate.score")) for value in gate.then.values())
    if job.placeholders(with_params=True).count("gate.score") > in_then:
        gate.job.fail("with `if_failed` there may be no {{ gate.score }}. Use it in `then` only.")


def _decimal(value: ResolvedValue) -> Decimal:
    from decimal import Decimal

    text = as_written(value.text).strip()
    if isinstance(read_scalar(text), str | bool):
        raise InputError(f'{value.where}: "{text}" is not a number. Write one like 0.85, or a parameter.')
    return Decimal(text)
