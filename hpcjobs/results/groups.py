"""Groups of results that differ only in their seed.

Results can name parameters of their own, such as a column `method`. Such a group is split, so that different
settings are never averaged.
"""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..records.columns import (
    EPISODES,
    MONITOR,
    STEPS,
    TASKS,
    TRAINING_STEPS,
    Row,
    Scalars,
    base_name,
    flatten,
)
from ..records.metrics import find_metric
from ..records.value_text import normalize_name
from ..records.values import is_boolean, is_number, normalize_number
from ..store.experiments import Experiment
from .labels import Described, format_label
from .lineage import Lineage
from .metrics import meta_of, metric_names

Seed = int | None


class Result(NamedTuple):
    """One seed's result. `outdated` names what has changed since the run used it.

    With `--from`, `logs` are the files that it was read from.
    """

    data: Mapping[str, Any]
    outdated: Sequence[str] = ()
    logs: Sequence[Path] = ()

    @property
    def backends(self) -> Mapping[str, object]:
        """What the result's own `_meta` says of how it was made. It should be the same for all seeds."""
        keys = ("device", "sim_backend", "render_backend", "render")
        return {f"values of {key}": self.meta.get(key) for key in keys}

    @property
    def is_table(self) -> bool:
        """Whether every value is a list, and all have the same length."""
        lengths = {len(value) if isinstance(value, list) else 0 for value in self.data.values()}
        return len(lengths) == 1 and 0 not in lengths

    @property
    def meta(self) -> Mapping[str, Any]:
        return meta_of(self.data)


@dataclass(frozen=True)
class ResultGroup:
    """The results of one job with one set of parameters, before a metric is chosen.

    `missing` says why each seed has no result, and `waiting` has those of them that have not failed.
    `declared` has the metrics that the job names. `files` has each seed's path if the results came from
    `--from`. `possible_params` are columns that may be parameters. `lineage` says how recorded runs were
    made, and `unlike` how that differs from other rows.
    """

    job: str
    name: str
    params: Mapping[str, Any]
    results: Mapping[Seed, Result]
    missing: Mapping[Seed, str]
    declared: Sequence[str] = ()
    warnings: Sequence[str] = ()
    files: Mapping[Seed, Path] = field(default_factory=dict)
    waiting: Collection[Seed] = ()
    possible_params: Sequence[str] = ()
    lineage: Lineage | None = None
    unlike: Sequence[str] = ()
    experiment: Experiment | None = None

    @property
    def described(self) -> Described:
        return Described(self.params, self.experiment)

    def metric_names(self, plain: bool = False) -> list[str]:
        found = (name for result in self.results.values() for name in metric_names(result.data, plain=plain))
        return list(dict.fromkeys(found))

    def has_metric(self, metric: str) -> bool:
        return any(find_metric(result.data, metric) for result in self.results.values())


# Keys and columns that are known to hold parameters.
_METHODS = ("method", "algo", "algorithm", "variant", "approach")
_SETTINGS = (
    *("lr", "learning_rate", "batch_size", "gamma", "weight_decay", "dropout", "horizon", "hidden"),
    *("hidden_size", "optimizer", "optimiser", "model", "policy", "agent", "arch", "dataset"),
)
_KNOWN_PARAMETERS = {*TASKS, *_METHODS, *_SETTINGS}
_SECTIONS = ("config", "args", "params", "hparams")
_BACKENDS = ("sim_backend", "render_backend", "render")
# Columns that describe where and when a run took place, or how it ended. They are never parameters.
_INCIDENTAL = re.compile(
    r"(?<![a-z])(date|time|host|node|gpu|device|user|commit|note|status|reason|end|terminat|outcome|result"
    r"|trunc|done|success|reward|return|score|len|steps)",
    re.IGNORECASE,
)
_BLANK = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf")


def parse_parameter(text: str) -> object:
    """A number if it would print the same again, or else the text, so that 1.10 and 1.1 stay apart."""
    is_plain = re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text)
    return json.loads(text) if is_plain and str(json.loads(text)) == text else text


def split_by_parameters(group: ResultGroup) -> list[ResultGroup]:
    """A group for each value of each known parameter. Every part keeps the missing seeds."""
    settings = {seed: _settings(result) for seed, result in group.results.items()}
    for name in dict.fromkeys(name for own in settings.values() for name in own if name not in group.params):
        values = {seed: own.get(name, [""]) for seed, own in settings.items()}
        if _is_parameter(name, group, values):
            parts = dict.fromkeys(value for own in values.values() for value in own)
            return [
                each for value in parts for each in split_by_parameters(_subgroup(group, name, value, values))
            ]
    return [group]


def split_by_seed(group: ResultGroup) -> list[ResultGroup]:
    """A group for each seed, for a job whose seeds are different experiments."""
    return [
        replace(
            with_parameter(group, "index", str(seed)),
            results={seed: group.results[seed]} if seed in group.results else {},
            missing={seed: group.missing[seed]} if seed in group.missing else {},
        )
        for seed in sorted([*group.results, *group.missing], key=lambda seed: seed or 0)
    ]


def with_parameter(group: ResultGroup, name: str, value: str) -> ResultGroup:
    """The group with one more parameter. Its name keeps the run folder's name after the last slash."""
    own = f"{format_label({name: value})}/{group.name}".removesuffix("/")
    return replace(group, name=own, params={**group.params, name: parse_parameter(value)})


