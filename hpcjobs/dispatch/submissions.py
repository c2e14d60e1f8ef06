"""A plan as the submissions that carry it out. Each is recorded before it is made."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from .. import slurm
from ..config.jobs import Job
from ..config.project import Config
from ..errors import Error, InputError
from ..plan.arrays import arrays as plan_arrays
from ..plan.runs import Plan
from ..records.atomic import atomic_write
from ..records.code import CODE_SUFFIXES, SETTINGS_SUFFIXES
from ..records.contents import Contents
from ..records.fingerprints import digest
from ..records.formats import FORMAT, Received, Submission, load, load_fields, save
from ..records.layout import RECEIVED, Layout, Run, run_label
from ..records.permissions import UMASK
from ..records.processes import this_process
from ..records.run_files import RunFiles
from ..records.secrets import CARRIER
from ..render.supervisor import supervisor_zipapp
from ..status.state import RunState
from ..store.catalog import HASHING_FOR_STATUS, Catalog
from ..store.snapshots import record_code, take_snapshot
from .scripts import ScriptBuilder

# These set what no script of ours does, or what a labmate is meant to replace.
_KEPT_SBATCH_VARIABLES = [
    f"SBATCH_{name}" for name in ("ACCOUNT", "QOS", "RESERVATION", "CONSTRAINT", "WCKEY", "PARTITION")
]
_LOGIN_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LANG|TMPDIR|SCRATCH|PROJECT|MODULE\w*|LMOD_\w*|BASH_FUNC_(module|ml)%%"
)
_ATTEMPT_VARIABLES = ("HPCJOBS_CPUS", "HPCJOBS_STDOUT", "HPCJOBS_STDERR")


@dataclass
class ArraySubmission:
    """One array. Until they are submitted, `dependencies` name other arrays by token."""

    job: Job
    text: str
    submission: Submission
    dependencies: tuple[str, ...] = ()
    runs: dict[int, Run] = field(init=False)

    def __post_init__(self) -> None:
        self.runs = {index: Run(self.job.name, group, seed) for index, group, seed, _ in self.submission.rows}

    def script(self, layout: Layout) -> Path:
        return layout.script(self.job.name, digest(self.text.encode()))

    def record(self, layout: Layout, **changes: object) -> None:
        self.submission = self.submission._replace(**changes)  # type: ignore[arg-type]
        save(layout.submission(self.job.name, self.submission.token), self.submission)

    def withdraw(self, layout: Layout) -> None:
        layout.submission(self.job.name, self.submission.token).unlink(missing_ok=True)


def new_token() -> str:
    return "h" + os.urandom(5).hex()


def make_submissions(
    config: Config, catalog: Catalog, plan: Plan, states: Mapping[Run, RunState], max_running: int | None
) -> list[ArraySubmission]:
    """Renders every script, and writes nothing."""
    on_slurm, scripts, submissions = not config.site.is_local, ScriptBuilder(config), []
    text = cache(lambda table: scripts.text(table, max_running))
    recorded = cache(catalog.runs)
    rules = scripts.rules(new_token, ask_slurm=on_slurm, is_capped=bool(max_running))
    clusters = _clusters(config, plan, states) if on_slurm else {}
    for array in plan_arrays(plan, _live_tasks(plan, states) if on_slurm else {}, rules):
        job, runs = array.table.groups[0].job, {index: array.table.run(index) for index in array.indices}
        submission = Submission(
            token=array.name,
            on_slurm=on_slurm,
            slurm_id=None,
            slurm_name=job.name,
            rows=[(index, run.group, run.seed, states[run].record.attempts) for index, run in runs.items()],
            force=runs[array.indices[0]] in plan.forced,
            resources=dict(job.resources.overrides),
            max_running=max_running,
            pack=job.pack.size,
            overrides={run.group: dict(plan.groups[run].overrides) for run in runs.values()},
            earlier_seeds=_earlier_seeds(recorded(job.name), runs.values()),
            definition=job.definition,
            on_recorded=any(up.recorded for up in array.table.groups[0].upstream),
            cluster=clusters.get(runs[array.indices[0]]),
            records=str(config.layout.records),
            shards=len(array.table.groups[0].shards),
            **this_process(),
        )
        submissions.append(ArraySubmission(job, text(array.table), submission, array.dependencies))
    return submissions


def _earlier_seeds(recorded: Iterable[Run], submitted: Collection[Run]) -> dict[str, list[int]]:
    groups, again = {run.group for run in submitted}, set(submitted)
    seeds: dict[str, list[int]] = {}
    for run in recorded:
        if run.group in groups and run.seed is not None and run not in again:
            seeds.setdefault(run.group, []).append(run.seed)
    return seeds


def _live_tasks(plan: Plan, states: Mapping[Run, RunState]) -> dict[Run, str]:
    tasks = {run: states[run].slurm_id for run in plan.live}
    for up in (up for run in plan.start for up in plan.upstream(run)):
        if up in tasks and tasks[up] is None:
            raise InputError(
                f"{run_label(up)} is live outside Slurm, so no job can wait for it. Submit when it is done."
            )
    return {run: task for run, task in tasks.items() if task}


def chosen_cluster(job: Job) -> str | None:
    """As for sbatch: a name, or several of which Slurm picks one. None is this machine's cluster."""
    return str(dict(job.resources.sbatch).get("clusters") or "") or slurm.chosen_cluster()


