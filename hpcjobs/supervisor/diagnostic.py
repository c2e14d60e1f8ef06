"""The node's side of `shell`, `preflight` and `doctor`: a run's environment, with no records."""

import contextlib
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

from ..records.contents import Contents
from ..records.formats import AttemptStart, Failure, Gate, load_fields, save
from ..records.layout import run_name
from ..records.run_files import RunFiles, is_written
from ..records.staleness import upstream_attempts
from .attempt import describe_exit
from .environment import job_command, job_variables, node_folders, values_to_mask
from .log_scanner import LogScanner
from .monitor import STOP_SIGNALS, Limits, MonitorPlugin, ProcessMonitor, Signals, log
from .multi_node import MultiNodeLauncher
from .process_tree import descendants, end_all
from .readiness import NotYet, check_upstream, decide_gate
from .server import running_server
from .table import SupervisorConfig
from .working_folder import code_in_own_folder

# Shorter than this, a measured step time says more about warming up than about the job.
SECONDS_TO_MEASURE = 10


class TrialTimer(MonitorPlugin):
    """Ends a program that does not end by itself, and times it by the N/TOTAL in its progress file."""

    def __init__(self, folder: Path, steps: int, seconds: int) -> None:
        self.folder = folder
        self.steps = steps
        self.deadline = time.monotonic() + seconds
        self.samples: List[Dict[str, Any]] = []

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        path = self.folder / "progress"
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            match = re.search(rb"(\d{1,15}) ?/ ?(\d{1,15})", stream.readline(200))
            if match and int(match.group(1)) > (self.samples[-1]["step"] if self.samples else 0):
                step, steps = map(int, match.groups())
                self.samples.append({"step": step, "steps": steps, "time": path.stat().st_mtime})
        stops_itself = (self.folder / "checks.jsonl").exists()  # It uses hpcjobs.training.Preflight.
        if time.monotonic() > self.deadline or (self.has_enough_samples() and not stops_itself):
            return "trial-over"
        return None

    def has_enough_samples(self) -> bool:
        if not self.samples:
            return False
        first, last = self.samples[0], self.samples[-1]
        return bool(
            last["step"] - first["step"] >= self.steps and last["time"] - first["time"] >= SECONDS_TO_MEASURE
        )


class DiagnosticRun:
    """`folder` holds request.json, and takes the place of the run's folders."""

    def __init__(self, script: Path, config: SupervisorConfig, files: RunFiles, folder: Path) -> None:
        self.script = script
        self.config = config
        self.files = files
        self.folder = folder
        self.request = load_fields(folder / "request.json")
        vars(files)["out"] = folder / run_name(files.run.seed)
        files.variables["HPCJOBS_OUT"] = str(files.out)

    def run(self) -> int:
        self.files.out.mkdir(exist_ok=True)
        try:
            self.apply_gate()
            env = job_variables(self.files, self.config, self.folder, 1)
            with contextlib.ExitStack() as stack:
                if self.config.works_in_out:
                    env["HPCJOBS_CODE"] = str(stack.enter_context(code_in_own_folder(self.files, None)))
                return self.shell(env) if self.request["kind"] == "shell" else self.trial(env)
        except Failure as failure:
            log(failure.detail)
            save(self.folder / "end.json", {"passed": False, "detail": failure.detail})
            return 1

    def apply_gate(self) -> None:
        if not self.files.spec.gate:
            return
        nobody = AttemptStart("", 0, "", "", 0, "", None, "", {}, {}, {})
        try:
            failed_upstream = check_upstream(
                self.files, upstream_attempts(self.files), nobody, Contents(self.files.layout)
            )
        except NotYet as reason:
            raise Failure("upstream-missing", f"the gate cannot decide: it is {reason.detail}") from None
        gate = Gate(**self.files.spec.gate)
        decision = decide_gate(gate, self.files, failed_upstream)
        if not decision.passed and gate.otherwise is None:
            raise Failure("gate-closed", f"the gate is closed: {decision.why}")
        save(self.files.out / "gate.json", decision)

    def shell(self, env: Dict[str, str]) -> int:
        with node_folders(env, self.config):
            child = subprocess.Popen(job_command(self.script), env=env)
            for number in (*STOP_SIGNALS, signal.SIGQUIT):  # The terminal's keys are for the program.
                is_key = number in (signal.SIGINT, signal.SIGQUIT)
                signal.signal(number, signal.SIG_IGN if is_key else lambda *_: child.kill())
            status = child.wait()
            end_all(descendants, 2)
        return status if status >= 0 else 128 - status

    def trial(self, env: Dict[str, str]) -> int:
        """Run each script of the request in turn: the probe, then for `preflight` the job itself."""
        signals, limits = Signals(), Limits(None, self.config.grace, None, None)
        ended: Dict[str, Any] = {"passed": True, "detail": ""}
        for name in self.request["scripts"]:
            own, script = dict(env), self.folder / name
            is_real = name == "job.sbatch"
            if is_real:
                own.update(HPCJOBS_PREFLIGHT=str(self.folder / "checks.jsonl"))
                own.update(HPCJOBS_PREFLIGHT_STEPS=str(self.request["steps"]))
            config = self.config if is_real else self.config._replace(launcher=None, server=None)
            logs, began = LogScanner(values_to_mask(self.files, config, own)), time.time()
            with contextlib.ExitStack() as stack:
                stack.callback(logs.scan)
                server = stack.enter_context(running_server(script, config, self.files, own, signals))
                stack.enter_context(node_folders(own, config))
                trial = TrialTimer(self.folder, self.request["steps"], self.request["seconds"])
                launcher = (
                    MultiNodeLauncher(script, config, own, signals) if config.launcher else MonitorPlugin()
                )
                monitor = ProcessMonitor(
                    signals, self.folder, self.files.out, limits, [launcher, server, trial, logs]
                )
                outcome = monitor.run(job_command(script), own)
            passed = (outcome.why, outcome.status) == ("exited", 0) or (
                outcome.why == "trial-over" and is_real
            )
            ended = {
                "script": name,
                "passed": passed,
                "finished": outcome.why == "exited",
                "detail": "" if passed else describe_exit(outcome, config)[1],
                "began": began,
                "seconds": time.time() - began,
                "peak_mb": outcome.peak_mb,
                "samples": trial.samples,
                "unwritten": [path.name for path in self.files.outputs().values() if not is_written(path)],
            }
            if not passed:
                break
        save(self.folder / "end.json", ended)
        return 0 if ended["passed"] else 1
