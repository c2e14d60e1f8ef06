"""A job's gate, checked against its upstream groups and put as the node reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from ..config.jobs import Job
from ..config.params import Value, read_scalar
from ..config.sections import GateConfig
from ..config.text import Placeholder, Text, Variable, for_node, join, spell
from ..errors import InputError, suggest
from ..records import formats, run_files
from ..records.run_files import out_variable
from .groups import Filled, Group, is_from_gate

Fill = Callable[[Value], Filled]
Branch = Mapping[str, Text]


def gate_variable(name: str) -> Variable:
    return Variable(run_files.gate_variable(name), f"{{{{ gate.{name} }}}}")


def gate_value(job: Job, key: str, where: str) -> Filled:
    """What `{{ gate.KEY }}` stands for."""
    if not job.gate:
        raise InputError(f"{where}: {{{{ gate.{key} }}}} is used by {job.name}, which has no `gate`.")
    known = ["score", *job.gate.then]
    if key not in known:
        raise InputError(f'{where}: the gate gives no "{key}". {suggest(key, known)}')
    return Filled((gate_variable(key),))


def branches_of(gate: GateConfig | None, fill: Fill) -> list[Branch]:
    """`then` and, if there is one, `else`."""
    written = [branch for branch in ((gate.then, gate.otherwise) if gate else ()) if branch is not None]
    for name, value in (pair for branch in written for pair in branch.items()):
        if any(is_from_gate(part) and part != gate_variable("score") for part in fill(value).text):
            raise InputError(f"{value.where}: {name} refers to the gate's own choice. Write the value out.")
    return [{name: fill(value).text for name, value in branch.items()} for branch in written]


def each_way(path: Filled, branches: Sequence[Branch]) -> list[Filled]:
    """An input that the gate picks is checked for every choice, so that a missing fallback shows at once."""
    if not any(map(is_from_gate, path.text)):
        return [path]
    found = []
    for branch in branches:
        choices: dict[object, Text] = {gate_variable(name): text for name, text in branch.items()}
        found.append(replace(path, text=join(p for part in path.text for p in choices.get(part, (part,)))))
    return found


def node_gate(job: Job, gate: GateConfig, fill: Fill, upstream: Sequence[Group]) -> formats.Gate:
    judged = next(up for up in upstream if up.job.name == gate.job.text())
    name, metric = judged.job.name, gate.metric or judged.job.metric
    if not judged.result:
        gate.job.fail(f"{name} has no `result` for the gate to read. Declare one.")
    if not metric:
        gate.job.fail(f"the gate needs `metric`, as {name} has none.")
    if judged.job.seeded and not job.seeded:
        gate.job.fail(f"{name} has a score for each seed. Gate on an unseeded job that gathers them.")
    then, *rest = ({key: for_node(text) for key, text in b.items()} for b in branches_of(gate, fill))
    feared = gate.if_failed.text() if gate.if_failed else None
    if gate.if_failed and feared:
        if not judged.rests_on(feared):
            gate.if_failed.fail(f"{name} does not need {feared}. Name the job whose work it scores.")
        _check_fallback(job, gate, "".join(rest[0].values()), [up for up in upstream if up.rests_on(feared)])
    threshold, slack = (_decimal(fill(value)) for value in (gate.threshold, gate.tolerance))
    if slack < 0:
        raise InputError(f"{gate.tolerance.where}: the tolerance is below 0. Remove its sign.")
    # In floating point, 0.8 - 0.1 is above 0.7, and a score of exactly that would miss.
    threshold = format((threshold - slack if gate.at_least else threshold + slack).normalize(), "f")
    return formats.Gate(name, metric, threshold, gate.at_least, then, rest[0] if rest else None, feared)


def _check_fallback(job: Job, gate: GateConfig, otherwise: str, absent: Sequence[Group]) -> None:
    """After the failure that `if_failed` names there is no score, and no folder of what rests on it."""
    for up in (up for up in absent if f"${{{out_variable(up.job.name)}}}" in otherwise):
        gate.job.fail(f"`else` uses {up.job.name}, which is not there after a failure. Use another run.")
    in_then = sum(value.template.count(Placeholder("gate.score")) for value in gate.then.values())
    if job.placeholders(with_params=True).count("gate.score") > in_then:
        gate.job.fail("with `if_failed` there may be no {{ gate.score }}. Use it in `then` only.")


def _decimal(value: Filled) -> Decimal:
    text = spell(value.text).strip()
    if isinstance(read_scalar(text), str | bool):
        raise InputError(f'{value.where}: "{text}" is not a number. Write one like 0.85, or a parameter.')
    return Decimal(text)