def _clusters(config: Config, plan: Plan, states: Mapping[Run, RunState]) -> dict[Run, str | None]:
    """Where each live or starting run is. Raises InputError if one would wait for another cluster."""
    # Another cluster, or another kind of login node, may read these records, and would call the jobs gone.
    here = None
    with contextlib.suppress(slurm.Unreachable):
        here = slurm.own_cluster() if config.site.login_nodes or config.has_several_sites else None
    found = {run: ref.cluster for run in plan.live for ref in states[run].live[:1]}
    chosen = cache(lambda group: chosen_cluster(group.job) or here)
    found |= {run: chosen(plan.groups[run]) for run in plan.start}
    if len(set(found.values())) < 2:
        return found
    try:
        own = slurm.own_cluster()
    except slurm.Unreachable as error:
        raise Error(f"{error}. Nothing was submitted.") from None
    live = sorted({found[run] or own for run in plan.live if run in found})
    for run in plan.start:
        names = (found[run] or own).split(",")
        found[run] = next((name for name in live if name in names or names == ["all"]), found[run])
        for up in plan.upstream(run):
            if up in found and (found[up] or own) != (found[run] or own):
                raise InputError(
                    f"{run_label(run)} on {found[run] or own} cannot wait for {run_label(up)} on "
                    f"{found[up] or own}. Choose one cluster for both, or submit {run.job} when that is done."
                )
    return found


def _snapshot(config: Config, plan: Plan) -> str | None:
    groups = {run: plan.groups[run] for run in plan.start if plan.groups[run].job.snapshot}
    live: set[Path] = set()
    for run, group in groups.items():
        files = RunFiles(config.layout, group.spec, run.seed)
        for path in files.outside_outputs().values():  # A folder must exist to be linked.
            path.parent.mkdir(parents=True, exist_ok=True)
        live |= {
            *files.outside_outputs().values(),
            *(Path(os.path.normpath(p)) for p in files.inputs().values()),
        }
    secrets = filter(None, (job.secrets_file for job in config.jobs.values()))
    with contextlib.suppress(InputError):
        live.update(Path(os.path.normpath(config.folder / config.value(setting))) for setting in secrets)
    return take_snapshot(config.layout, live) if groups else None


def _code(config: Config, plan: Plan) -> str:
    layout, specs = config.layout, (group.spec for group in {plan.groups[run] for run in plan.start})
    named = {layout.name_of(layout.project / word) for spec in specs for word in spec.named_files}
    named = {name for name in named if name.endswith(CODE_SUFFIXES + SETTINGS_SUFFIXES)}
    return record_code(Contents(layout, HASHING_FOR_STATUS), named, config.secret_values)


