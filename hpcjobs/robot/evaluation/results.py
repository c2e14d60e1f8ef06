"""The result of an evaluation: every episode's record, and the success rates computed from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from .groups import HELD_OUT, IN_DIST

FORMAT_VERSION = 1


@dataclass(frozen=True)
class EpisodeRecord:
    task: str
    split: str
    group: int
    rollout: int
    start_seed: int
    trained_on: bool | None
    steps: int
    success_once: bool
    success_at_end: bool
    first_success_step: int | None
    final_state: str
    """A digest: equal for two episodes only if they ended alike to the last bit."""
    video: str | None

    @property
    def group_key(self) -> tuple[str, str, int]:
        return self.task, self.split, self.group


def summarise(records: Sequence[EpisodeRecord], meta: dict[str, Any]) -> dict[str, Any]:
    tasks = {}
    for task in dict.fromkeys(record.task for record in records):
        own = [record for record in records if record.task == task]
        tasks[task] = {**_figures(own, HELD_OUT), "_in_dist": _figures(own, IN_DIST)}
    return {
        "_held_out": _figures(records, HELD_OUT),
        "_in_dist": _figures(records, IN_DIST),
        **tasks,
        "_meta": {"version": FORMAT_VERSION, **meta},
        "_episodes": [asdict(record) for record in records],
    }


def table(result: dict[str, Any]) -> str:
    rows = [(name, figures, figures["_in_dist"]) for name, figures in result.items() if name[0] != "_"]
    rows.append(("all", result["_held_out"], result["_in_dist"]))
    width = max(len(name) for name, _, _ in rows)
    lines = [f"{'':{width}}{'held out':>18}{'in distribution':>18}"]
    lines += [f"{name:{width}}{_cell(held_out):>18}{_cell(in_dist):>18}" for name, held_out, in_dist in rows]
    return "\n".join(lines)


def _figures(records: Sequence[EpisodeRecord], split: str) -> dict[str, float | None]:
    """Compute one split's rates. Starts that the checkpoint never trained on are not in distribution."""
    chosen = [r for r in records if r.split == split and (split == HELD_OUT or r.trained_on is not False)]
    once = sum(record.success_once for record in chosen)
    at_end = sum(record.success_at_end for record in chosen)
    rates = {"pass1": once, "success_once": once, "success_at_end": at_end}
    return {
        "successes": once,
        "episodes": len(chosen),
        **{name: count / len(chosen) if chosen else None for name, count in rates.items()},
    }


def _cell(figures: dict[str, Any]) -> str:
    return (
        f"{figures['successes']}/{figures['episodes']} {figures['pass1']:6.1%}"
        if figures["episodes"]
        else "-"
    )
