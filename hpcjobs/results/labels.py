"""Short labels that tell a job's groups apart. `status` imports this module, so it must stay light."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..records.values import printable, show

GroupKey = tuple[str, str]  # A job and one of its groups.


def similar_names(names: Iterable[str]) -> Iterator[list[str]]:
    """Sets of names that differ only in letter case, Unicode form or a final dot."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    return (found for found in alike.values() if len(found) > 1)


def distinguishing_labels(groups: Mapping[GroupKey, Mapping[str, Any]]) -> dict[GroupKey, dict[str, str]]:
    """For each (job, group), the parameters that differ among that job's groups.

    Groups with equal parameters have different definitions, and are told apart by their folder.
    """
    labels: dict[GroupKey, dict[str, str]] = {}
    for job in dict.fromkeys(job for job, _ in groups):
        siblings = {key: params for key, params in groups.items() if key[0] == job}
        names = dict.fromkeys(name for params in siblings.values() for name in params)
        differing = [name for name in names if len({show(p.get(name)) for p in siblings.values()}) > 1]
        own = {
            key: {n: show(params[n]) for n in differing if n in params} for key, params in siblings.items()
        }
        is_ambiguous = len({tuple(label.items()) for label in own.values()}) < len(own)
        labels |= {
            key: label | ({"group": key[1][-12:]} if is_ambiguous else {}) for key, label in own.items()
        }
    return labels


def format_label(label: Mapping[str, str]) -> str:
    return " ".join(f"{name}={printable(value)}" for name, value in label.items())


def align_columns(rows: Sequence[Sequence[str]], right: range = range(0)) -> Iterator[str]:
    """Pad the cells into aligned lines. The columns in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            c.rjust(w) if i in right else c.ljust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()
