"""The result of an evaluation: every episode's record, and the figures computed from them."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from .groups import HELD_OUT, IN_DIST, VALIDATION

FORMAT_VERSION = 1
_HEADINGS = {HELD_OUT: "held out", IN_DIST: "in distribution", VALIDATION: "validation"}


@dataclass(frozen=True)
class EpisodeRecord:
    task: str
    split: str
    group: int
    rollout: int
    start_seed: int
    trained_on: bool | None
    steps: int
    success_once: bool | None
    """None if the episode had no test of success."""
    success_at_end: bool | None
    first_success_step: int | None
    final_state: str
    """A digest: equal for two episodes only if they ended alike to the last bit."""
    video: str | None
    episode_return: float | None = None
    """None in ManiSkill, whose rewards are not computed."""

    @property
    def group_key(self) -> tuple[str, str, int]:
        return self.task, self.split, self.group


@dataclass(frozen=True)
class Scores:
    """One checkpoint's episodes from one set of starts, or a shard's share of them. `planned` counts all."""

    records: list[EpisodeRecord]
    planned: int
    splits: list[str]
    meta: dict[str, Any]


def summarise(
    records: Sequence[EpisodeRecord], meta: dict[str, Any], splits: Sequence[str] = (HELD_OUT, IN_DIST)
) -> dict[str, Any]:
    tasks = {}
    for task in dict.fromkeys(record.task for record in records):
        own = [record for record in records if record.task == task]
        nested = {f"_{split}": figures(own, split) for split in splits}
        tasks[task] = nested.pop(f"_{HELD_OUT}", {}) | nested
    judged = {record.task for record in records if record.success_once is not None}
    if 0 < len(judged) < len(tasks):
        meta = {**meta, "no_success_test": [task for task in tasks if task not in judged]}
    return {
        **{f"_{split}": figures(records, split) for split in splits},
        **tasks,
        "_meta": {"version": FORMAT_VERSION, **meta},
        "_episodes": list(map(_entry, records)),
    }


def figures(records: Sequence[EpisodeRecord], split: str) -> dict[str, Any]:
    """Compute one split's rates. Starts that the checkpoint never trained on are not in distribution.

    Some simulators report only a success, so a silent episode has failed if another of its task has reported.
    """
    chosen = [r for r in records if r.split == split and (split != IN_DIST or r.trained_on is not False)]
    judged = {record.task for record in records if record.success_once is not None}
    found: dict[str, Any] = {"episodes": len(chosen)}
    if all(record.task in judged for record in chosen):
        once = sum(bool(record.success_once) for record in chosen)
        at_end = sum(bool(record.success_at_end) for record in chosen)
        rates = {"pass1": once, "success_once": once, "success_at_end": at_end}
        found = {"successes": once, **found}
        found |= {name: count / len(chosen) if chosen else None for name, count in rates.items()}
    if returns := [record.episode_return for record in chosen if record.episode_return is not None]:
        found["return"] = math.fsum(returns) / len(returns)
    return found


def table(result: dict[str, Any]) -> str:
    splits = [split for split in _HEADINGS if f"_{split}" in result]
    rows = {name: own for name, own in result.items() if name[0] != "_"} | {"all": result}
    width = max(map(len, rows))
    lines = [" " * width + "".join(f"{_HEADINGS[split]:>26}" for split in splits)]
    for name, own in rows.items():
        lines.append(f"{name:{width}}" + "".join(f"{_cell(own.get(f'_{s}', own)):>26}" for s in splits))
    if any("pass1" in result[f"_{split}"] for split in splits):
        lines.append("Success at any step and, in brackets, at the last.")
    return "\n".join(lines)


def _entry(record: EpisodeRecord) -> dict[str, Any]:
    entry = asdict(record)
    total = entry.pop("episode_return")
    return entry if total is None else {**entry, "return": total}


def _cell(found: dict[str, Any]) -> str:
    if not found["episodes"]:
        return "-"
    if "pass1" not in found:
        return f"return {found['return']:.5g}"
    at_end = f"({found['success_at_end']:.1%})"
    return f"{found['successes']}/{found['episodes']} {found['pass1']:6.1%} {at_end:>8}"
