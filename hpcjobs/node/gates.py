"""Decide from an upstream run's score whether a run starts, or which inputs it gets."""

from pathlib import Path
from typing import Optional

from ..records.formats import Failure, Gate, GateDecision
from ..records.layout import Run, run_label
from ..records.metrics import Unreadable, is_rate, read_result, read_score, split_metric
from ..records.run_files import SCORE_VARIABLE, RunFiles, gate_variable


def gate_score(path: Path, metric: str, up: Run) -> float:
    try:
        return read_score(read_result(path), metric).value
    except Unreadable as error:
        raise Failure("bad-metric", f"the gate needs {metric} of {run_label(up)}, but {error}") from None


def decide(gate: Gate, files: RunFiles, fallen: Optional[Run]) -> GateDecision:
    """`fallen` is the run of `if_failed`, if that has failed."""
    value, threshold = None, float(gate.threshold)
    if fallen:
        passed, why = False, f"{run_label(fallen)} failed"
    else:
        up = next(run for run in files.upstream if run.job == gate.job)
        folder = files.layout.attempt(up, files.layout.attempts(up))
        value = gate_score(folder / "result.json", gate.metric, up)
        key, suffixes = split_metric(gate.metric)
        if is_rate(key) and "percent" not in suffixes and 0 < threshold < 1 < value:
            detail = f"{gate.metric} of {run_label(up)} is {value!r}, so give the gate's level in percent too"
            raise Failure("bad-metric", detail)
        passed = value >= threshold if gate.at_least else value <= threshold
        words = (("above", "at most"), ("below", "at least"))[gate.at_least][passed]
        why = f"{gate.metric} of {run_label(up)} is {value!r}, {words} {gate.threshold}"
        files.variables[SCORE_VARIABLE] = repr(value)
    branch = gate.then if passed else gate.otherwise or {}
    chosen = {name: files.expand(text) for name, text in branch.items()}
    files.variables.update({gate_variable(name): text for name, text in chosen.items()})
    return GateDecision(gate.job, gate.metric, value, threshold, passed, why, chosen)
