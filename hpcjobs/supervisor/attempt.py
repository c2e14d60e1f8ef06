"""One attempt at a run: record its provenance, run the job, and find out how it ended."""

import contextlib
import os
import signal
import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from ..records.atomic import NO_SPACE, atomic_write
from ..records.code import VERSION_FILE, checkpoints_written, code_files, code_version
from ..records.contents import Contents, Ignored
from ..records.fingerprints import digest, stamp
from ..records.formats import (
    FAILED_AT_EXIT,
    AttemptEnd,
    AttemptStart,
    Failure,
    Gate,
    GateDecision,
    Submission,
    Usage,
    load_fields,
    save,
)
from ..records.layout import Run, remove_tree, shard_runs
from ..records.processes import output_of, process
from ..records.run_files import RunFiles
from ..records.staleness import (
    find_staleness,
    index_summary,
    provenance_digest,
    stat_digest,
    upstream_attempts,
)
from ..records.usage import accepted_versions
from .allocation import is_preempted, kills_whole_job_for_memory, node_memory_mb, oom_kills
from .environment import job_command, job_variables, node_folders, values_to_mask
from .log_scanner import LogScanner
from .monitor import Exit, Limits, MonitorPlugin, ProcessMonitor, Signals, log
from .multi_node import MultiNodeLauncher
from .process_tree import end_all, with_variable
from .readiness import contents_until_signal, decide_gate
from .run_folder import (
    content_digest,
    forget_redone_upstream,
    is_own_checkpoint,
    leftover_result,
    prepare_folder,
)
from .server import running_server
from .shards import inherit_acceptances, usage_of_shards
from .table import SupervisorConfig
from .usage import UsageRecorder
from .warning import TimeWarning
from .watchers import CancelWatcher, ResultWatcher, StopWatcher
from .working_folder import code_in_own_folder, working_folder

# How much of its outputs a run hashes as it ends, which takes about 1% of its time. Beyond that, they
# count as new each time.
BYTES_HASHED_AT_LEAST = 1 << 30
BYTES_HASHED_PER_SECOND = 2 << 20


def storage_failure(error: OSError) -> Failure:
    return Failure("disk-full" if error.errno in NO_SPACE else "error", str(error))


