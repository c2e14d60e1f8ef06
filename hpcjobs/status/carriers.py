"""Ask Slurm, or this machine, about the submissions that the files leave open."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection
from typing import NamedTuple

from .. import slurm
from ..records.processes import is_alive, this_process
from ..store.catalog import Row, RunRecord
from .state import Carrier

COMMENT = "hpcjobs:"
SECONDS_TO_SUBMIT = 600


class Fate(NamedTuple):
    """`kind` is `live`, `gone` or `unknown`."""

    kind: str
    task: slurm.Task | None = None
    why: str = ""


def carriers_of(record: RunRecord) -> list[Carrier]:
    """The holder of an unfinished attempt, then each request that has had no answer, oldest first."""
    found = [_of_row(record, row)._replace(is_overtaken=True) for row in record.overtaken_rows]
    found += [_of_row(record, row) for row in record.open_rows]
    if not record.is_unfinished:
        return found
    start = record.start
    if start is None:  # Its record is damaged, so the last request before it is the best that is known.
        earlier = [row for row in record.rows if row.attempts < record.attempts]
        return [_of_row(record, row)._replace(has_attempt=True) for row in earlier[-1:]] + found
    index = int(start.slurm_id.split("_")[1]) if start.slurm_id else 0
    who = (start.token, start.user, start.host, start.pid, start.process_start_time, start.time)
    return [
        Carrier(*who, bool(start.slurm_id), start.slurm_id, start.slurm_name, index, True, start.logs),
        *found,
    ]


def _of_row(record: RunRecord, row: Row) -> Carrier:
    s = row.submission
    task = f"{s.slurm_id}_{row.task}" if s.slurm_id else None
    who = (s.token, s.user, s.host, s.pid, s.process_start_time, s.time)
    return Carrier(*who, s.on_slurm, task, s.slurm_name, row.task, False, record.row_logs(row), s.refusal)


def _is_ours(task: slurm.Task, carrier: Carrier) -> bool:
    """Slurm uses an id again after a wrap. Accounting may not keep the comment."""
    if task.comment.startswith(COMMENT):
        return task.comment == COMMENT + carrier.token
    return task.name == carrier.slurm_name


class Witness:
    """What was true of some carriers at one moment. Files read after it are at least as new."""

    def __init__(self, carriers: Collection[Carrier]) -> None:
        self.tokens = {carrier.token for carrier in carriers}
        # Before the queue is read: a submitter that ends in between has left its job there.
        owners = {(c.host, c.pid, c.process_start_time) for c in carriers if not c.slurm_id}
        self.processes = {key: is_alive(*key) if key[1] else False for key in owners}
        self.queue: dict[str, slurm.Task] = {}
        self.history: dict[str, list[slurm.Task]] = {}
        self.trouble = ""
        self.user = this_process()["user"]
        try:
            self.queue = slurm.queue({c.user for c in carriers if c.on_slurm and not c.refusal})
        except slurm.Unreachable as error:
            self.trouble = str(error)
        self.arrays = {task.comment: task.id.split("_")[0] for task in self.queue.values()}
        asked = [c for c in carriers if not c.refusal and not self.trouble]
        forgotten = {c.slurm_id for c in asked if c.slurm_id and not self.queued(c)}
        with contextlib.suppress(slurm.Unreachable):
            self.history = slurm.history({task.split("_")[0] for task in forgotten})

    def identify(self, carrier: Carrier) -> Carrier:
        """Find the job of a submitter that was killed, or timed out, before it could note the id."""
        array = self.arrays.get(COMMENT + carrier.token)
        return (
            carrier._replace(slurm_id=f"{array}_{carrier.task}")
            if array and not carrier.slurm_id
            else carrier
        )

    def queued(self, carrier: Carrier) -> slurm.Task | None:
        task = self.queue.get(carrier.slurm_id or "")
        return task if task and _is_ours(task, carrier) else None

    def fate(self, carrier: Carrier) -> Fate:
        if carrier.refusal:
            return Fate("gone")
        if carrier.token not in self.tokens:
            return Fate("live")
        if carrier.on_slurm and self.trouble:
            return Fate("unknown", why=self.trouble)
        if not carrier.slurm_id:
            return self._process_fate(carrier)
        if task := self.queued(carrier):
            return Fate("live" if task.live else "gone", task)
        ended = [t for t in self.history.get(carrier.slurm_id, []) if _is_ours(t, carrier)]
        if ended and ended[-1].live and carrier.slurm_id in self.queue:  # The id is another job's by now.
            return Fate("gone")
        if ended and ended[-1].live:
            return Fate(
                "unknown", why=f"the queue does not list it, but accounting has it as {ended[-1].state}"
            )
        if not ended and carrier.user != self.user:  # Sites may hide others' jobs.
            return Fate("unknown", why=f"it is {carrier.user}'s, and Slurm does not show it")
        return Fate("gone", ended[-1] if ended else None)

    def _process_fate(self, carrier: Carrier) -> Fate:
        alive = self.processes.get((carrier.host, carrier.pid, carrier.process_start_time), True)
        if alive is not None:
            return Fate("live" if alive else "gone")
        if carrier.on_slurm and time.time() - carrier.time > SECONDS_TO_SUBMIT:
            return Fate("gone")
        return Fate("unknown", why=f"it was started on {carrier.host}")
