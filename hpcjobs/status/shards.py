"""Show a run that is played in shards as one run. Planning sees the shards one by one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..records.layout import shard_label
from .state import LIVE, RunState


def with_shards(whole: RunState, shards: Sequence[RunState]) -> RunState:
    """`whole` is the state of the run that merges them."""
    whole = whole._replace(shards=tuple(shards))
    if whole.state not in ("pending", "failed") or (
        whole.state == "failed" and whole.cause != "shard-failed"
    ):
        return whole
    live = [shard for shard in shards if shard.state in LIVE]
    lost = [shard for shard in shards if shard.state in ("failed", "cancelled")]
    if live:
        counts = Counter(shard.with_cause for shard in shards)
        has_begun = any(shard.state != "pending" for shard in shards)
        tally = f"{len(shards)} shards: " + ", ".join(f"{n} {state}" for state, n in sorted(counts.items()))
        return whole._replace(
            state="running" if any(shard.state == "running" for shard in live) else "pending",
            cause=None,
            detail=tally if has_begun else live[0].detail,
            verified=all(state.verified for state in (whole, *shards)),
            live=(*whole.live, *(ref for shard in live for ref in shard.live)),
            is_held=all(shard.is_held for shard in live),
        )
    if lost:
        first, more = lost[0], f" (and {len(lost) - 1} more)" if lost[1:] else ""
        detail = f"{shard_label(first.record.run.group)}{more}: {first.detail}"
        return whole._replace(state=first.state, cause=first.cause, detail=detail, logs=first.log_files)
    return whole._replace(detail=f"waiting to merge its shards: {whole.detail}") if whole.live else whole
