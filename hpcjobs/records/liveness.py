"""Whether the Slurm task or the process behind a run still exists. `status` and the node both ask here."""

import contextlib
import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Collection, Dict, List, Mapping, NamedTuple, Optional

from .formats import AttemptStart
from .processes import is_alive, this_process

if TYPE_CHECKING:  # `status` does without it when every run has finished.
    from .. import slurm

COMMENT = "hpcjobs:"  # Followed by the submission's token, in the comment of each job that `submit` makes.
SECONDS_TO_SUBMIT = 600


class JobRef(NamedTuple):
    """A Slurm task, or a process on some machine, that is running a run or may yet run it.

    Until Slurm has confirmed a submission there is no `slurm_id`, and the process is the submitter.
    `is_overtaken` means that another submission has started an attempt since this one was made.
    `has_failed` means that its attempt has, so that it matters only if Slurm has requeued it.
    """

    token: str
    user: str
    host: str
    pid: int
    process_start_time: str
    time: float
    on_slurm: bool
    slurm_id: Optional[str]
    slurm_name: str
    task: int
    has_attempt: bool
    logs: Mapping[str, int]
    refusal: Optional[str] = None
    is_overtaken: bool = False
    cluster: Optional[str] = None
    has_failed: bool = False


class Liveness(NamedTuple):
    """`kind` is "live", "gone" or "unknown". `why` explains an unknown one."""

    kind: str
    task: Optional["slurm.Task"] = None
    why: str = ""


def attempt_ref(start: AttemptStart) -> JobRef:
    return JobRef(
        token=start.token,
        user=start.user,
        host=start.host,
        pid=start.pid,
        process_start_time=start.process_start_time,
        time=start.time,
        on_slurm=bool(start.slurm_id),
        slurm_id=start.slurm_id,
        slurm_name=start.slurm_name,
        task=int(start.slurm_id.split("_")[1]) if start.slurm_id else 0,
        has_attempt=True,
        logs=start.logs,
        cluster=start.cluster,
    )


def attempt_liveness(start: AttemptStart) -> Liveness:
    """For the node. It asks about one array, and not about all of a user's jobs."""
    ref = attempt_ref(start)
    return SchedulerSnapshot([ref], start.slurm_id and start.slurm_id.split("_")[0]).liveness(ref)


@lru_cache(1024)  # All the tasks of an array have the same comment.
def token_in(comment: str) -> Optional[str]:
    """A site's wrapper may add words of its own."""
    match = re.search(COMMENT + r"(\w+)", comment)
    return match[1] if match else None


def _is_ours(task: "slurm.Task", ref: JobRef) -> bool:
    """Slurm uses an id again after a wrap. Accounting may not keep the comment."""
    token = token_in(task.comment)
    return token == ref.token if token else task.name == ref.slurm_name


class ClusterSnapshot:
    """What one `squeue` and one `sacct` said of some jobs on one cluster."""

    def __init__(self, cluster: Optional[str], refs: Collection[JobRef], only_array: Optional[str]) -> None:
        self.queue: Dict[str, slurm.Task] = {}
        self.history: Dict[str, List[slurm.Task]] = {}
        self.error = ""
        if refs or only_array:
            self._ask(cluster, refs, only_array)
        known = {task.id.split("_")[0]: task for tasks in self.history.values() for task in tasks}
        arrays = ((ref, known.get((ref.slurm_id or "").split("_")[0])) for ref in refs if known)
        self.accounted = {ref.token for ref, task in arrays if task and _is_ours(task, ref)}
        self.arrays = {token_in(task.comment): task.id.split("_")[0] for task in self.queue.values()}

    def _ask(self, cluster: Optional[str], refs: Collection[JobRef], only_array: Optional[str]) -> None:
        from .. import slurm

        try:
            if only_array:
                self.queue = slurm.array_queue(only_array, cluster)
            else:
                self.queue = slurm.queue((ref.user for ref in refs), cluster)
        except slurm.Unreachable as error:
            self.error = str(error)
        else:
            forgotten = {r.slurm_id for r in refs if r.slurm_id and not (r.has_failed or self.queued(r))}
            with contextlib.suppress(slurm.Unreachable):
                self.history = slurm.history((task.split("_")[0] for task in forgotten), cluster)

    def queued(self, ref: JobRef) -> Optional["slurm.Task"]:
        task = self.queue.get(ref.slurm_id or "")
        return task if task and _is_ours(task, ref) else None