def _check_received(config: Config) -> None:
    """The code must be all of one sending, and that the one which this command began with."""
    received = config.received
    if received and (not received.tree or received != load(Received, config.folder / RECEIVED)):
        raise Error(
            f"other code is being sent to {config.folder}, or a sending was cut off. Nothing was submitted. "
            f"Submit again from the machine that you edit on, with --on {received.name}."
        )


def record_intent(config: Config, plan: Plan, arrays: list[ArraySubmission]) -> None:
    """Write all records before anything is submitted, so that a submitter that is killed loses no job."""
    layout, snapshot = config.layout, _snapshot(config, plan)
    code = _code(config, plan) if arrays else None
    _check_received(config)
    for group in {run[:2]: plan.groups[run] for run in plan.runs}.values():
        path = layout.spec(group.job.name, group.name)
        if not group.recorded and load_fields(path) != json.loads(
            json.dumps({**group.spec._asdict(), "format": FORMAT})
        ):
            save(path, group.spec)
    try:
        for job in {array.job.name for array in arrays}:
            supervisor_zipapp().write_into(layout.scripts(job))
        for array in arrays:
            if not array.script(layout).exists():
                atomic_write(array.script(layout), array.text.encode())
            array.record(layout, snapshot=snapshot if array.job.snapshot else None, code=code)
    except BaseException:
        for array in arrays:
            array.withdraw(layout)
        raise


def job_environment(config: Config, job: Job) -> dict[str, str]:
    """The environment for `sbatch`. An SBATCH_ variable is dropped where the job sets that option."""
    own = {"SBATCH_" + name.upper() for name, _ in job.resources.sbatch}
    own |= {"SBATCH_PARTITION"} if job.resources.partition else set()
    env = slurm.environment(keep=_KEPT_SBATCH_VARIABLES)
    env |= settings(config)
    return {name: value for name, value in env.items() if name not in own and name not in _ATTEMPT_VARIABLES}


def exported_names(job: Job) -> list[str] | None:
    """What the job's `export` lets through of the submitter's variables, or None for all."""
    names = job.exported
    if names is None:
        return None
    return [*names, *job.secrets, *(name for name in os.environ if name.startswith(CARRIER))]


def export_option(job: Job) -> str:
    names = exported_names(job)
    return "ALL" if names is None else ",".join(names) or str(dict(job.resources.sbatch)["export"])


def local_environment(config: Config, job: Job) -> dict[str, str]:
    """With `export`, Slurm starts from a new login's variables. A local run imitates that."""
    env, names = job_environment(config, job), exported_names(job)
    if names is None:
        return env
    return {n: v for n, v in env.items() if n in names or _LOGIN_VARIABLES.fullmatch(n)} | settings(config)


def setting_arguments(config: Config) -> list[str]:
    """The same settings as arguments of the script, for sites whose sbatch passes on no environment."""
    pairs = (f"{name}={value}" for name, value in settings(config).items() if name != "SBATCH_ACCOUNT")
    return [word for pair in pairs for word in ("--set", pair)]


def settings(config: Config) -> dict[str, str]:
    """What a script takes from its environment: the checkout, and one person's own paths."""
    variables = [setting.variable for job in config.jobs.values() for setting in job.path_settings]
    env = {name: os.environ[name] for name in ("HPCJOBS_PYTHON", UMASK, *variables) if os.environ.get(name)}
    env.setdefault("HPCJOBS_PYTHON", sys.executable)
    env |= {variable: config.value(setting) for variable, setting in config.personal.items()}
    layout = config.layout
    return env | {
        "PROJECT_DIR": str(config.folder),
        "HPCJOBS_ROOT": str(layout.root),
        "HPCJOBS_RECORDS": str(layout.records),
    }
