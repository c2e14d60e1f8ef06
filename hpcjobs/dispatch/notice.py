"""One notice when a whole submission has ended.

On Slurm a small job waits for all the others, and runs this module. Slurm's mail says little but a job's
name, so that job takes the counts as its name before it ends.
"""

from __future__ import annotations

import logging
import os
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from .. import slurm
from ..config.jobs import Job
from ..config.notify import Notify
from ..config.project import Config, load_config
from ..config.resources import Gpu, Resources, format_option, read_resources
from ..config.sites import apply_site, sbatch_options
from ..errors import Error, plain_errors
from ..records.contents import some_names
from ..records.formats import Notice, load, save
from ..records.layout import Run
from ..status.state import RunState
from ..status.states import poll
from .submissions import chosen_cluster, job_environment, new_token, settings

log = logging.getLogger("hpcjobs")
SECONDS_FOR_THE_COMMAND = 120


def counts(states: Sequence[RunState]) -> dict[str, int]:
    """`done` and `failed` are always there."""
    return {"done": 0, "failed": 0} | Counter(state.state for state in states)


def summary(states: Sequence[RunState]) -> str:
    """Such as `fit and score: 12 done, 2 failed, 2 skipped`."""
    jobs = some_names(list(dict.fromkeys(state.record.run.job for state in states)))
    return f"{jobs}: " + ", ".join(f"{n} {state}" for state, n in counts(states).items())


def run_command(config: Config, states: Sequence[RunState]) -> bool:
    """Run the user's command, if there is one. Returns whether all went well."""
    if not (config.notify and config.notify.command):
        return True
    found = counts(states)
    env = {f"HPCJOBS_{state.upper()}": str(found[state]) for state in ("done", "failed")}
    env |= {"HPCJOBS_TOTAL": str(len(states)), "HPCJOBS_SUMMARY": summary(states)}
    try:
        done = subprocess.run(
            ["bash", "-c", 'eval "$(cat)"'],  # The command may hold a webhook's key, which `ps` would show.
            input=config.notify.command.encode(),
            stdout=2,
            cwd=config.folder,
            env=os.environ | env,
            timeout=SECONDS_FOR_THE_COMMAND,
        )
        problem = done.returncode and f"exited with status {done.returncode}"
    except subprocess.TimeoutExpired:
        problem = f"did not end in {SECONDS_FOR_THE_COMMAND} s"
    if problem:
        log.warning("The command under `notify` %s.", problem)
    return not problem


def _request(config: Config, notify: Notify, last: Job) -> dict[str, str | bool]:
    """One core for a few minutes, charged as the submission's last job is."""
    site, asked = config.site, last.resources
    needs_gpu = asked.wants_gpu and bool(site.login_nodes)  # That login node takes no other jobs.
    is_like_last = needs_gpu or not asked.wants_gpu  # A partition or QOS for GPUs may insist on one.
    kept = ("account", *(("qos", "partition", "reservation") if is_like_last else ()))
    base = Resources(
        gpu=Gpu(None, 1) if needs_gpu else None,
        mem=1024,
        time=max(600, site.min_time or 0),
        partition=asked.partition if is_like_last else None,
        sbatch=tuple((name, value) for name, value in asked.sbatch if name in kept),
    )
    resources = apply_site(read_resources(notify.resources, base), site)
    account = job_environment(config, last).get("SBATCH_ACCOUNT", config.account)
    options = sbatch_options(resources, site, account)
    unwanted = ("signal", "clusters", "mail-type", "mail-user")
    mail = {"mail-type": "END,FAIL", "mail-user": notify.mail} if notify.mail else {}
    return {name: value for name, value in options.items() if name not in unwanted} | mail


def record_notice(config: Config, runs: Collection[Run]) -> Path:
    path = config.layout.notice(new_token())
    save(path, Notice(list(runs)))
    return path


def sbatch_command(
    config: Config, notify: Notify, notice: Path, last: Job, arrays: Collection[str], cluster: str | None
) -> list[str]:
    request = _request(config, notify, last)
    variables = [f"{name}={value}" for name, value in settings(config).items()]
    program = ["exec", "env", *variables, sys.executable, "-m", __name__, str(notice)]
    return [
        "sbatch",
        "--parsable",
        f"--job-name={last.name}.notice",
        # Not in the project, whose own modules would be imported in place of ours.
        f"--chdir={config.layout.logs}",
        "--output=notice_%j.out",
        f"--dependency=afterany:{':'.join(sorted(arrays))}",
        *(format_option(name, value) for name, value in request.items()),
        *([f"--clusters={cluster}"] if cluster and chosen_cluster(last) else []),
        f"--wrap={shlex.join(program)}",
    ]


def main(path: Path) -> int:
    try:
        with plain_errors():
            config, notice = load_config(Path(os.environ["PROJECT_DIR"])), load(Notice, path)
            if not notice:
                raise Error(f"{path} is gone or damaged")
            with config.umask():
                states = poll(config.layout, [Run(*run) for run in notice.runs])
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(summary(states), flush=True)
    try:
        slurm.ask("scontrol", "update", f"JobId={os.environ['SLURM_JOB_ID']}", f"JobName={summary(states)}")
    except slurm.Unreachable as error:
        log.warning("The mail will lack the counts: %s.", error)
    is_sent = run_command(config, states)
    path.unlink(missing_ok=True)
    return 0 if is_sent else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
