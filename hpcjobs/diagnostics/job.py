"""Run a command in a job's environment, here or in an allocation, and leave no run behind."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import slurm
from ..config.jobs import Job
from ..config.params import Value
from ..config.project import Config
from ..config.resources import Pack
from ..config.text import placeholder_names
from ..config.units import format_seconds
from ..dispatch.checks import check_login_node
from ..dispatch.local_backend import machine_capacity, signals_as_interrupts
from ..dispatch.scripts import ScriptBuilder
from ..dispatch.submissions import (
    chosen_cluster,
    export_option,
    job_environment,
    new_token,
    setting_arguments,
)
from ..errors import Error
from ..plan.arrays import RunTable
from ..plan.groups import Group
from ..plan.resolving import resolve
from ..records.formats import load_fields, save
from ..records.layout import keep_out_of_git, names_in
from ..render.supervisor import supervisor_zipapp
from ..status.states import poll_interval

log = logging.getLogger("hpcjobs")
COMMENT = "hpcjobs-diagnostic"


def words_as_command(words: Sequence[str | Value], where: str) -> tuple[Value, ...]:
    return tuple(word if isinstance(word, Value) else Value((word,), where) for word in words)


def with_command(config: Config, group: Group, words: Sequence[str | Value]) -> Group:
    """The same run with another command, on one node."""
    job = replace(group.job, command=words_as_command(words, "the command"), is_shell=False, hydra=())
    job = replace(job, ray=False, torchrun=False, is_diagnostic=True)
    other = replace(config, jobs={**config.jobs, job.name: job})
    command = resolve(other, job.name, group.overrides, group.gathered or (0,)).command
    return replace(group, job=job, command=command, result=None)


def _uses(value: Value) -> set[str]:
    return set(placeholder_names(value.template))


def environment_only(config: Config, job: Job, paths: Sequence[Path] = ()) -> Group:
    """A job's modules, container and variables, as far as its defaults give them. `paths` are mounted."""
    known = {"seed", "out", "python"}
    plain = {name: p.default for name, p in job.params.items() if p.default and not p.when}
    while more := {name for name, default in plain.items() if _uses(default) <= known} - known:
        known |= more
    env = {name: value for name, value in job.env.items() if _uses(value) <= known}
    wanted = {name for value in env.values() for name in _uses(value)}
    while more := {name for param in wanted & plain.keys() for name in _uses(plain[param])} - wanted:
        wanted |= more
    params = {name: param for name, param in job.params.items() if name in wanted}
    bare = replace(job, command=words_as_command(["true"], job.where), is_shell=False, env=env, params=params)
    bare = replace(bare, needs=(), outputs=(), result=None, gate=None, wait_for=None, rules=(), hydra=())
    bare = replace(bare, server=None, inputs=words_as_command([str(path) for path in paths], job.where))
    return resolve(replace(config, jobs={job.name: bare}), job.name, {})


