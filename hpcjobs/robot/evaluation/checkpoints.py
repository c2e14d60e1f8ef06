"""All the checkpoints of a training: find them by a pattern, choose the best, and plot them."""

import glob
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import digits
from typing import Any

from ...records.atomic import atomic_path
from ..program import InputError, write_text
from .groups import VALIDATION
from .results import FORMAT_VERSION, Scores, figures

PLOT, CURVE = "checkpoints.png", "metrics.jsonl"
_MULTIPLES = {"": 1, "k": 1000, "M": 1_000_000}


@dataclass(frozen=True)
class Candidate:
    """`step` is None for a name with no number, such as final.pt."""

    path: str
    step: int | None


def find_checkpoints(pattern: str) -> list[Candidate]:
    """Return the matches in order of their steps. Only `*` is special, and a link counts as its target."""
    pieces = pattern.rstrip("/").split("*")
    paths = sorted(
        glob.glob("*".join(map(glob.escape, pieces))), key=lambda path: (os.path.islink(path), path)
    )
    distinct = {os.path.realpath(path): path for path in reversed(paths) if os.path.exists(path)}
    if not distinct:
        folder = next(parent for parent in Path(pieces[0] + "x").parents if parent.is_dir())
        names = ", ".join(sorted(os.listdir(folder))[:8]) or "nothing"
        raise InputError(f"no checkpoint matches {pattern}. {folder} holds {names}. Correct the pattern.")
    # Digits that touch a wildcard belong to its number, as in step_*000.pt.
    first, last = len(pieces[0].rstrip(digits)), len(pieces[-1].lstrip(digits))
    found = [Candidate(path, _step_in(path[first : len(path) - last])) for path in distinct.values()]
    return sorted(found, key=lambda each: (each.step is None, each.step or 0, each.path))


def _step_in(text: str) -> int | None:
    """Read the step from the part of a name that the wildcards stand for."""
    numbers = re.findall(r"(?<![\d.])(\d+)([kM](?![A-Za-z]))?(?!\.?\d)", text)
    if named := re.search(r"(?:step|iter|update)[a-z]*[=_-]?(\d+)([kM](?![A-Za-z]))?", text):
        numbers = [named.groups("")]
    return int(numbers[-1][0]) * _MULTIPLES[numbers[-1][1]] if numbers else None


def curve_of(candidates: Sequence[Candidate], validated: Sequence[Scores]) -> list[dict[str, Any]]:
    return [
        {"checkpoint": scores.meta["checkpoint"], "step": each.step, **figures(scores.records, VALIDATION)}
        for each, scores in zip(candidates, validated, strict=True)
    ]


def best_of(curve: Sequence[dict[str, Any]]) -> int:
    """Return the place of the highest success, or else return. Of equals, the latest wins."""
    keys = ("pass1", "success_at_end") if any("pass1" in point for point in curve) else ("return",)
    return max(range(len(curve)), key=lambda place: ([curve[place].get(key, 0) for key in keys], place))


def write_curve(
    folder: Path, curve: Sequence[dict[str, Any]], best: int, held_out: dict[str, Any] | None
) -> None:
    """Write the plot, and the same points as a curve that `report` draws over the seeds."""
    from matplotlib.figure import Figure

    key, name = ("pass1", "success") if "pass1" in curve[best] else ("return", "return")
    numbered = [point for point in curve if point["step"] is not None]
    lines = (
        {"version": FORMAT_VERSION, "step": p["step"], f"validation_{name}": p.get(key, 0)} for p in numbered
    )
    write_text(folder / CURVE, "".join(json.dumps(line) + "\n" for line in lines))

    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    label = f"validation ({curve[0]['episodes']} episodes)"
    axes.plot(
        [p["step"] for p in numbered], [p.get(key, 0) for p in numbered], "o-", markersize=4, label=label
    )
    # Names with no number stand to the right of the last step.
    last = max((point["step"] for point in numbered), default=0)
    places, beyond = [], 0
    for point in curve:
        beyond += point["step"] is None
        places.append(last + beyond * (last or 8) / 8 if point["step"] is None else point["step"])
        if point["step"] is None:
            spot = places[-1], point.get(key, 0)
            axes.plot(*spot, "o", color="C0", markersize=4)
            text = Path(point["checkpoint"]).name
            axes.annotate(
                text, spot, (0, -12), textcoords="offset points", ha="center", size=7, parse_math=False
            )
    axes.plot(
        places[best], curve[best][key], "o", markersize=11, fillstyle="none", color="C1", label="chosen"
    )
    if held_out:
        label = f"chosen, held out ({held_out['episodes']} episodes)"
        axes.plot(places[best], held_out.get(key, 0), "x", markersize=8, color="C3", label=label)
    axes.set(xlabel="step", ylabel=name, **({"ylim": (-0.05, 1.05)} if key == "pass1" else {}))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8)
    with atomic_path(folder / PLOT, single_writer=True) as draft:
        figure.savefig(draft, dpi=150)