class SchedulerSnapshot:
    """What Slurm and the process table said of some jobs at one moment."""

    def __init__(self, refs: Collection[JobRef], only_array: Optional[str] = None) -> None:
        self.tokens = {ref.token for ref in refs}
        self.user = this_process()["user"] if refs else None
        # Processes are checked before the queue, so a submitter that exits in between has left its job there.
        owners = {(ref.host, ref.pid, ref.process_start_time) for ref in refs if not ref.slurm_id}
        self.processes = {owner: is_alive(*owner) if owner[1] else False for owner in owners}
        submitted: Dict[Optional[str], List[JobRef]] = {}
        for ref in refs:
            if ref.on_slurm and not ref.refusal:
                submitted.setdefault(ref.cluster, []).append(ref)
        self.clusters = {name: ClusterSnapshot(name, own, only_array) for name, own in submitted.items()}
        self.not_asked = ClusterSnapshot(None, [], None)

    def cluster(self, ref: JobRef) -> ClusterSnapshot:
        return self.clusters.get(ref.cluster, self.not_asked)

    def with_slurm_id(self, ref: JobRef) -> JobRef:
        """Find the job of a submitter that was killed, or timed out, before it could record the id."""
        array = None if ref.slurm_id else self.cluster(ref).arrays.get(ref.token)
        return ref._replace(slurm_id=f"{array}_{ref.task}") if array else ref

    def queued(self, ref: JobRef) -> Optional["slurm.Task"]:
        return self.cluster(ref).queued(ref)

    def liveness(self, ref: JobRef) -> Liveness:
        if ref.refusal:
            return Liveness("gone")
        if ref.token not in self.tokens:  # It was submitted after this snapshot.
            return Liveness("live")
        if ref.on_slurm and self.cluster(ref).error:
            return Liveness("unknown", why=self.cluster(ref).error)
        if not ref.slurm_id:
            return self._of_process(ref)
        task = self.queued(ref)
        if task:
            return Liveness("live" if task.live else "gone", task)
        return self._from_accounting(ref, ref.slurm_id)

    def _from_accounting(self, ref: JobRef, slurm_id: str) -> Liveness:
        from .. import slurm

        entries = [task for task in self.cluster(ref).history.get(slurm_id, []) if _is_ours(task, ref)]
        if not entries:
            if ref.user != self.user:  # Sites may hide other users' jobs.
                return Liveness("unknown", why=f"it is {ref.user}'s, and Slurm does not show it")
            if not ref.has_attempt and ref.token in self.cluster(ref).accounted:
                # Accounting has its array, but gives no row to a task that is cancelled while pending.
                return Liveness("gone", slurm.Task(slurm_id, ref.slurm_name, "CANCELLED"))
            return Liveness("gone")
        last = entries[-1]
        if not last.live:
            return Liveness("gone", last)
        if slurm_id in self.cluster(ref).queue:  # The id is another job's by now.
            return Liveness("gone")
        return Liveness("unknown", why=f"the queue does not list it, but accounting has it as {last.state}")

    def _of_process(self, ref: JobRef) -> Liveness:
        alive = self.processes.get((ref.host, ref.pid, ref.process_start_time), True)
        if alive is not None:
            return Liveness("live" if alive else "gone")
        if ref.on_slurm and time.time() - ref.time > SECONDS_TO_SUBMIT:
            return Liveness("gone")
        return Liveness("unknown", why=f"it was started on {ref.host}")
