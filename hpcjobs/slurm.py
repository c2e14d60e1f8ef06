"""Slurm's commands and replies, for versions 22.05 to 25.11.

The supervisor uses this module too, so it needs only the standard library and runs on Python 3.6.
Functions named parse_* are pure. The others start their command through `_run`.
"""

import os
import re
import signal as signals
import subprocess
from collections import defaultdict
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

TIMEOUT = 15.0  # Slurm's clients give up by themselves after 10 s, with a better message than ours.
DEFAULT_ARRAY_SIZE = 1001


class Unreachable(Exception):
    """A Slurm command is missing, timed out or failed. The message is one short line."""


# States and reasons

# Only the ended states are listed, so that one from a later Slurm is never taken for the end of a run.
_OUTCOMES = {
    "CANCELLED": ("cancelled", "cancelled"),
    "TIMEOUT": ("failed", "time-limit"),
    "OUT_OF_MEMORY": ("failed", "out-of-memory"),
    "PREEMPTED": ("failed", "preempted"),
    "NODE_FAIL": ("failed", "node-failure"),
    "BOOT_FAIL": ("failed", "node-failure"),
    "COMPLETED": ("failed", "lost"),
    "DEADLINE": ("failed", "lost"),
    "FAILED": ("failed", "lost"),
}
_ON_A_NODE = frozenset(
    {"RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "STAGE_OUT"}
)
_HELD_STATES = frozenset({"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
_HELD_REASON = re.compile(r"^JobHeld|^JobHold|^ReservationDeleted|requeued[ _](held|in[ _]held)")

# slurmd's own error numbers (4010 to 4022) travel as a wait status, whose low bits then read as a signal.
# The usual one is 4021, "could not open the log", which shows as 0:53.
_LAUNCH_SIGNALS = range(42, 55)

_RELEASE = "type: scontrol release {id}"
_ASK_LESS = "cancel it, then retry with less"

_STATE_DESCRIPTIONS = {
    "CONFIGURING": "its node is starting up",
    "COMPLETING": "its node is cleaning up",
    "SUSPENDED": "paused by Slurm; it goes on when it is resumed",
    "STOPPED": "stopped by a signal; type: scancel --full --signal=CONT {id}",
    "REQUEUED": "requeued; it starts again in about two minutes",
    "REQUEUE_HOLD": f"requeued and held; {_RELEASE}",
    "SPECIAL_EXIT": f"requeued and held because of its exit status; {_RELEASE}",
    "RESV_DEL_HOLD": "held because its reservation was deleted; cancel it, then retry",
}

# Each pattern must match the whole reason, and the first match wins.
_REASON_DESCRIPTIONS = (
    (r"|SchedDefer", "waiting for the scheduler to look at it"),
    (r"Priority", "waiting behind jobs of higher priority"),
    (r"Resources", "waiting for a node to have room"),
    (r"Dependency", "waiting for the job that it needs"),
    (r"DependencyNeverSatisfied", "can never start: the job that it needs has failed; cancel it, then retry"),
    (r"BeginTime", "waiting for its start time (about two minutes after a requeue)"),
    (r"Cleaning", "waiting for its last attempt to be cleaned up"),
    (r"Prolog", "its node is being prepared"),
    (r"JobArrayTaskLimit", "waiting for other seeds: the array limits how many run at once"),
    (r"Licenses", "waiting for a licence"),
    (r"Reservation", "waiting for its reservation to begin"),
    (r"ReservationDeleted|ReservationInvalid", "its reservation is gone; cancel it, then retry"),
    (r"JobHeldUser|job requeued in held state", f"held; {_RELEASE}"),
    (r"JobHeldAdmin", "held by an administrator; ask the cluster's support why"),
    (r"JobHoldMaxRequeue", f"held after too many requeues; {_RELEASE}"),
    (r".*requeued held", f"held because it could not be started on its node; {_RELEASE}"),
    (r"ReqNodeNotAvail.*maintenance", "would not end before a maintenance; less time may start sooner"),
    (r"ReqNodeNotAvail.*|NodeDown|Nodes required for job .*", "the nodes that fit it are down or reserved"),
    (r"PartitionDown|PartitionInactive", "its partition is closed for now"),
    (r"PartitionTimeLimit|.*MaxWallDurationPerJobLimit", f"asks for too much time; {_ASK_LESS} --time"),
    (r"MaxMemPerLimit|.*MaxMem(ory)?Per(Job|Node)", f"asks for too much memory; {_ASK_LESS} --mem"),
    (r".*MaxCpuPer(JobLimit|Node)", f"asks for too many cores; {_ASK_LESS} --cpus"),
    (r"PartitionNodeLimit|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?", f"asks for too much; {_ASK_LESS}"),
    (r"QOSMin\w+", "asks for less than its QOS requires (often a GPU); cancel it, then retry with more"),
    (r"BadConstraints|PartitionConfig", "no node of its partition fits it; cancel it and change `resources`"),
    (r"InvalidAccount|AccountNotAllowed", "its account may not run here; cancel it and change `account`"),
    (r"InvalidQOS|QOSNotAllowed", "its QOS may not run here; cancel it and change `resources.partition`"),
    (r"(QOS|Assoc)Grp\w*RunMinutes(Limit)?", "waiting for your group's running jobs, which are at a limit"),
    (r"(QOS|Assoc)Grp(\w*Minutes|Wall)(Limit)?", "your group's allocation is too low for it; ask its owner"),
    (r"(QOS|Assoc)Grp\w+|Max\w+PerAccount", "waiting for your group's running jobs, which are at a limit"),
    (r"\w*Max\w+PerUser(Limit)?|AssocMaxJobsLimit", "waiting for your running jobs, which are at a limit"),
    (r"(QOS|Association)(Job|Resource|Time)Limit|AccountingPolicy", "waiting at a limit of your account"),
)


class Task(NamedTuple):
    """One array task ("123_4") or plain job ("123"). An ended one has an exit code or a signal, not both."""

    id: str
    name: str
    state: str
    reason: str = ""
    comment: str = ""
    exit_code: Optional[int] = None
    signal: Optional[int] = None

    @property
    def live(self) -> bool:
        """It will or may still run."""
        return self.state not in _OUTCOMES

    @property
    def started(self) -> bool:
        """It holds a node now."""
        return self.state in _ON_A_NODE

    @property
    def may_have_processes(self) -> bool:
        """Unlike `started`, this is also true in a state that a later Slurm has added."""
        return self.live and self.state not in ("PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT")

    @property
    def held(self) -> bool:
        """It will not start until someone releases it."""
        if self.started or not self.live:
            return False
        return self.state in _HELD_STATES or bool(_HELD_REASON.search(self.reason))

    @property
    def waiting(self) -> str:
        """Why it is not running, in plain words; empty if it runs or has ended."""
        if self.state == "PENDING":
            words = _describe_reason(self.reason)
            return words.format(id=self.id) if words else self.reason
        if self.state in _STATE_DESCRIPTIONS:
            return _STATE_DESCRIPTIONS[self.state].format(id=self.id)
        return self.state if self.live and not self.started else ""

    @property
    def outcome(self) -> Optional[Tuple[str, str]]:
        """Our state and cause for a task that ended without recording its own end; None while it is live."""
        if self.state == "FAILED" and self._never_launched():
            return "failed", "launch-failure"
        return _OUTCOMES.get(self.state)

    def _never_launched(self) -> bool:
        if self.signal is not None:
            # The reason is no help here: 22.05 gives JobLaunchFailure for any death by a signal.
            return self.signal in _LAUNCH_SIGNALS
        return self.reason == "JobLaunchFailure"


class NodeKind(NamedTuple):
    """The nodes of one partition that are alike."""

    partition: str
    is_default: bool
    time_limit: str
    nodes: int
    cpus: int
    mem: int
    gpus: Dict[str, int]


@lru_cache(None)
def _describe_reason(reason: str) -> Optional[str]:
    return next((words for pattern, words in _REASON_DESCRIPTIONS if re.fullmatch(pattern, reason)), None)


# Questions


def queue(users: Iterable[str], cluster: Optional[str] = None) -> Dict[str, Task]:
    """Every task of these users that the controller still remembers, by id."""
    names = ",".join(sorted(set(users)))
    return _squeue(f"--user={names}", cluster) if names else {}


def array_queue(array_id: str, cluster: Optional[str] = None) -> Dict[str, Task]:
    """The same for one array, whoever owns it."""
    return _squeue(f"--jobs={array_id}", cluster)


def _squeue(selection: str, cluster: Optional[str]) -> Dict[str, Task]:
    # Not --array: on 24.11 that leaves out the last task of a pending range with a step.
    mark = _new_mark()
    options = ["--noheader", "--all", "-t", "all", selection, *_cluster_option(cluster)]
    reply = _run("squeue", *options, f"--Format={_queue_format(mark)}")
    if "Invalid job id" in reply.stderr:
        return {}
    # For a name that it cannot look up, squeue may list nothing and succeed. Live runs would look lost.
    if reply.returncode or "Invalid user" in reply.stderr:
        raise _failure(reply)
    return parse_queue(reply.stdout, mark)


def history(array_ids: Iterable[str], cluster: Optional[str] = None) -> Dict[str, List[Task]]:
    """The accounting records of these arrays, by task id and oldest first."""
    ids = ",".join(sorted(set(array_ids)))
    if not ids:
        return {}
    mark = _new_mark()
    options = ["--noheader", "-D", "-P", f"--delimiter={mark}", f"--jobs={ids}", *_cluster_option(cluster)]
    reply = _run("sacct", *options, f"--format={','.join(_HISTORY_FIELDS)}")
    if reply.returncode or (mark not in reply.stdout and "sacct: error:" in reply.stderr):
        raise _failure(reply)
    return parse_history(reply.stdout, mark)


def node_kinds() -> List[NodeKind]:
    """Raises Unreachable."""
    options = ["--noheader", "--all", "--exact", *_cluster_option(chosen_cluster())]
    return parse_node_kinds(ask("sinfo", *options, "--format=%P|%l|%D|%c|%m|%G"))


def settings(cluster: Optional[str] = None) -> str:
    """Raises Unreachable."""
    return ask("scontrol", *_cluster_option(cluster), "show", "config")


def max_array_size() -> int:
    """How many indices, counted from 0, one array may have. 0 where arrays are switched off."""
    try:
        return parse_array_size(settings(chosen_cluster()))
    except Unreachable:
        return DEFAULT_ARRAY_SIZE


def chosen_cluster() -> Optional[str]:
    """Where the user's own `sbatch` would submit to, if not to this machine's cluster. It may be a list."""
    return os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or None


@lru_cache(None)
def own_cluster() -> str:
    """Raises Unreachable."""
    return os.environ.get("SLURM_CLUSTER_NAME") or parse_cluster_name(settings())


def _cluster_option(cluster: Optional[str]) -> List[str]:
    """None for this machine's own, since the option works only with accounting."""
    return [f"--clusters={cluster}"] if cluster and cluster != own_cluster() else []


def cancel(task_ids: Iterable[str], cluster: Optional[str] = None) -> None:
    """Cancels these tasks. One that has already ended is no error."""
    ids = compress_ids(task_ids)
    if not ids:
        return
    reply = _run("scancel", *_cluster_option(cluster), *ids)
    # A recent scancel exits 0 even when it was refused, so its messages are checked as well as its status.
    errors = [line for line in reply.stderr.splitlines() if "error:" in line]
    serious = [line for line in errors if not _ALREADY_ENDED.search(line)]
    if any("Kill job error" in line for line in serious) or (reply.returncode and (serious or not errors)):
        reply.stderr = "\n".join(serious) or reply.stderr
        raise _failure(reply)


_ALREADY_ENDED = re.compile(r"already completing or completed|Invalid job id specified")


# Starting a command

_OWN_PREFIXES = ("SLURM_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SBATCH_", "SRUN_")
_TO_REACH_THE_CONTROLLER = frozenset(
    {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_JWKS", "SLURM_SACK_KEY", "SLURM_SACK_SOCKET"}
)
# Whole index lists, and times that sort as text even in the night when the clocks go back.
_REPLY_SETTINGS = {"SLURM_BITSTR_LEN": "0", "SLURM_TIME_FORMAT": "standard", "TZ": "UTC"}


def environment(keep: Iterable[str] = ()) -> Dict[str, str]:
    """os.environ without what would filter a reply, override an #SBATCH line or describe another job."""
    kept = _TO_REACH_THE_CONTROLLER.union(keep)
    return {k: v for k, v in os.environ.items() if k in kept or not k.startswith(_OWN_PREFIXES)}


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    # When a job is requeued or cancelled, Slurm sends TERM to all its processes. The command must finish.
    mask = signals.pthread_sigmask(
        signals.SIG_BLOCK, [signals.SIGTERM] if "SLURM_JOB_ID" in os.environ else []
    )
    try:
        return subprocess.run(
            command,
            env=dict(environment(), **_REPLY_SETTINGS),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT,
        )
    except FileNotFoundError:
        raise Unreachable(f"{command[0]} is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{command[0]} did not answer in {TIMEOUT:g} s") from None
    except OSError as error:
        raise Unreachable(f"{command[0]} could not start: {error.strerror}") from None
    finally:
        signals.pthread_sigmask(signals.SIG_SETMASK, mask)


def ask(*command: str) -> str:
    """The command's standard output. Raises Unreachable if it fails."""
    reply = _run(*command)
    if reply.returncode:
        raise _failure(reply)
    return reply.stdout


def _failure(reply: "subprocess.CompletedProcess[str]") -> Unreachable:
    program = reply.args[0]
    lines = [line.strip() for line in reply.stderr.splitlines() if line.strip()]
    errors = [line for line in lines if "error:" in line or "fatal:" in line] or lines
    if not errors:
        return Unreachable(f"{program} failed with status {reply.returncode}")
    words = re.sub(r"^(\w+: )?(\w+ )?(error|fatal): ", "", errors[-1])
    return Unreachable(f"{program}: {words[:150]}")


# Replies

# Job names and comments may hold any character and Slurm escapes none, so fields are separated by a mark that
# is made anew for each call. The first field is there only to put a mark between a banner and the id.
_QUEUE_FIELDS = ("JobID", "JobArrayID", "State", "exit_code", "Reason", "Name", "Comment")
# sacct marks no end of a record, so the first and last fields are ones that cannot hold a line break.
_HISTORY_FIELDS = ("JobID", "State", "ExitCode", "Reason", "JobName", "Comment", "Submit")

_TASK_ID = re.compile(r"([0-9]+)(?:_([0-9]+))?")
_TASK_RANGES = re.compile(r"([0-9]+)_\[([^\]%]*)(?:%[0-9]+)?\]")
_RANGE = re.compile(r"([0-9]{1,7})(?:-([0-9]{1,7})(?::([1-9][0-9]{0,6}))?)?")


def _new_mark() -> str:
    return f"|{os.urandom(6).hex()}|"


def _queue_format(mark: str) -> str:
    # A width of 0 neither pads nor cuts; what follows the width is printed after the field.
    return ",".join(f"{field}:0{mark}" for field in _QUEUE_FIELDS)


def parse_queue(reply: str, mark: str) -> Dict[str, Task]:
    """Reads squeue's reply, in which `mark` follows each field."""
    tasks: Dict[str, Task] = {}
    for _, ids, *fields, _ in _records("squeue", reply, mark, len(_QUEUE_FIELDS)):
        for task in _tasks(ids, *fields):
            if task.live or task.id not in tasks:
                tasks[task.id] = task
    return tasks


def parse_history(reply: str, mark: str) -> Dict[str, List[Task]]:
    """Reads sacct's reply, in which `mark` stands between fields."""
    found: Dict[str, List[Tuple[Tuple[str, bool], Task]]] = defaultdict(list)
    for before, *fields, after in _records("sacct", reply, mark, len(_HISTORY_FIELDS) - 1):
        ids, _, step = before.rpartition("\n")[2].strip().partition(".")
        if not step:
            # The record of a range can lag behind that of a task which has left it, so it sorts first.
            order = (after.partition("\n")[0], "[" not in ids)
            for task in _tasks(ids, *fields):
                found[task.id].append((order, task))
        elif step == "batch" and fields[0] == "OUT_OF_MEMORY" and ids in found:
            order, task = found[ids][-1]
            found[ids][-1] = (order, _after_oom_kill(task))
    return {key: [task for _, task in sorted(rows, key=lambda row: row[0])] for key, rows in found.items()}


def _after_oom_kill(task: Task) -> Task:
    # A cancellation or a requeue says what happens next, which matters more than what came before it.
    return task._replace(state="OUT_OF_MEMORY") if task.state in ("FAILED", "COMPLETED", "TIMEOUT") else task


def _records(program: str, reply: str, mark: str, marks: int) -> Iterator[List[str]]:
    """For each record of so many marks: the text before the first, between them, and after the last."""
    pieces = reply.split(mark)
    if (len(pieces) - 1) % marks:
        # A task that is missing from the reply would be taken for lost.
        raise Unreachable(f"{program}: its reply was cut short")
    for start in range(0, len(pieces) - 1, marks):
        yield pieces[start : start + marks + 1]


def _tasks(ids: str, *fields: str) -> Iterator[Task]:
    state, status, reason, name, comment = fields
    state = state.strip().partition(" ")[0].rstrip("+")  # "CANCELLED by 1000"
    reason = "" if reason == "None" else reason
    comment = "" if comment == "(null)" else comment
    exit_code, signal = _exit_status(status) if state in _OUTCOMES else (None, None)
    for task_id in expand_ids(ids.strip()):
        yield Task(task_id, name, state, reason, comment, exit_code, signal)


def _exit_status(text: str) -> Tuple[Optional[int], Optional[int]]:
    pair = re.fullmatch(r"([0-9]{1,3}):([0-9]{1,3})", text)
    if pair:
        code, signal = int(pair[1]), int(pair[2])
    elif re.fullmatch(r"[0-9]{1,5}", text):  # An older squeue prints the raw wait status.
        code, signal = int(text) >> 8, int(text) & 0x7F
    else:
        return None, None
    return (None, signal) if signal else (code, None)


def expand_ids(text: str) -> List[str]:
    """The task ids in "123", "123_4" or "123_[4-9:2,12%3]"; none for anything else."""
    if _TASK_ID.fullmatch(text):
        return [text]
    array = _TASK_RANGES.fullmatch(text)
    if not array:
        return []
    ranges = filter(None, map(_RANGE.fullmatch, array[2].split(",")))
    return [
        f"{array[1]}_{i}" for r in ranges for i in range(int(r[1]), int(r[2] or r[1]) + 1, int(r[3] or 1))
    ]


def compress_ids(task_ids: Iterable[str]) -> List[str]:
    """The same tasks as ranges, for scancel. A task is never replaced by the id of its whole array."""
    whole: Set[str] = set()
    arrays: Dict[str, Set[int]] = defaultdict(set)
    for task_id in task_ids:
        match = _TASK_ID.fullmatch(task_id)
        if not match:
            raise ValueError(f"{task_id!r} is not a Slurm task id")
        if match[2] is None:
            whole.add(task_id)
        else:
            arrays[match[1]].add(int(match[2]))
    return sorted(whole) + [f"{job}_[{array_spec(indices)}]" for job, indices in sorted(arrays.items())]


def parse_gpus(gres: str) -> Dict[str, int]:
    """Counts by type, from such as "gpu:a100:4(S:0-1),gpu:a100_1g.5gb:7". The type of "gpu:4" is ""."""
    found = re.findall(
        r"(?<![^,\s])gpu:(?:(?!no_consume)([^:,()\s]+):)?(?:no_consume:)?([0-9]+)(?![^,(\s])", gres
    )
    return {name: int(count) for name, count in found if int(count)}


def parse_node_kinds(reply: str) -> List[NodeKind]:
    rows = re.findall(r"^([^|\s*]+)(\*?)\|([^|]+)\|(\d+)\|(\d+)\+?\|(\d+)\+?\|(.*)$", reply, re.MULTILINE)
    return [
        NodeKind(partition, bool(star), limit, int(nodes), int(cpus), int(mem), parse_gpus(gres))
        for partition, star, limit, nodes, cpus, mem, gres in rows
    ]


def parse_cluster_name(config: str) -> str:
    match = re.search(r"^ClusterName *= *(\w[\w.-]*)", config, re.MULTILINE | re.ASCII)
    return match[1] if match else "cluster"


def parse_array_size(config: str) -> int:
    """Reads `scontrol show config`."""
    size = re.search(r"^MaxArraySize *= *([0-9]+)", config, re.MULTILINE)
    tasks = re.search(
        r"^SchedulerParameters .*?max_array_tasks=([0-9]+)", config, re.MULTILINE | re.IGNORECASE
    )
    largest = int(size[1]) if size else DEFAULT_ARRAY_SIZE
    return min(largest, int(tasks[1])) if tasks else largest


# sbatch


def array_spec(indices: Iterable[int], max_running: Optional[int] = None) -> str:
    """The indices as --array takes them: "0-2,5", or "0-9%4" for four at a time."""
    ordered = sorted(set(indices))
    if not ordered or ordered[0] < 0:
        raise ValueError("an array needs at least one index, and none below 0")
    spans = ([i for _, i in span] for _, span in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]))
    text = ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return f"{text}%{max_running}" if max_running else text


def sbatch_command(
    script: Path,
    *,
    script_args: Sequence[str],
    indices: Iterable[int],
    comment: str,
    folder: Path,
    logs: Path,
    job_name: str,
    dependencies: Sequence[str],
    max_running: Optional[int] = None,
    is_packed: bool = False,
    export: str = "ALL",
    cluster: Optional[str] = None,
    test_only: bool = False,
) -> List[str]:
    """The command line of one submission. Raises ValueError for a log folder that Slurm cannot be told of."""
    log = _log_pattern(folder, logs, job_name) + ("pack%a" if is_packed else "%a")
    options = [
        "--parsable",
        f"--array={array_spec(indices, max_running)}",
        f"--comment={comment}",
        f"--chdir={folder.absolute()}",
        f"--export={export}",
        f"--output={log}.out",
        f"--error={log}.err",
    ]
    if dependencies:
        options.append(f"--dependency={','.join(dependencies)}")
    if cluster:
        options.append(f"--clusters={cluster}")
    if test_only:
        options.append("--test-only")
    return ["sbatch", *options, str(script.absolute()), *script_args]


def _log_pattern(folder: Path, logs: Path, job_name: str) -> str:
    if "/" in job_name:
        raise ValueError(f'the job name {job_name!r} has a "/", so it cannot name a log file')
    stem = logs.absolute() / f"{job_name}_"
    # One backslash in a log's name switches off all patterns, and every task would write to the same file.
    # Slurm puts the working folder before a relative name without looking into it, so there it does no harm.
    if "\\" in str(stem) and folder.absolute() in stem.parents:
        stem = stem.relative_to(folder.absolute())
    if "\\" in str(stem):
        raise ValueError(
            f"Slurm cannot number log files in a path with a backslash: {stem}. Choose another root."
        )
    return str(stem).replace("%", "%%") + "%A_"


_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SUBMITTED = re.compile(r"([1-9][0-9]*)(?:;[\w.-]+)?|Submitted batch job ([1-9][0-9]*)(?: on cluster \S+)?")
# "(connect failure)" is not among these: then nothing was sent.
_NO_ANSWER = re.compile(
    r"Socket timed out on send/recv|Zero Bytes were transmitted or received"
    r"|\((send|receive|shutdown) failure\)|Message (send|receive) failure|Communication shutdown failure"
    r"|Unexpected message received|Unexpected missing socket error|Insane message length"
    r"|Connection reset by peer|Connection timed out|Broken pipe|Transport endpoint is not connected"
)


def submitted_id(reply: str) -> Optional[str]:
    """The job id in sbatch's standard output; None unless exactly one is there."""
    lines = (line.strip() for line in _COLOUR.sub("", reply).splitlines())
    ids = {match[1] or match[2] for match in map(_SUBMITTED.fullmatch, lines) if match}
    return ids.pop() if len(ids) == 1 else None


def submitted_cluster(reply: str) -> Optional[str]:
    """The cluster that `sbatch --clusters` has picked."""
    match = re.search(r"^(?:[0-9]+;|Submitted batch job [0-9]+ on cluster )([\w.-]+)", reply, re.MULTILINE)
    return match[1] if match else None


def may_have_run(stderr: str) -> bool:
    """sbatch failed after it had sent the job, so the job may exist all the same."""
    return bool(_NO_ANSWER.search(stderr))
