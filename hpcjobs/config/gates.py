"""What holds a job back: a gate on an upstream score, and files that something else writes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .document import SCALAR, SCALARS, Node, with_values
from .params import Value, read_value
from .units import parse_seconds

DEFAULT_WAIT_SECONDS = 86400
GATE_KEYS = {
    **dict.fromkeys(("job", "metric", "at_least", "at_most", "tolerance"), SCALAR),
    "then": with_values(SCALAR),
    "else": with_values(SCALAR),
    "if_failed": SCALAR,
}
WAIT_KEYS = {"path": SCALARS, "timeout": SCALAR}


@dataclass(frozen=True)
class GateConfig:
    """The `gate` section: the score of `job` decides whether a run starts, or which values it gets."""

    job: Node
    metric: str | None
    threshold: Value
    tolerance: Value
    at_least: bool
    then: Mapping[str, Value]
    otherwise: Mapping[str, Value] | None
    if_failed: Node | None

    @property
    def values(self) -> list[Value]:
        return [self.threshold, self.tolerance, *self.then.values(), *(self.otherwise or {}).values()]


@dataclass(frozen=True)
class WaitFor:
    """The `wait_for` section: files that something outside hpcjobs writes."""

    paths: tuple[Value, ...]
    seconds: int


def read_gate(node: Node) -> GateConfig:
    fields = node.settings(GATE_KEYS)
    if "job" not in fields:
        node.fail("a gate needs `job`, the job whose result it reads.")
    if ("at_least" in fields) == ("at_most" in fields):
        node.fail("a gate needs one of `at_least` and `at_most`.")
    then = _read_branch(fields["then"]) if "then" in fields else {}
    otherwise = _read_branch(fields["else"]) if "else" in fields else None
    if otherwise is not None and then.keys() != otherwise.keys():
        unmatched = min(then.keys() ^ otherwise.keys())
        fields["else"].fail(f'"{unmatched}" must be in both `then` and `else`.')
    if "if_failed" in fields and otherwise is None:
        fields["if_failed"].fail(
            "`if_failed` needs `then` and `else`, so that there is something to fall back to."
        )
    return GateConfig(
        job=fields["job"],
        metric=fields["metric"].text() if "metric" in fields else None,
        threshold=read_value(fields.get("at_least") or fields["at_most"]),
        tolerance=read_value(fields.get("tolerance") or Node("0", node.where)),
        at_least="at_least" in fields,
        then=then,
        otherwise=otherwise,
        if_failed=fields.get("if_failed"),
    )


def _read_branch(node: Node) -> dict[str, Value]:
    for name, value in node.mapping().items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in ("score", "out", "outs"):
            value.fail(
                f'"{name}" cannot name a value of a gate. Use letters, digits and _, but not score or out.'
            )
    return {name: read_value(value, is_path=True, strict=True) for name, value in node.mapping().items()}


def read_wait_for(node: Node) -> WaitFor:
    fields = node.settings(WAIT_KEYS) if isinstance(node.value, dict) else {"path": node}
    if "path" not in fields or not fields["path"].items():
        node.fail("wait_for needs `path`, the file to wait for.")
    paths = tuple(read_value(item, is_path=True, strict=True) for item in fields["path"].items())
    return WaitFor(
        paths, fields["timeout"].parse(parse_seconds) if "timeout" in fields else DEFAULT_WAIT_SECONDS
    )
