"""Hand arrays to Slurm through submitit, each exactly once."""

from __future__ import annotations

import bisect
import contextlib
import logging
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.helpers import CommandFunction

from .. import slurm
from ..config.project import Config
from ..errors import Error, InputError
from ..plan.arrays import PARENT
from ..plan.runs import Plan, describe_runs
from ..records.layout import Run
from ..records.liveness import COMMENT, token_in
from ..status.state import RunState
from ..status.states import Progress, wait_until_ended
from . import notice
from .command_size import check_dependencies
from .scripts import array_tasks
from .submissions import (
    ArraySubmission,
    chosen_cluster,
    export_option,
    job_environment,
    new_token,
    setting_arguments,
)

log = logging.getLogger("hpcjobs")
SECONDS_TO_FIND_A_JOB = 45
AGAIN = "The same command, later, submits what is missing and repeats nothing."


class SbatchRefused(Exception):
    """sbatch failed. With `is_uncertain`, the job may have been queued all the same."""

    def __init__(self, reply: str, is_uncertain: bool = False) -> None:
        from ..causes import diagnose_sbatch

        self.finding = diagnose_sbatch(reply)
        self.is_limit = bool(self.finding and self.finding.cause.name == "submit-limit")
        self.is_uncertain = is_uncertain or slurm.may_have_run(reply)
        self.is_unreachable = self.is_uncertain or "Unable to contact slurm controller" in reply
        self.fix = self.finding.cause.fix_without_run if self.finding else ""
        lines = self.finding.lines if self.finding else reply.strip().splitlines()[-3:]
        super().__init__(" ".join(line.removeprefix("sbatch: error: ") for line in lines))


def require_slurm(config: Config) -> None:
    if not shutil.which("sbatch"):
        raise InputError(
            f"{config.site_choice.where}: the site is {config.site.name}, but sbatch is not on PATH. "
            "Submit from a login node, or run here with --site local."
        )


def call_sbatch(command: list[str], env: dict[str, str]) -> str:
    """Returns its reply, or raises Refused."""
    with tempfile.TemporaryDirectory(prefix="hpcjobs-") as folder:
        # Through files, because submitit kills a command that prints a banner which is not UTF-8.
        # Through bash, because other shells drop exported functions such as `module`.
        redirect = ["bash", "-c", 'exec "$@" >"$0/out" 2>"$0/err"', folder]
        try:
            CommandFunction(redirect + command, verbose=False, env=env)()
        except FailedJobError as error:
            was_killed = getattr(error.__cause__, "returncode", -1) not in range(124)
            reply = Path(folder, "err").read_text("utf-8", "replace").strip()
            raise SbatchRefused(reply or "sbatch ended without a message", was_killed) from None
        return Path(folder, "out").read_text("utf-8", "replace")


