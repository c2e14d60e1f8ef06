"""A terminal in a run's environment."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from ..config.document import YamlNode
from ..config.params import read_value
from ..config.project import Config
from ..config.resources import format_option
from ..config.sites import sbatch_options
from ..dispatch.checks import check_environment, check_login_node, check_request, check_writable
from ..dispatch.slurm_backend import require_slurm
from ..dispatch.submissions import job_environment
from ..plan.groups import Group
from ..plan.runs import describe_runs
from ..records.run_files import RunFiles
from ..render.script import script_command
from ..status.states import get_states
from ..store.catalog import Catalog
from .job import diagnostic_job, with_command

log = logging.getLogger("hpcjobs")
# Options of sbatch that do not apply to a shell on one node.
_BATCH_ONLY = (
    "requeue",
    "no-requeue",
    "signal",
    "mail-type",
    "mail-user",
    "nodes",
    "ntasks",
    "ntasks-per-node",
)


def open_shell(config: Config, group: Group, seed: int | None, words: Sequence[str]) -> int:
    check_environment(config, group.job)
    check_writable(config)
    _warn(config, group, seed)
    command = [read_value(YamlNode(word, "the command line", "the command")) for word in words]
    with diagnostic_job(config, group, seed) as diagnostic:
        # ~/.bashrc would put its own PATH and modules over the job's.
        diagnostic.add("shell.sbatch", with_command(config, group, command or ["bash", "--norc"]))
        if not words:
            log.info("The job's own command is:\n  %s", script_command(group)["text"])
            log.info("$HPCJOBS_OUT is a throwaway folder, removed when you leave.")
        if config.site.is_local or os.environ.get("SLURMD_NODENAME"):
            return diagnostic.attach()
        require_slurm(config)
        srun = ["srun", "--nodes=1", "--ntasks=1", "--export=ALL"]
        if sys.stdin.isatty():
            srun.append("--pty")
        if os.environ.get("SLURM_JOB_ID"):
            return diagnostic.attach([*srun, "--overlap"])
        check_request(config, group.job)
        check_login_node(config.site, group.job)
        env = job_environment(config, group.job)
        return diagnostic.attach(
            [*srun, f"--job-name={group.job.name}.shell", *_request(config, group, env)], env
        )


def _request(config: Config, group: Group, env: dict[str, str]) -> list[str]:
    """srun does not read the SBATCH_ variables that a submission would."""
    asked = sbatch_options(replace(config.allocation(group.job, 1), nodes=1), config.site, config.account)
    asked |= {name[7:].lower(): value for name, value in env.items() if name.startswith("SBATCH_")}
    return [format_option(name, value) for name, value in asked.items() if name not in _BATCH_ONLY]


def _warn(config: Config, group: Group, seed: int | None) -> None:
    files = RunFiles(config.layout, group.spec, group.run(seed).seed)
    states = get_states(Catalog(config.layout), files.upstream)
    if missing := [run for run in files.upstream if states[run].state != "done"]:
        log.warning("Not done yet, so their files may be missing: %s.", describe_runs(missing))
    if group.writes_elsewhere:
        log.warning("%s writes outside its own folder, and those paths are the real ones.", group.job.name)
