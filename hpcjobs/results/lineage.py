"""Which runs were made alike, counting all that lies upstream of them. Only those may share a mean."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from ..plan.ordering import upstream_first
from ..records.contents import some_names
from ..records.layout import Run
from ..records.usage import GATE, IMAGE, PACKAGE, SETTING, key_name, key_of, split_key
from ..status.state import readable_version
from ..store.catalog import Catalog, RunRecord
from ..store.versions import Origin

JobKey = tuple[str, str]  # A job, and the key of something that its runs used.
Origins = frozenset[Origin]


@dataclass(frozen=True)
class Lineage:
    """How the runs of one row were made."""

    reader: LineageReader = field(repr=False)
    origins: Origins

    def differences(self, other: Lineage, job: str) -> list[str]:
        contested = contested_keys(self.origins | other.origins)
        return key_names(self.reader.unlike(self.origins, other.origins, contested), job)


def key_names(keys: Iterable[JobKey], job: str) -> list[str]:
    return [key_name(key) if owner == job else f"{key_name(key)} in {owner}" for owner, key in keys]


def contested_keys(origins: Collection[Origin]) -> list[JobKey]:
    """What these runs have in several versions. Most often that is nothing, which spares all comparing."""
    by_job: dict[str, list[Origin]] = {}
    for origin in origins:
        by_job.setdefault(origin.job, []).append(origin)
    found = []
    for job, own in by_job.items():
        if len(own) == 1:
            continue
        keys = [key for key, _ in set().union(*(origin.used.items() for origin in own))]
        several = {key for key, same in itertools.groupby(sorted(keys)) if len(list(same)) > 1}
        # These also differ where some runs lack them.
        others = {key for key in keys if split_key(key)[0] in (SETTING, IMAGE)} | {key_of(GATE, "")}
        if not all(origin.usage for origin in own):
            others.update(key for origin in own for key in origin.whole)
        several |= {key for key in others if len({origin.version(key) for origin in own} - {None}) > 1}
        found += [(job, key) for key in several]
    return sorted(found, key=lambda pair: (split_key(pair[1])[0] == PACKAGE, pair))


class LineageReader:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.comparer = catalog.comparer
        self._of_run: dict[Catalog, dict[Run, Origins]] = {}
        self._history = cache(self._read_history)

    def origins(self, record: RunRecord) -> Origins:
        """What lies upstream of a run is on its own site."""
        home, known = record.catalog, self._of_run.setdefault(record.catalog, {})

        def unread_upstream(run: Run) -> list[Run]:
            return [up for up in home.record(run).files.upstream if up not in known]

        if record.run not in known:
            for each in map(home.record, upstream_first([record.run], unread_upstream)):
                # A failed run has no effect on a run whose gate fell back from it.
                own = [self.catalog.origin(each)] if each.is_done else []
                known[each.run] = frozenset(own).union(*(known[up] for up in each.files.upstream))
        return known[record.run]

    def unlike(self, ours: Origins, theirs: Origins, contested: Sequence[JobKey]) -> list[JobKey]:
        return [
            (job, key)
            for job, key in contested
            if any(
                self.comparer.differ(one, other, key)
                for one, other in itertools.product(_distinct(ours, job, key), _distinct(theirs, job, key))
            )
        ]

    def describe(self, origins: Origins, keys: Sequence[JobKey], job: str) -> str:
        """Such as `model.py v2` or `$LR=0.1`. A file's versions are numbered in order of use."""
        texts = []
        for (owner, key), name in zip(keys, key_names(keys, job), strict=True):
            for origin in _distinct(origins, owner, key)[:1]:
                version, kind = str(origin.version(key)), split_key(key)[0]
                if kind == GATE:
                    texts.append(f"{name} {version}")
                elif readable := readable_version(key, version):
                    texts.append(f"{name}{' ' if kind == PACKAGE else '='}{readable}")
                else:
                    texts.append(f"{name} v{self._number(origin, key)}")
        return some_names(texts, most=2) or "neither"

    def _number(self, origin: Origin, key: str) -> int:
        earlier: list[str] = []
        for version in dict.fromkeys(filter(None, (each.version(key) for each in self._history(origin.job)))):
            if self.comparer.are_alike(origin, key, version, str(origin.version(key))):
                break
            if not any(self.comparer.are_alike(origin, key, version, known) for known in earlier):
                earlier.append(version)
        return len(earlier) + 1

    def _read_history(self, job: str) -> list[Origin]:
        records = [record for record in map(self.catalog.record, self.catalog.runs(job)) if record.is_done]
        records.sort(key=lambda record: record.rows[-1].submission.time if record.rows else 0)
        return list(dict.fromkeys(map(self.catalog.origin, records)))


def _distinct(origins: Origins, job: str, key: str) -> list[Origin]:
    """One of the job's origins for each version of the key, in a fixed order."""
    own = (origin for origin in origins if origin.job == job and origin.version(key))
    found = {
        (str(o.version(key)), *sorted(o.versions(key)), str(bool(o.usage)), o.place or ""): o for o in own
    }
    return [found[signature] for signature in sorted(found)]
