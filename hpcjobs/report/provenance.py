"""What made the runs: parameters, code, image and machines."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..records.layout import format_seeds
from ..records.values import show
from ..results.gates import Decision, decision_of
from ..status.state import RunState
from .study import Group

_TRAITS = {
    "commit": "commit",
    "changes": "uncommitted changes",
    "code": "code fingerprint",
    "script": "script",
    "setting": "env, setup, modules and render",
    "image": "image",
    "image_stamp": "image fingerprint",
    "node": "node",
    "gpu": "GPU",
}


@dataclass(frozen=True)
class Origin:
    """One group's. Each trait maps its values to the seeds that have them, which is "" for all."""

    title: str
    folder: str
    params: Mapping[str, str]
    traits: Mapping[str, Mapping[str, str]]


def origins_of(groups: Sequence[Group]) -> list[Origin]:
    return [_origin(group) if group.states else _foreign_origin(group) for group in groups]


def decisions_of(groups: Sequence[Group]) -> list[tuple[str, RunState, Decision]]:
    """Each gated run's title, its state, and what its gate decided in the last attempt."""
    return [
        (group.run_title(state.record.run.seed), state, decision)
        for group in groups
        for state in group.states
        if (decision := decision_of(state.record.provenance()))
    ]


def _foreign_origin(group: Group) -> Origin:
    files: dict[str, list[int | None]] = {}
    for seed, path in group.files.items():
        files.setdefault(str(path), []).append(seed)
    params = {name: show(value) for name, value in group.summaries[0].params.items()}
    read = {path: format_seeds(seeds) for path, seeds in files.items()}
    return Origin(group.title, str(Path.cwd()), params, {"files": read})


def _origin(group: Group) -> Origin:
    found: dict[str, dict[str, list[int | None]]] = {}
    for state in group.states:
        record, made = state.record, state.record.provenance()
        traits = {name: made.get(key) for key, name in _TRAITS.items()}
        traits |= {"Slurm id": state.slurm_id, "ended": record.end and moment(record.end.time)}
        traits["record"] = None if made else "missing or damaged" if record.attempts else "never started"
        for name, value in traits.items():
            if value:
                found.setdefault(name, {}).setdefault(str(value), []).append(record.run.seed)
    files = group.states[0].record.files
    folder = files.out.parent
    if "..." in files.spec.params.values():  # An old group's name may hold the secret that is masked there.
        folder = folder.with_name(f"...{files.run.group[-12:]}")
    return Origin(
        group.title,
        str(folder),
        {name: show(value) for name, value in files.spec.params.items() if value is not None},
        {
            name: {v: format_seeds(seeds) * (len(seeds) < len(group.states)) for v, seeds in values.items()}
            for name, values in found.items()
        },
    )


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds)) if 0 < seconds < 1e11 else ""