class DiagnosticJob:
    """A throwaway folder where nodes can see it, with the scripts to run."""

    def __init__(self, config: Config, group: Group, seed: int | None, folder: Path) -> None:
        self.config = config
        self.job = group.job
        self.seed = (seed or 0) if group.job.seeded else None
        self.folder = folder
        self.scripts: list[Path] = []
        self.logs: list[Path] = []
        self.queued: slurm.Task | None = None  # The trial's job, as the queue last showed it.

    def add(self, name: str, group: Group) -> None:
        group = replace(group, job=replace(group.job, pack=Pack()))
        self.scripts.append(self.folder / name)
        self.scripts[-1].write_bytes(
            ScriptBuilder(self.config).text(RunTable({0: (group, self.seed)})).encode()
        )

    def arguments(self, kind: str, **request: object) -> list[str]:
        save(
            self.folder / "request.json", {"kind": kind, "scripts": [s.name for s in self.scripts], **request}
        )
        return [*setting_arguments(self.config), "--diagnostic", str(self.folder)]

    def environment_here(self) -> dict[str, str]:
        """Inside an allocation, this keeps Slurm's variables."""
        cpus = min(self.job.resources.cpus, machine_capacity().cpus)
        return {**os.environ, "HPCJOBS_CPUS": os.environ.get("SLURM_CPUS_PER_TASK") or str(cpus)}

    def attach(self, prefix: Sequence[str] = (), env: dict[str, str] | None = None) -> int:
        """Run on this terminal. Ctrl-C goes to the program."""
        command = [*prefix, "bash", str(self.scripts[-1]), *self.arguments("shell")]
        with subprocess.Popen(command, env=env or self.environment_here(), cwd=self.config.folder) as child:
            earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                status = child.wait()
            except BaseException:
                child.terminate()
                raise
            finally:
                signal.signal(signal.SIGINT, earlier)
        return status if status >= 0 else 128 - status

    def run_here(self, steps: int, seconds: int) -> dict[str, Any]:
        command = ["bash", str(self.scripts[-1]), *self.arguments("trial", steps=steps, seconds=seconds)]
        self.logs = [self.config.layout.log(f"{self.job.name}.trial", self.folder.name, 0, "out")]
        with (
            self.logs[0].open("ab") as stream,
            subprocess.Popen(
                command, env=self.environment_here(), stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            ) as child,
        ):
            try:
                child.wait()
            except BaseException:
                child.terminate()
                child.wait()
                raise
        return load_fields(self.folder / "end.json")

    def sbatch(self, steps: int = 0, seconds: int | None = None) -> str:
        """The job's own request, for as long as the trial needs. With no `seconds`, it is --test-only."""
        from ..dispatch.slurm_backend import call_sbatch

        check_login_node(self.config.site, self.job)
        name = f"{self.job.name}.trial"
        command = slurm.sbatch_command(
            self.scripts[-1],
            script_args=self.arguments("trial", steps=steps, seconds=seconds),
            indices=[0],
            comment=COMMENT,
            folder=self.config.folder,
            logs=self.config.layout.logs,
            job_name=name,
            dependencies=(),
            export=export_option(self.job),
            cluster=chosen_cluster(self.job),
            test_only=seconds is None,
        )
        if seconds is not None:
            limit = min(self.job.resources.time, len(self.scripts) * seconds + 300)
            limit = max(limit, self.config.site.min_time or 0)
            command[1:1] = [f"--job-name={name}", "--no-requeue", f"--time={format_seconds(limit)}"]
        return call_sbatch(command, job_environment(self.config, self.job))

    def run_on_a_node(self, steps: int, seconds: int) -> dict[str, Any]:
        reply = self.sbatch(steps, seconds)
        array = slurm.submitted_id(reply)
        cluster = chosen_cluster(self.job) and slurm.submitted_cluster(reply)
        if not array:
            raise Error("sbatch's reply held no job id. See `squeue --me`, and try again.")
        try:
            self.logs = [
                self.config.layout.log(f"{self.job.name}.trial", array, 0, s) for s in ("out", "err")
            ]
            log.info("Waiting for job %s. Ctrl-C cancels it.", array)
            with contextlib.suppress(slurm.Unreachable):  # A short trial may end before `wait` first asks.
                self.queued = slurm.array_queue(array, cluster).get(f"{array}_0")
            self.wait(f"{array}_0", cluster)
        except BaseException:
            with contextlib.suppress(slurm.Unreachable):
                slurm.cancel([array], cluster)
            raise
        return load_fields(self.folder / "end.json")

    def wait(self, task_id: str, cluster: str | None) -> None:
        began, misses, said = time.monotonic(), 0, ""
        next_question = began + 2
        # A shared file system may show the node's last file a little after the job has left the queue.
        while "end.json" not in names_in(self.folder) and misses < 2:
            time.sleep(0.3)
            if time.monotonic() >= next_question:
                next_question = time.monotonic() + 2 + poll_interval(time.monotonic() - began)
                with contextlib.suppress(slurm.Unreachable):
                    task = slurm.queue([str(os.getuid())], cluster).get(task_id)
                    self.queued = task or self.queued
                    if not task or not task.live:
                        misses += 1
                    elif task.waiting not in ("", said):
                        said = task.waiting
                        log.info("It is %s.", said)


@contextlib.contextmanager
def diagnostic_job(config: Config, group: Group, seed: int | None = None) -> Iterator[DiagnosticJob]:
    config.layout.make_folders()
    keep_out_of_git(config.layout.diagnostics)
    folder = config.layout.diagnostics / new_token()
    supervisor_zipapp().write_into(config.layout.scripts(group.job.name))
    folder.mkdir()
    try:
        with signals_as_interrupts():
            yield DiagnosticJob(config, group, seed, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