def more_memory(config: SupervisorConfig, now: Optional[int]) -> Optional[int]:
    """Twice as much, as far as the job's ceiling and the node allow."""
    if not now or not config.max_mem_mb:
        return None
    more = min(2 * now, config.max_mem_mb, (node_memory_mb() or 1 << 40) // config.at_once)
    return more if more > now else None


class Attempt:
    def __init__(
        self, script: Path, config: SupervisorConfig, submission: Submission, files: RunFiles, number: int
    ) -> None:
        self.script = script
        self.config = config
        self.submission = submission
        self.files = files
        self.layout = files.layout
        self.number = number
        self.folder = self.layout.attempt(files.run, number)
        self.running_entry = self.layout.index_entry(files.run, number, "running")
        self.decision: Optional[GateDecision] = None
        self.secrets: List[str] = []
        self.usage: Optional[Usage] = None
        self.has_hidden_failure = False  # A program in an imported script failed, and the script went on.
        self.has_failed_at_exit = self.step_ran_out_of_memory = False
        self.stopped_by_slurm: Optional[Failure] = None
        self.index_fields: Tuple[str, ...] = ()  # What a done run adds to the name of its index entry.

    def run(
        self,
        start: AttemptStart,
        upstream: Dict[str, int],
        failed_upstream: Optional[Run],
        forced_after: int,
        signals: Signals,
    ) -> AttemptEnd:
        """Returns the end, which `record_end` then saves."""
        peak = 0
        try:
            self.running_entry.parent.mkdir(exist_ok=True)
            self.running_entry.touch()
            if self.number > 1:  # A supervisor that was killed outright leaves its command running.
                earlier = self.layout.attempt(self.files.run, self.number - 1) / "progress"
                end_all(lambda: with_variable(f"HPCJOBS_PROGRESS={earlier}"), 2)
            contents = contents_until_signal(self.layout, signals)
            resumes = prepare_folder(
                self.files, self.number, start, upstream, forced_after, self.config.resumes, contents
            )
            leftover = leftover_result(self.files, self.number) if resumes else ""
            gate = Gate(**self.files.spec.gate) if self.files.spec.gate else None
            self.decision = decide_gate(gate, self.files, failed_upstream) if gate else None
            provenance = self.provenance(upstream)
            save(self.folder / "provenance.json", provenance)
            log(f"attempt {self.number} on {start.host}" + (", resuming" if resumes else ""))
            if gate and self.decision:
                self.apply_gate(gate, self.decision)
            kills = oom_kills()
            ended = self.execute(signals, start, resumes, contents)
            peak = ended.peak_mb
            failure = self.find_failure(ended, start, oom_kills() > kills, signals)
            if failure:
                end = self.failed_end(failure, start, leftover, peak, signals)
                return end._replace(may_have_saved=ended.may_have_saved)
            end = self.done_end(start, leftover, peak, signals)
            self.prepare_index(start, end, provenance, signals)
        except (Failure, OSError) as error:
            failure = error if isinstance(error, Failure) else storage_failure(error)
            end = AttemptEnd(failure.state, failure.cause, failure.detail, time.time(), peak)
        return end

    def done_end(self, start: AttemptStart, leftover: str, peak: int, signals: Signals) -> AttemptEnd:
        """Raises Failure unless the outputs and the result are whole."""
        outputs, file_time = self.files.finish(self.number, leftover, self.secrets)
        end = AttemptEnd("done", None, "", time.time(), peak, outputs, file_time)
        return self.with_contents(end, start, contents_until_signal(self.layout, signals))

    def failed_end(
        self, failure: Failure, start: AttemptStart, leftover: str, peak: int, signals: Signals
    ) -> AttemptEnd:
        """If it failed only on its way out, the end has all that `accept` needs to call it done."""
        if self.has_failed_at_exit and failure.cause in ("hang", "killed"):
            with contextlib.suppress(Failure):
                name = os.path.basename(self.files.expand(str(self.files.spec.result)))
                detail = f"{name} is whole, but then, at exit: {failure.detail}"
                end = self.done_end(start, leftover, peak, signals)
                return end._replace(state="failed", cause=FAILED_AT_EXIT, detail=detail)
        return AttemptEnd(failure.state, failure.cause, failure.detail, time.time(), peak)

    def with_contents(self, end: AttemptEnd, start: AttemptStart, contents: Contents) -> AttemptEnd:
        """The end with digests of what the run made, so that making the same again changes nothing."""
        is_again = any(earlier and earlier.content for earlier in map(self.files.end, range(1, self.number)))
        if not is_again:
            contents.budget = BYTES_HASHED_AT_LEAST + BYTES_HASHED_PER_SECOND * (end.time - start.time)
        outside = self.files.outside_outputs().items()
        manifests = {name: contents.store(contents.manifest(path, Ignored())) for name, path in outside}
        end, layout = end._replace(manifests=manifests), self.layout
        elsewhere = (layout.project / n for n in checkpoints_written(layout, start.time, end.time))
        declared = {path for _, path in outside}
        if is_again and any(declared.isdisjoint([path, *path.parents]) for path in elsewhere):
            return end  # Runs downstream may read that checkpoint, and nothing tells whether it is the same.
        return end._replace(content=content_digest(self.files, manifests, contents))

    def prepare_index(
        self, start: AttemptStart, end: AttemptEnd, provenance: Dict[str, Any], signals: Signals
    ) -> None:
        files, upstream = self.files, upstream_attempts(self.files)
        contents = contents_until_signal(self.layout, signals)
        built_on = forget_redone_upstream(files, upstream, start)
        checked = "" if find_staleness(files, upstream, contents) else stat_digest(files, upstream, contents)
        accepted = accepted_versions(self.layout, files.run, built_on.first if built_on else 0)
        self.index_fields = (
            checked,
            index_summary(end.time - start.time, provenance_digest(provenance, self.usage, accepted)),
        )

    def apply_gate(self, gate: Gate, decision: GateDecision) -> None:
        save(self.files.out / "gate.json", decision)
        if not decision.passed and gate.otherwise is None:
            raise Failure("gate-closed", decision.why, "skipped")
        log(f"the gate {'passes' if decision.passed else 'falls back'}: {decision.why}")

    def record_end(self, end: AttemptEnd) -> None:
        save(self.folder / "end.json", end)
        with contextlib.suppress(OSError):  # The index only saves reading the record above.
            self.running_entry.rename(
                self.layout.index_entry(self.files.run, self.number, end.state, *self.index_fields)
            )

    def provenance(self, upstream: Dict[str, int]) -> Dict[str, Any]:
        layout, snapshot, text = self.layout, self.submission.snapshot, self.script.read_bytes()
        if not layout.script(self.files.run.job, digest(text)).exists():
            atomic_write(layout.script(self.files.run.job, digest(text)), text)
        if snapshot:
            version = load_fields(layout.snapshots / snapshot / VERSION_FILE)
        else:
            version = code_version(layout.project, code_files(layout.project, [layout.root, layout.records]))
        image = os.environ.get("HPCJOBS_IMAGE") if self.config.container else None
        gpus = output_of(["nvidia-smi", "-L"]) if self.config.gpus else None
        return dict(
            version,
            setting=self.config.environment_digest,
            snapshot=snapshot,
            records_usage=True,
            gate=self.decision._asdict() if self.decision else None,
            script=digest(text),
            params=self.files.spec.values,
            upstream=upstream,
            image=image,
            image_stamp=stamp(layout.project / image) if image else None,
            node=os.environ.get("SLURMD_NODENAME") or os.uname().nodename,
            gpu=gpus.strip() if gpus else None,
            gpu_ids=os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("SLURM_JOB_GPUS"),
        )

    def execute(self, signals: Signals, start: AttemptStart, resumes: bool, contents: Contents) -> Exit:
        env = job_variables(self.files, self.config, self.folder, self.number)
        self.secrets = values_to_mask(self.files, self.config, env)
        with contextlib.ExitStack() as stack:
            snapshot = self.layout.snapshots / self.submission.snapshot if self.submission.snapshot else None
            if self.config.works_in_out:
                env["HPCJOBS_CODE"] = str(stack.enter_context(code_in_own_folder(self.files, snapshot)))
            elif snapshot:
                folder = working_folder(self.files, snapshot, self.number - 1 if resumes else None)
                env["HPCJOBS_CODE"] = str(stack.enter_context(folder))
            recorder = UsageRecorder(self.files, self.number, env, self.secrets, contents)
            if self.config.shards:
                shards = shard_runs(self.files.run, self.config.shards)
                recorder.inherit(usage_of_shards(self.files, shards))
                inherit_acceptances(self.files, shards, self.number)
            stack.callback(remove_tree, str(recorder.hook.folder))
            recorder.begin(self.script, self.config, self.submission)
            ended = self.run_command(signals, start, resumes, env, recorder)
            is_done = (ended.why, ended.status) == ("exited", 0) or self.has_failed_at_exit
            try:
                self.usage = recorder.end(is_done)
            except OSError:  # The command's own failure says more.
                if is_done:
                    raise
        return ended

    def run_command(
        self,
        signals: Signals,
        start: AttemptStart,
        resumes: bool,
        env: Dict[str, str],
        recorder: MonitorPlugin,
    ) -> Exit:
        layout, config = self.layout, self.config
        shared_copy = layout.script(self.files.run.job, digest(self.script.read_bytes()))
        warning = TimeWarning(config, shared_copy, env["HPCJOBS_PROGRESS"])
        is_warned = config.restarts or config.signal
        limits = Limits(
            config.watchdog, config.grace, self.memory_guard(start), warning if is_warned else None
        )
        logs = LogScanner(self.secrets, lambda name: is_own_checkpoint(self.files, name, resumes))
        with contextlib.ExitStack() as stack:
            stack.callback(logs.scan)
            server = stack.enter_context(running_server(self.script, config, self.files, env, signals))
            stack.enter_context(node_folders(env, config))
            launcher = (
                MultiNodeLauncher(shared_copy, config, env, signals) if config.launcher else MonitorPlugin()
            )
            cancel_cannot_signal = self.submission.pack > 1 or not self.submission.on_slurm
            result, stop = ResultWatcher(self.files), StopWatcher(start.slurm_id or "", self.folder)
            plugins = [*([stop] if start.slurm_id else []), launcher, server, logs, recorder, result]
            if cancel_cannot_signal:
                plugins.append(CancelWatcher(self.files, self.number, self.submission.token))
            monitor = ProcessMonitor(signals, self.folder, self.files.out, limits, plugins)
            ended = monitor.run(job_command(self.script), env)
            self.has_hidden_failure = Path(env["HPCJOBS_TMP"], "failed").exists()
        self.stopped_by_slurm = stop.failure
        self.has_failed_at_exit = result.is_last_work(ended, monitor)
        self.step_ran_out_of_memory = logs.step_ran_out_of_memory
        logs.scan_whole(str(self.folder / "progress"))
        if logs.foreign_checkpoint:
            detail = f"Lightning loaded {logs.foreign_checkpoint}, which may be another run's"
            raise Failure("shared-checkpoint", detail)
        return ended

    def memory_guard(self, start: AttemptStart) -> Optional[int]:
        """The memory use, in bytes, at which to end the command.

        Some sites kill the whole job for memory, supervisor included, so that it could not ask for more.
        """
        memory = start.asked["mem_mb"]
        may_restart = start.restarts.get("out-of-memory", 0) < self.config.restarts
        if not (memory and may_restart and kills_whole_job_for_memory()):
            return None
        # Ask the controller for the node's size only if the request is near this machine's.
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        is_small = 4 * memory * self.config.at_once < machine
        if memory < (self.config.max_mem_mb or 0) and (is_small or more_memory(self.config, memory)):
            leader = process(os.getppid()) if self.submission.pack > 1 else None
            return (int(memory * 0.92) << 20) - (leader.memory // self.config.at_once if leader else 0)
        return None

    def find_failure(
        self, ended: Exit, start: AttemptStart, oom_killed: bool, signals: Signals
    ) -> Optional[Failure]:
        """None if the command ran to its end and exited 0."""
        if self.stopped_by_slurm and ended.why == "stopped":
            return self.stopped_by_slurm
        is_done = ended.why == "exited" and ended.status == 0
        may_be_preempted = ended.had_steps if is_done else ended.why != "stop-requested"
        if start.slurm_id and may_be_preempted and is_preempted(start.slurm_id):
            return Failure("preempted", "it was preempted", "interrupted" if signals.stopped() else "failed")
        if is_done:
            return None
        # Without Slurm, or in a pack, the cgroup is shared with other work.
        is_alone = start.slurm_id and self.config.at_once == 1
        was_killed = self.step_ran_out_of_memory or (oom_killed and (is_alone or ended.status == 137))
        if (was_killed and ended.why in ("exited", "server-died")) or ended.why == "memory":
            return Failure("out-of-memory", "the command ran out of memory")
        cause, detail, state = describe_exit(ended, self.config)
        if cause == "error" and self.has_hidden_failure:
            detail = f"a program in the script failed with status {ended.status}"
            detail += ". If that is harmless, write `|| true` after it"
        return Failure(cause, detail, state)


def describe_exit(ended: Exit, config: SupervisorConfig) -> Tuple[str, str, str]:
    """The cause, the detail and the state."""
    if ended.why == "stopped":
        return "cancelled", "stopped by a signal", "cancelled"
    if ended.why == "stop-requested":
        return "cancelled", "cancelled with hpcjobs cancel", "cancelled"
    if ended.why == "time-limit":
        return "time-limit", "the time limit came before the command finished", "failed"
    if ended.why == "hang":
        return "hang", f"no output and no heartbeat for {config.watchdog} s", "failed"
    if ended.why == "trial-over":
        return "hang", "it did not end in time", "failed"
    if ended.why == "server-died":
        return "server-died", "the server ended while the command ran", "failed"
    if ended.why == "worker-lost":
        return "worker-lost", "a worker or its node was lost", "failed"
    if ended.status == os.EX_TEMPFAIL:
        return "unfinished", "the command exited with status 75, to be started again", "failed"
    names = {128 + number: number.name for number in signal.Signals}
    if ended.status in names:
        return "killed", f"the command was killed by {names[ended.status]}", "failed"
    return "error", f"the command exited with status {ended.status}", "failed"
