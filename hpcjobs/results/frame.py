"""Summaries as a pandas DataFrame."""

from __future__ import annotations

from collections.abc import Sequence

import pandas

from .formats import seed_name
from .summary import Summary

_FIGURES = ["mean", "std", "ci_low", "ci_high"]
_FIELDS = ["metric", "n", "expected", *_FIGURES, "missing"]


def as_frame(summaries: Sequence[Summary]) -> pandas.DataFrame:
    """A parameter with the name of another column becomes `params.NAME`."""
    params, figures, seeds = [], [], []
    for summary in summaries:
        found = summary.overall.estimate
        is_taken = {name: name in (*_FIELDS, "job") or name.startswith("seed_") for name in summary.params}
        params.append(
            {"job": summary.job} | {"params." * is_taken[n] + n: v for n, v in summary.params.items()}
        )
        interval = found.ci or (None, None)
        figures.append(
            [summary.metric, found.n, summary.expected, found.mean, found.std, *interval, [*summary.missing]]
        )
        seeds.append(
            {f"seed_{seed_name(seed)}": score.value for seed, score in summary.overall.scores.items()}
        )
    middle = pandas.DataFrame(figures, columns=_FIELDS).astype(dict.fromkeys(_FIGURES, float))
    return pandas.concat([pandas.DataFrame(params or {"job": []}), middle, pandas.DataFrame(seeds)], axis=1)
