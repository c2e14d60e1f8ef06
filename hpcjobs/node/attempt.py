"""One attempt at a run: record where it comes from, run the job, and say how it ended."""

import contextlib
import errno
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from .environment import container_paths, mounts, read_secrets
from .fingerprints import digest, stamp
from .gates import Decision, Gate, decide
from .layout import Run
from .outputs import RunFiles
from .processes import carrying, end_all
from .records import End, Failure, Start, Submission, load_fields, publish, save
from .scheduler import kills_whole_job_for_memory, node_memory_mb, oom_kills
from .sources import VERSION_FILE, code_files, code_version, output_of
from .watch import Exit, Limits, Signals, Watch, say


class Policy(NamedTuple):
    """How a script's runs are supervised. None of it is part of their identity."""

    cpus: int
    gpus: int
    seconds: int
    grace: int
    max_mem_mb: Optional[int]
    watchdog: Optional[int]
    restarts: int
    retries: int
    secrets: List[str]
    secrets_file: Optional[str]
    container: bool
    wait_seconds: int
    setting: str


def storage_failure(error: OSError) -> Failure:
    return Failure("disk-full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "error", str(error))


def allotted_cpus(policy: Policy) -> int:
    given = os.environ.get("HPCJOBS_CPUS") or os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(given) if given.isdecimal() else policy.cpus


def more_memory(policy: Policy, now: Optional[int]) -> Optional[int]:
    """Twice as much, as far as the job's ceiling and the node allow."""
    if not now or not policy.max_mem_mb:
        return None
    more = min(2 * now, policy.max_mem_mb, node_memory_mb() or 2 * now)
    return more if more > now else None


class Attempt:
    def __init__(
        self, script: Path, policy: Policy, submission: Submission, files: RunFiles, number: int
    ) -> None:
        self.script = script
        self.policy = policy
        self.submission = submission
        self.files = files
        self.layout = files.layout
        self.number = number
        self.folder = self.layout.attempt(files.run, number)
        self.decision: Optional[Decision] = None

    def run(
        self,
        start: Start,
        upstream: Dict[str, int],
        fallen: Optional[Run],
        forced_after: int,
        signals: Signals,
    ) -> End:
        marker = self.layout.marker(self.files.run, self.number, "running")
        seal, peak = "", 0
        try:
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            if self.number > 1:  # A supervisor that was killed outright leaves its command running.
                earlier = self.layout.attempt(self.files.run, self.number - 1) / "progress"
                end_all(lambda: carrying(f"HPCJOBS_PROGRESS={earlier}"), 2)
            resumes = self.files.begin(self.number, upstream, forced_after)
            gate = Gate(**self.files.spec.gate) if self.files.spec.gate else None
            self.decision = decide(gate, self.files, fallen) if gate else None
            save(self.folder / "provenance.json", self.provenance(upstream))
            say(f"attempt {self.number} on {start.host}" + (", resuming" if resumes else ""))
            if gate and self.decision:
                self.obey(gate, self.decision)
            kills = oom_kills()
            ended = self.execute(signals, start)
            peak = ended.peak_mb
            self.judge(ended, start, oom_kills() > kills)
            end = End("done", None, "", time.time(), peak, self.files.finish(self.number))
            seal = "" if self.files.outdated(upstream) else self.files.seal(upstream)
        except (Failure, OSError) as error:
            failure = error if isinstance(error, Failure) else storage_failure(error)
            end = End(failure.state, failure.cause, failure.detail, time.time(), peak)
        self.marker, self.seal = marker, seal
        return end

    def obey(self, gate: Gate, decision: Decision) -> None:
        save(self.files.out / "gate.json", decision)
        if not decision.passed and gate.otherwise is None:
            raise Failure("gate-closed", decision.why, "skipped")
        say(f"the gate {'passes' if decision.passed else 'falls back'}: {decision.why}")

    def publish(self, end: End) -> None:
        save(self.folder / "end.json", end)
        with contextlib.suppress(OSError):  # The index only saves reading the record above.
            self.marker.rename(self.layout.marker(self.files.run, self.number, end.state, self.seal))

    def provenance(self, upstream: Dict[str, int]) -> Dict[str, Any]:
        layout, snapshot, text = self.layout, self.submission.snapshot, self.script.read_bytes()
        if not layout.script(self.files.run.job, digest(text)).exists():
            publish(layout.script(self.files.run.job, digest(text)), text)
        if snapshot:
            version = load_fields(layout.snapshots / snapshot / VERSION_FILE)
        else:
            version = code_version(layout.project, code_files(layout.project, [layout.root, layout.records]))
        image = os.environ.get("HPCJOBS_IMAGE") if self.policy.container else None
        gpus = output_of(["nvidia-smi", "-L"]) if self.policy.gpus else None
        return dict(
            version,
            setting=self.policy.setting,
            snapshot=snapshot,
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

    def environment(self, scratch: str) -> Dict[str, str]:
        layout, files, policy, snapshot = self.layout, self.files, self.policy, self.submission.snapshot
        code = layout.snapshots / snapshot if snapshot else layout.project
        env = dict(os.environ, **files.variables)
        env.update(
            HPCJOBS_CPUS=str(allotted_cpus(policy)),
            PROJECT_DIR=str(layout.project),
            HPCJOBS_ROOT=str(layout.root),
            HPCJOBS_RECORDS=str(layout.records),
            HPCJOBS_GROUP=files.run.group,
            HPCJOBS_CODE=str(code),
            HPCJOBS_ATTEMPT=str(self.number),
            HPCJOBS_PROGRESS=str(self.folder / "progress"),
            HPCJOBS_TMP=scratch,
            PYTHONUNBUFFERED="1",
            PYTHONFAULTHANDLER="1",
        )
        file = layout.project / files.expand(policy.secrets_file) if policy.secrets_file else None
        secrets = read_secrets(policy.secrets, file)
        env.update(secrets)
        if policy.container:
            env.update({"APPTAINERENV_" + name: value for name, value in secrets.items()})
            named = [layout.project / files.expand(text) for text in files.spec.paths + files.spec.inputs]
            named += [
                layout.project / text for text in (self.decision.chosen.values() if self.decision else ())
            ]
            ours = [layout.project, layout.root, layout.records, Path(scratch)]
            env["HPCJOBS_MOUNTS"] = mounts([*ours, *named, *files.elsewhere().values(), *container_paths()])
        return env

    def execute(self, signals: Signals, start: Start) -> Exit:
        scratch = tempfile.mkdtemp(prefix="hpcjobs-", dir=os.environ.get("SLURM_TMPDIR") or None)
        try:
            policy = self.policy
            limits = Limits(policy.watchdog, policy.grace, self.memory_guard(start), policy.restarts > 0)
            watch = Watch(signals, self.folder, self.files.out, limits)
            return watch.run(["bash", str(self.script), "--job"], self.environment(scratch))
        finally:
            remove_tree(scratch)

    def memory_guard(self, start: Start) -> Optional[int]:
        """Where Slurm would leave us no chance to ask for more, end the command just before it does."""
        memory = start.asked["mem_mb"]
        may_restart = start.restarts.get("out-of-memory", 0) < self.policy.restarts
        if memory and may_restart and kills_whole_job_for_memory() and more_memory(self.policy, memory):
            return int(memory * 0.92) << 20
        return None

    def judge(self, ended: Exit, start: Start, oom_killed: bool) -> None:
        """Raises the failure, unless the command ran to its end and exited 0."""
        if ended.why == "exited" and ended.status == 0:
            return
        # Without Slurm the cgroup is shared with other work.
        was_killed = oom_killed and ended.why == "exited" and (start.slurm_id or ended.status == 137)
        if was_killed or ended.why == "memory":
            raise Failure("out-of-memory", "the command ran out of memory")
        raise Failure(*self.reason(ended, bool(start.slurm_id)))

    def reason(self, ended: Exit, on_slurm: bool) -> Tuple[str, str, str]:
        if ended.why == "stopped":
            # TERM alone does not tell a cancellation from a preemption. Slurm knows, and `status` asks.
            return "cancelled", "stopped by a signal", "interrupted" if on_slurm else "cancelled"
        if ended.why == "time-limit":
            return "time-limit", "the time limit came before the command finished", "failed"
        if ended.why == "hang":
            return "hang", f"no output and no heartbeat for {self.policy.watchdog} s", "failed"
        names = {128 + number: number.name for number in signal.Signals}
        if ended.status in names:
            return "killed", f"the command was killed by {names[ended.status]}", "failed"
        return "error", f"the command exited with status {ended.status}", "failed"


def remove_tree(folder: str) -> None:
    """An image that Apptainer unpacked holds read-only folders."""
    for parent, subfolders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in subfolders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
