"""Warn before a site purges the outputs of finished runs from scratch."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence

from ..config.sites import Site, is_scratch
from ..records.formats import Failure
from ..store.catalog import RunRecord
from .state import RunState

DAYS_OF_NOTICE = 14


def purge_warning(site: Site, states: Sequence[RunState]) -> str | None:
    states = [state for state in states if not state.pulled]
    if not site.purge_days or not states:
        return None
    layout = states[0].record.layout
    if not is_scratch(layout.root):
        return None
    ages = []
    for state in states:
        with contextlib.suppress(Failure):
            used = last_used(state.record) if state.is_reusable else None
            if used:
                ages.append((time.time() - used) / 86400)
    old = [age for age in ages if age > site.purge_days - min(DAYS_OF_NOTICE, site.purge_days / 2)]
    if not old:
        return None
    records = " The scores are on scratch too: move `records` off it." if is_scratch(layout.records) else ""
    return (
        f"{len(old)} of these runs have outputs up to {max(old):.0f} days old, "
        f"and {site.name} purges scratch "
        f"after {site.purge_days}. Copy what you need out of {layout.root}.{records}"
    )


def last_used(record: RunRecord) -> float | None:
    """When the oldest of a run's outputs was last touched, as a purge would see it."""
    times = []
    for path in record.files.outputs().values():
        with contextlib.suppress(OSError):
            info = os.stat(path)
            times.append(max(info.st_atime, info.st_mtime))
    return min(times, default=None)