def _settings(result: Result) -> dict[str, list[str]]:
    """The values of each known name: one for the whole result, or one for each row."""
    found = {name: [normalize_name(result.meta[name])] for name in _BACKENDS if result.meta.get(name)}
    for section in (result.data[name] for name in _SECTIONS if isinstance(result.data.get(name), dict)):
        found |= {
            name: [normalize_name(value)]
            for name, value in flatten(section).items()
            if _setting_name(name) in _KNOWN_PARAMETERS
        }
    for name, value in result.data.items():
        if name.lower() in _KNOWN_PARAMETERS and not isinstance(value, dict | Scalars):
            found[name] = list(map(normalize_name, value if result.is_table else [value]))
    return found


def _setting_name(name: str) -> str:
    """The part of a dotted name that matters: "lr" of optimizer.lr, and "policy" of policy.type."""
    return re.sub(r"\.(type|name)$", "", name.lower()).rpartition(".")[2]


def _is_parameter(name: str, group: ResultGroup, values: Mapping[Seed, Sequence[str]]) -> bool:
    """Whether a known name varies as a parameter does, and not as a logged value or a path does."""
    distinct = {seed: set(own) - {""} for seed, own in values.items()}
    if len(set().union(*distinct.values())) < 2:
        return False
    if _setting_name(name) in _METHODS or name in _BACKENDS:
        return True
    columns = {base_name(column) for result in group.results.values() for column in result.data}
    is_log = not columns.isdisjoint(TRAINING_STEPS) or columns >= {*MONITOR}
    if all(len(own) <= 1 for own in distinct.values()):
        each = [value for own in distinct.values() for value in own]
        # A scheduled learning rate or a checkpoint's path also differs by seed, but forms no grid.
        is_scheduled = is_log and name.lower() in columns
        is_unique_text = len(set(each)) == len(each) and not all(map(is_number, each))
        return _setting_name(name) in TASKS or _is_grid(each) or not (is_scheduled or is_unique_text)
    changes_often = any(len(distinct[seed]) > len(own) / 2 > 5 for seed, own in values.items())
    return name.lower() not in TASKS and not is_log and not changes_often


def _is_grid(values: Sequence[str]) -> bool:
    """Whether there are several values, and each occurs equally often and more than once."""
    counts = set(Counter(values).values())
    return len(counts) == 1 and 1 < counts.pop() < len(values)


def _subgroup(group: ResultGroup, name: str, value: str, values: Mapping[Seed, Sequence[str]]) -> ResultGroup:
    """The seeds and rows in which the parameter has this value."""
    results = {}
    for seed, own in values.items():
        result, rows = group.results[seed], [row for row, cell in enumerate(own) if cell == value]
        if len(rows) == len(own):
            results[seed] = result
        elif rows:
            columns = {key: [cells[row] for row in rows] for key, cells in result.data.items()}
            results[seed] = result._replace(data=columns)
    return replace(with_parameter(group, name, value), results=results)


def suspected_parameters(runs: Sequence[Sequence[Row]]) -> Iterator[str]:
    """Unknown columns that may be parameters: a few repeated words, or values that form a grid."""
    names = dict.fromkeys(name for run in runs for row in run for name in row)
    base_names, has_many_rows = set(map(base_name, names)), any(len(run) > 1 for run in runs)
    if has_many_rows and (
        base_names >= {*MONITOR} or not base_names.isdisjoint(STEPS)
    ):  # Mixed logs are caught by their repeated steps.
        return
    task = next((name for name in names if name.lower() in TASKS), "")
    is_numbered = has_many_rows and not base_names.isdisjoint(EPISODES)
    for name in names:
        if name.lower() in (*_KNOWN_PARAMETERS, *EPISODES) or _INCIDENTAL.search(name):
            continue
        seeds = [[(normalize_name(row.get(task)), row[name]) for row in run if name in row] for run in runs]
        by_task = {(task, normalize_name(cell)) for seed in seeds for task, cell in seed}
        cells = [[cell for _, cell in seed] for seed in seeds if seed]
        is_plain = all(isinstance(cell, str | int | float) for seed in cells for cell in seed)
        only_describes_task = len(by_task) == len(dict(by_task))
        if is_plain and not only_describes_task:
            texts = [list(map(normalize_name, seed)) for seed in cells]
            if _is_in_blocks(texts) if is_numbered else _looks_like_a_parameter(texts):
                yield name


def _is_in_blocks(seeds: Sequence[Sequence[str]], least: int = 2) -> bool:
    """Whether the values come in equal blocks of rows, the same in every seed. Outcomes seldom do."""
    sizes = [len(list(rows)) for _, rows in itertools.groupby(seeds[0])]
    is_even = len(set(sizes)) == 1 and sizes[0] >= least and 1 < len(sizes) == len(set(seeds[0]))
    return is_even and all(own == seeds[0] for own in seeds)


def _looks_like_a_parameter(seeds: Sequence[Sequence[str]]) -> bool:
    values = [text for seed in seeds for text in seed if normalize_number(text) not in _BLANK]
    if any(map(is_boolean, values)) or set(values) == {"0", "1"}:
        return False
    if not any(map(is_number, set(values))):
        return 1 < len(set(values)) <= len(values) / 2
    if all(len(seed) == 1 for seed in seeds):
        return all(map(str.isdecimal, values)) and _is_in_blocks([values], least=3)
    each = list(map(sorted, seeds))
    return _is_grid(each[0]) and all(own == each[0] for own in each)
