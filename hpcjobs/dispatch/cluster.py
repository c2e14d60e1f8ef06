"""Hand batches to Slurm through submitit, each exactly once."""

from __future__ import annotations

import bisect
import contextlib
import logging
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from submitit.core.utils import FailedJobError
from submitit.helpers import CommandFunction

from .. import slurm
from ..config.project import Config
from ..errors import Error, InputError
from ..plan.runs import by_job
from ..records.liveness import COMMENT
from .batches import Batch, as_arguments, export_option, job_environment, new_token
from .scripts import array_tasks

log = logging.getLogger("hpcjobs")
SECONDS_TO_FIND_A_JOB = 45
AGAIN = "The same command, later, submits what is missing and repeats nothing."


class Refused(Exception):
    def __init__(self, reply: str, is_uncertain: bool = False) -> None:
        from ..causes import refusal

        self.finding = refusal(reply)
        self.is_limit = bool(self.finding and self.finding.cause.name == "submit-limit")
        self.is_uncertain = is_uncertain or slurm.may_have_run(reply)
        self.is_unreachable = self.is_uncertain or "Unable to contact slurm controller" in reply
        self.fix = self.finding.cause.fix.replace("{retry}", "the same command") if self.finding else ""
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
            raise Refused(reply or "sbatch ended without a word", was_killed) from None
        return Path(folder, "out").read_text("utf-8", "replace")


class Dispatcher:
    def __init__(self, config: Config, batches: Sequence[Batch]) -> None:
        self.config = config
        self.layout = config.layout
        self.waiting = list(batches)
        self.sent: list[Batch] = []
        self.arrays: dict[str, str] = {}

    def dispatch(self) -> list[Batch]:
        try:
            self.rehearse()
            while self.waiting:
                self.send(self.waiting[0])
        except Refused as refused:
            raise self.give_up(refused) from None
        except BaseException:
            self.let_go(self.waiting)
            raise
        return self.sent

    def rehearse(self) -> None:
        """Find out that a later stage would be refused before the first one starts."""
        firsts = {(batch.job.name, batch.job.resources): batch for batch in reversed(self.waiting)}
        for batch in firsts.values():
            if batch is self.waiting[0]:
                continue
            try:
                self.sbatch(batch, list(batch.runs)[:1], test_only=True)
            except Refused as refused:
                if not refused.is_limit:
                    refused.is_uncertain = False
                    self.waiting.sort(key=lambda other: other is not batch)
                    raise

    def command(self, batch: Batch, indices: Sequence[int], test_only: bool) -> list[str]:
        tasks, cap = array_tasks(batch.job, indices, batch.submission.max_running)
        dependencies = []
        for kind, _, task in (dependency.partition(":") for dependency in batch.dependencies):
            array, separator, index = task.partition("_")
            dependencies.append(f"{kind}:{self.arrays.get(array, array)}{separator}{index}")
        try:
            return slurm.sbatch_command(
                batch.script(self.layout),
                script_args=[*as_arguments(self.config), "--token", batch.submission.token],
                indices=tasks,
                comment=COMMENT + batch.submission.token,
                folder=self.config.folder,
                logs=self.layout.logs,
                job_name=batch.job.name,
                dependencies=[] if test_only else dependencies,
                max_running=cap,
                is_packed=batch.job.pack.size > 1,
                export=export_option(batch.job),
                test_only=test_only,
            )
        except ValueError as error:
            for other in self.waiting:
                other.withdraw(self.layout)
            self.waiting.clear()
            raise InputError(str(error)) from None

    def sbatch(self, batch: Batch, indices: Sequence[int], test_only: bool = False) -> str:
        return call_sbatch(self.command(batch, indices, test_only), job_environment(self.config, batch.job))

    def send(self, batch: Batch) -> None:
        indices = list(batch.runs)
        try:
            array = slurm.submitted_id(self.sbatch(batch, indices)) or self.find(batch)
        except Refused as refused:
            array = self.find(batch) if refused.is_uncertain else None
            if not array:
                raise
        if not array:
            raise Refused("sbatch's reply held no job id", is_uncertain=True)
        self.arrays[batch.submission.token] = array
        self.sent.append(self.waiting.pop(0))
        batch.record(self.layout, slurm_id=array, command=self.command(batch, indices, False))
        log.info("Submitted %s as job %s.", describe(batch), array)

    def find(self, batch: Batch) -> str | None:
        log.warning("Slurm did not confirm %s. Looking for it in the queue.", describe(batch))
        deadline, misses = time.monotonic() + SECONDS_TO_FIND_A_JOB, 0
        while time.monotonic() < deadline and misses < 3:
            with contextlib.suppress(slurm.Unreachable):
                for task in slurm.queue([batch.submission.user]).values():
                    if task.comment == COMMENT + batch.submission.token:
                        return task.id.split("_")[0]
                misses += 1
            time.sleep(2)
        return None

    def send_what_fits(self, batch: Batch) -> None:
        indices = list(batch.runs)

        def is_too_many(count: int) -> bool:
            try:
                self.sbatch(batch, indices[:count], test_only=True)
            except Refused:
                return True
            return False

        room = bisect.bisect_left(range(1, len(indices)), True, key=is_too_many)
        if room:
            rows = batch.submission.rows
            part = replace(batch, submission=batch.submission._replace(token=new_token(), rows=rows[:room]))
            part.record(self.layout)
            self.waiting[:1] = [part, replace(batch, submission=batch.submission._replace(rows=rows[room:]))]
            self.waiting[1].record(self.layout)
            with contextlib.suppress(Refused):
                self.send(part)

    def let_go(self, batches: Sequence[Batch]) -> None:
        """From now on only the queue can say whether these were submitted."""
        for batch in batches:
            with contextlib.suppress(OSError):
                batch.record(self.layout, pid=0)

    def give_up(self, refused: Refused) -> Error:
        culprit = self.waiting[0]
        if refused.is_limit:
            self.send_what_fits(culprit)
        if not (self.sent or refused.is_uncertain or refused.is_limit):
            for batch in self.waiting:
                batch.withdraw(self.layout)
            kind = Error if refused.is_unreachable else InputError
            return kind(
                f"Slurm refused {culprit.job.name}: {refused}. Nothing was submitted. {refused.fix}".strip()
            )
        self.let_go(self.waiting[:1])
        for batch in self.waiting[refused.is_uncertain :]:
            batch.record(self.layout, refusal=f"Slurm refused it: {refused}")
        rest = "; ".join(describe(batch) for batch in self.waiting[:8]) + " ..." * (len(self.waiting) > 8)
        if refused.is_limit:
            fitted = sum(len(batch.runs) for batch in self.sent)
            return Error(
                f"Your limit on queued jobs had room for {fitted} runs. Not submitted: {rest}. {AGAIN}"
            )
        return Error(
            f"{refused}. Not {'confirmed' if refused.is_uncertain else 'submitted'}: {rest}. {AGAIN}"
        )


def describe(batch: Batch) -> str:
    return by_job(batch.runs.values())
