"""A run that merges shards starts only when all are done, and counts as having used what they used."""

from typing import Dict, List, Sequence

from ..records.contents import Contents
from ..records.formats import Acceptances, AttemptStart, Failure, Usage, load, save
from ..records.layout import Run, shard_label
from ..records.run_files import RunFiles
from ..records.usage import acceptances, load_usage
from .readiness import NotYet, check_done, is_running, upstream_files


def check_shards(files: RunFiles, shards: Sequence[Run], me: AttemptStart, contents: Contents) -> None:
    attempts = {shard: files.layout.attempts(shard) for shard in shards}
    for shard, attempt in attempts.items():
        if is_running(files, shard, attempt, me):
            raise NotYet(f"waiting for {shard_label(shard.group)}", is_timed=False)
    for shard, attempt in attempts.items():
        try:
            check_done(files, shard, attempt, contents)
        except Failure as failure:
            if failure.cause == "gate-closed":
                raise
            raise Failure("shard-failed", f"{shard_label(shard.group)} is not done") from None


def usage_of_shards(files: RunFiles, shards: Sequence[Run]) -> Usage:
    """What they used in different versions counts as changed while the run ran."""
    joined = Usage({}, {}, {}, {}, [], {})
    for usage in filter(None, (load_usage(files.layout, s, files.layout.attempts(s)) for s in shards)):
        for key, version in {**usage.assumed, **usage.versions}.items():
            others = {*joined.earlier.get(key, ()), *usage.earlier.get(key, ()), version}
            joined.earlier[key] = sorted(others - {joined.versions.setdefault(key, version)})
        joined.submitted.update(usage.submitted)
        joined.places.update(usage.places)
    return joined


def inherit_acceptances(files: RunFiles, shards: Sequence[Run], attempt: int) -> None:
    """A change that was accepted for a shard is not asked about again."""
    layout = files.layout
    found: List[Dict[str, object]] = []
    for theirs in filter(None, (upstream_files(files, shard) for shard in shards)):
        built_on = theirs.input_snapshot()
        entries = (
            dict(e, attempt=attempt)
            for e in acceptances(layout, theirs.run, built_on.first if built_on else 0)
        )
        found += [entry for entry in entries if entry not in found]
    if found:
        own = load(Acceptances, layout.accepted(files.run))
        save(layout.accepted(files.run), Acceptances([*(own.entries if own else []), *found]))