class SlurmBackend:
    def __init__(self, config: Config) -> None:
        require_slurm(config)
        self.config = config
        self.layout = config.layout
        self.waiting: list[ArraySubmission] = []
        self.sent: list[ArraySubmission] = []
        self.slurm_ids: dict[str, str] = {}  # By token.

    def submit(self, arrays: Sequence[ArraySubmission]) -> None:
        self.waiting = list(arrays)
        try:
            self.test_submit()
            while self.waiting:
                self.send(self.waiting[0])
        except SbatchRefused as refused:
            raise self.abort(refused) from None
        except BaseException:
            self.mark_unconfirmed(self.waiting)
            raise

    def request_notice(self, plan: Plan, states: Mapping[Run, RunState]) -> None:
        if not (self.config.notify and self.sent):
            return
        last = self.sent[-1]
        cluster = last.submission.cluster
        live = (ref for run in plan.live for ref in states[run].live if ref.cluster == cluster)
        arrays = {ref.slurm_id.split("_")[0] for ref in live if ref.slurm_id}
        arrays |= {self.slurm_ids[a.submission.token] for a in self.sent if a.submission.cluster == cluster}
        path = notice.record_notice(self.config, plan.whole_runs)
        command = notice.sbatch_command(self.config, self.config.notify, path, last.job, arrays, cluster)
        try:
            reply = call_sbatch(command, job_environment(self.config, last.job))
            log.info("Job %s will tell you when they have all ended.", slurm.submitted_id(reply))
        except SbatchRefused as refused:
            if not refused.is_uncertain:
                path.unlink()
            fix = "" if refused.is_limit or refused.is_unreachable else " Change `notify.resources`."
            log.warning("The runs go on, but expect no notice. Slurm refused its job: %s.%s", refused, fix)

    def wait(self, plan: Plan, progress: Progress) -> list[RunState]:
        return wait_until_ended(self.layout, plan.whole_runs, progress)

    def jobs(self) -> list[submitit.Job[Any]]:
        from .submitit_jobs import SlurmRunJob, make_jobs

        return make_jobs(SlurmRunJob, self.layout, self.sent)

    def test_submit(self) -> None:
        """Find out with `sbatch --test-only` that a later stage would be refused, before the first starts."""
        firsts = {(array.job.name, array.job.resources): array for array in reversed(self.waiting)}
        for array in firsts.values():
            if array is self.waiting[0]:
                continue
            try:
                self.sbatch(array, list(array.runs)[:1], test_only=True)
            except SbatchRefused as refused:
                if not refused.is_limit:
                    refused.is_uncertain = False
                    self.waiting.sort(key=lambda other: other is not array)  # `abort` names the first.
                    raise

    def command(self, array: ArraySubmission, indices: Sequence[int], test_only: bool) -> list[str]:
        tasks, cap = array_tasks(array.job, indices, array.submission.max_running)
        dependencies = [PARENT.sub(lambda m: self.slurm_ids.get(m[0], m[0]), d) for d in array.dependencies]
        try:
            check_dependencies(dependencies)
            return slurm.sbatch_command(
                array.script(self.layout),
                script_args=[*setting_arguments(self.config), "--token", array.submission.token],
                indices=tasks,
                comment=COMMENT + array.submission.token,
                folder=self.config.folder,
                logs=self.layout.logs,
                job_name=array.job.name,
                dependencies=[] if test_only else dependencies,
                max_running=cap,
                is_packed=array.job.pack.size > 1,
                export=export_option(array.job),
                cluster=chosen_cluster(array.job) and array.submission.cluster,
                test_only=test_only,
            )
        except ValueError as error:
            for other in self.waiting:
                other.withdraw(self.layout)
            self.waiting.clear()
            raise InputError(str(error)) from None

    def sbatch(self, array: ArraySubmission, indices: Sequence[int], test_only: bool = False) -> str:
        return call_sbatch(self.command(array, indices, test_only), job_environment(self.config, array.job))

    def send(self, array: ArraySubmission) -> None:
        indices, reply = list(array.runs), ""
        try:
            reply = self.sbatch(array, indices)
            slurm_id = slurm.submitted_id(reply) or self.find(array)
        except SbatchRefused as refused:
            slurm_id = self.find(array) if refused.is_uncertain else None
            if not slurm_id:
                raise
        if not slurm_id:
            raise SbatchRefused("sbatch's reply held no job id", is_uncertain=True)
        self.slurm_ids[array.submission.token] = slurm_id
        if (picked := slurm.submitted_cluster(reply)) and picked != (choice := array.submission.cluster):
            # Slurm has picked one of several clusters, and the stages that follow must go there too.
            for other in (other for other in self.waiting if choice and other.submission.cluster == choice):
                other.record(self.layout, cluster=picked)
        self.sent.append(self.waiting.pop(0))
        array.record(self.layout, slurm_id=slurm_id, command=self.command(array, indices, False))
        log.info("Submitted %s as job %s.", describe(array), slurm_id)

    def find(self, array: ArraySubmission) -> str | None:
        log.warning("Slurm did not confirm %s. Looking for it in the queue.", describe(array))
        deadline, misses = time.monotonic() + SECONDS_TO_FIND_A_JOB, 0
        while time.monotonic() < deadline and misses < 3:
            with contextlib.suppress(slurm.Unreachable):
                for task in slurm.queue([array.submission.user], array.submission.cluster).values():
                    if token_in(task.comment) == array.submission.token:
                        return task.id.split("_")[0]
                misses += 1
            time.sleep(2)
        return None

    def send_what_fits(self, array: ArraySubmission) -> None:
        """At a limit on queued jobs, submit as many of the array's runs as there is room for."""
        indices = list(array.runs)

        def is_too_many(count: int) -> bool:
            try:
                self.sbatch(array, indices[:count], test_only=True)
            except SbatchRefused:
                return True
            return False

        room = bisect.bisect_left(range(1, len(indices)), True, key=is_too_many)
        if room:
            rows = array.submission.rows
            part = replace(array, submission=array.submission._replace(token=new_token(), rows=rows[:room]))
            part.record(self.layout)
            self.waiting[:1] = [part, replace(array, submission=array.submission._replace(rows=rows[room:]))]
            self.waiting[1].record(self.layout)
            with contextlib.suppress(SbatchRefused):
                self.send(part)

    def mark_unconfirmed(self, arrays: Sequence[ArraySubmission]) -> None:
        """Drop this process from their records, so that only the queue tells if they were submitted."""
        for array in arrays:
            with contextlib.suppress(OSError):
                array.record(self.layout, pid=0)

    def abort(self, refused: SbatchRefused) -> Error:
        refused_array = self.waiting[0]
        if refused.is_limit:
            self.send_what_fits(refused_array)
        if not (self.sent or refused.is_uncertain or refused.is_limit):
            for array in self.waiting:
                array.withdraw(self.layout)
            kind = Error if refused.is_unreachable else InputError
            message = f"Slurm refused {refused_array.job.name}: {refused}. Nothing was submitted."
            return kind(f"{message} {refused.fix}".strip())
        self.mark_unconfirmed(self.waiting[:1])
        for array in self.waiting[1:] if refused.is_uncertain else self.waiting:
            array.record(self.layout, refusal=f"Slurm refused it: {refused}")
        rest = "; ".join(describe(array) for array in self.waiting[:8])
        if len(self.waiting) > 8:
            rest += " ..."
        if refused.is_limit:
            fitted = sum(len(array.runs) for array in self.sent)
            return Error(
                f"Your limit on queued jobs had room for {fitted} runs. Not submitted: {rest}. {AGAIN}"
            )
        return Error(
            f"{refused}. Not {'confirmed' if refused.is_uncertain else 'submitted'}: {rest}. {AGAIN}"
        )


def describe(array: ArraySubmission) -> str:
    return describe_runs(array.runs.values())
