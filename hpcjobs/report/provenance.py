"""What made the runs: parameters, code, image and machines."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..config.units import format_seeds
from ..results.labels import show
from .study import Group

_TRAITS = {
    "commit": "commit",
    "changes": "uncommitted changes",
    "code": "code fingerprint",
    "script": "script",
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
    return [_origin(group) for group in groups]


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
    return Origin(
        group.title,
        str(files.out.parent),
        {name: show(value) for name, value in files.spec.params.items() if value is not None},
        {
            name: {v: format_seeds(seeds) * (len(seeds) < len(group.states)) for v, seeds in values.items()}
            for name, values in found.items()
        },
    )


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds)) if 0 < seconds < 1e11 else ""
