"""Pick among the recorded runs by job, seed and parameter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from types import MappingProxyType
from typing import NamedTuple

from ..config.project import Config
from ..config.sweeps import split_values
from ..errors import InputError, suggest
from ..plan.sweeps import has_param_value
from ..records.formats import GroupSpec
from ..records.layout import Run
from ..store.catalog import Catalog
from ..store.combined import CombinedCatalog
from .pulled import combined_states, finder_for
from .state import RunState
from .states import shown_states


class Selection(NamedTuple):
    """`only` has jobs and groups in the order of the user's words. A group of None is any of that job's."""

    job: str | None = None
    seeds: Collection[int] | None = None
    params: Mapping[str, str] = MappingProxyType({})
    only: Sequence[tuple[str, str | None]] = ()

    def place(self, job: str, group: str) -> int:
        """Where the group comes in `only`. It is the length of that if the group is not in it."""
        places = (i for i, (own, name) in enumerate(self.only) if own == job and name in (None, group))
        return next(places, len(self.only))


def all_runs(catalog: Catalog) -> list[Run]:
    return [run for job in catalog.jobs() for run in catalog.runs(job)]


def select(config: Config, catalog: Catalog, selection: Selection) -> list[Run]:
    job, seeds = selection.job, selection.seeds
    for name in filter(None, [job, *(name for name, _ in selection.only)]):
        if name not in config.jobs and name not in catalog.jobs():
            known = {*config.jobs, *catalog.jobs(), *catalog.experiments.names()}
            raise InputError(f'unknown job "{name}". {suggest(name, known)}')
    if selection.only:
        wanted, jobs = set(selection.only), dict.fromkeys(name for name, _ in selection.only)
        runs = [r for name in jobs for r in catalog.runs(name) if r[:2] in wanted or (name, None) in wanted]
    else:
        runs = catalog.runs(job) if job else all_runs(catalog)
    specs = {key: catalog.spec(*key) for key in dict.fromkeys(run[:2] for run in runs)}
    chosen = set(specs)
    for key, text in selection.params.items():
        answers = {name: matches(spec, key, text) for name, spec in specs.items()}
        if specs and all(answer is None for answer in answers.values()):
            known = {name for spec in specs.values() for name in (*spec.values, *spec.params)}
            raise InputError(f'no run has a parameter "{key}". {suggest(key, known)}')
        if not any(answers.values()):
            values = split_values(text)
            answers = {n: any(matches(s, key, v) for v in values) for n, s in specs.items()}
        # Of several jobs that were named, one that lacks the parameter keeps all its groups.
        having = {name[0] for name, answer in answers.items() if answer is not None}
        chosen &= {
            name for name, answer in answers.items() if answer or (selection.only and name[0] not in having)
        }
    # Seeds pick an unseeded run only when its job is named: all seeds share it.
    picked = (
        r for r in runs if seeds is None or r.seed in seeds or ((job or selection.only) and r.seed is None)
    )
    groups = {key: list(members) for key, members in groupby(picked, itemgetter(0, 1)) if key in chosen}
    return [run for key in sorted(groups, key=_order(specs).__getitem__) for run in groups[key]]


def _order(specs: Mapping[tuple[str, str], GroupSpec]) -> dict[tuple[str, str], list[tuple[int, float]]]:
    """Sort keys for groups, by their parameters: numbers by size, other values in order of submission.

    If many parameters differ, the groups are no sweep but a history, and keep their order of submission.
    """
    firsts: dict[tuple[str, ...], int] = {}
    values = {(spec.job, name, str(value)) for spec in specs.values() for name, value in spec.params.items()}
    counts = Counter((job, name) for job, name, _ in values)
    differing = Counter(job for (job, _), count in counts.items() if count > 1)

    def rank(job: str, name: str, value: object) -> tuple[int, float]:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return 0, value
        return 1, firsts.setdefault((job, name, str(value)), len(firsts))

    return {
        key: [
            rank("", "", spec.job),
            *(rank(spec.job, *pair) for pair in spec.params.items() if differing[spec.job] < 4),
        ]
        for key, spec in specs.items()
    }


def matches(spec: GroupSpec, key: str, text: str) -> bool | None:
    textual = ["group", *(name for name, value in spec.params.items() if isinstance(value, str))]
    return has_param_value(
        {"group": spec.group[-12:], **spec.values, **spec.params}, spec.job, key, text, textual
    )


def marked_states(config: Config, catalog: Catalog, runs: Iterable[Run]) -> dict[Run, RunState]:
    """As `shown_states`, with what is outdated marked."""
    if isinstance(catalog, CombinedCatalog):
        return combined_states(config, catalog, list(runs))
    return finder_for(config, catalog).mark(shown_states(catalog, runs))


def states_of(config: Config, catalog: Catalog, selection: Selection) -> list[RunState]:
    runs = select(config, catalog, selection)
    states = marked_states(config, catalog, runs)
    jobs = {job: place for place, job in enumerate(dict.fromkeys(run.job for run in states))}
    return [states[run] for run in sorted(runs, key=lambda run: jobs[run.job])]


def with_downstream(catalog: Catalog, runs: Collection[Run]) -> list[Run]:
    """These runs, and every recorded run that depends on one of them."""
    below: dict[Run, list[Run]] = {}
    for run in all_runs(catalog):
        for up in catalog.record(run).files.upstream:
            below.setdefault(up, []).append(run)
    found, seen = list(runs), set(runs)
    for run in found:
        new = [other for other in below.get(run, []) if other not in seen]
        seen.update(new)
        found += new
    return found
