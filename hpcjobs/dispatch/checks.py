"""What can be found wrong on the login node, before anything waits in a queue."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import shutil
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from string import Template

from ..config.jobs import Job
from ..config.project import Config
from ..config.sites import Site, fixed_memory, limit_violations, partition_violations, runs_per_node
from ..config.text import as_written, expand, to_string_template
from ..config.units import format_megabytes
from ..errors import InputError
from ..plan.groups import Group, ResolvedValue
from ..plan.runs import Plan
from ..records.formats import Failure
from ..records.layout import Layout, Run, run_label
from ..records.owner import check_root
from ..records.run_files import RunFiles, names_inside
from ..records.secrets import read_secrets
from ..rollout_names import EXTRAS, install_advice
from ..status.state import LIVE, RunState
from .command_size import check_command_sizes
from .named_code import check_named_code
from .robot_wheels import why_not_installable

log = logging.getLogger("hpcjobs")
ICD = "share/vulkan/icd.d/lvp_icd.x86_64.json"


def check_plan(config: Config, plan: Plan) -> None:
    jobs = Counter(plan.groups[run].job for run in plan.start)
    for job in {(job.name, job.requires): job for job in jobs}.values():
        check_environment(config, job)
    requests = {(job.name, job.resources): job for job in jobs}
    _check_one_kind_of_login_node(config.site, list(requests.values()))
    runs: Counter[object] = Counter()
    for job, count in jobs.items():
        runs[job.name, job.resources] += count
    for key, job in requests.items():
        check_request(config, job)
        check_login_node(config.site, job)
        _report_whole_nodes(config.site, job, runs[key])
    check_writable(config)
    starting = dict.fromkeys(plan.groups[run] for run in plan.start)
    for name, job in {group.job.name: group.job for group in starting}.items():
        if job.is_rl or job.is_rollout:
            own = (group for group in starting if group.job.name == name)
            check_named_code(own, config.folder, _uses_this_python(job))
    check_command_sizes(config.layout, {plan.groups[run]: run.seed for run in plan.start})
    for run in plan.start:
        group = plan.groups[run]
        is_inside = _writes_inside(group)
        if is_inside and not (group.awaited or group.inputs):
            continue
        files = RunFiles(config.layout, group.spec, run.seed)
        for value in (*group.awaited, *(() if is_inside else filter(None, [*group.outputs, group.result]))):
            _expand(files, value)
        for value in group.inputs:
            path = _expand(files, value)
            if not (path.exists() or files.matches(to_string_template(value.text))):
                raise InputError(
                    f"{value.where}: {path} does not exist, and {run_label(run)} needs it. Correct the path."
                )


def _writes_inside(group: Group) -> bool:
    return names_inside((*group.spec.outputs, group.spec.result)) is not None


def check_owner(layout: Layout, claim: bool = False) -> None:
    try:
        check_root(layout, claim)
    except Failure as failure:
        raise InputError(f"{failure.detail}.") from None


def check_environment(config: Config, job: Job) -> None:
    for check in (_check_container, _check_venv, _check_python_modules, _check_secrets):
        check(config, job)
    if job.server_job:
        _check_container(config, job.server_job)
        _check_venv(config, job.server_job)


def check_request(config: Config, job: Job) -> None:
    site, asked = config.site, config.allocation(job, job.pack.size)
    if reasons := limit_violations(site, asked):
        raise InputError(f"{job.where}: {job.name} could never start: {reasons[0]}")
    if not (site.is_local or site.partitions or site.max_time):
        # sbatch refuses too many cores or too much memory, but queues too much time for ever.
        limits = [each._replace(cpus=None, mem=None) for each in config.discovered_site().partitions]
        site = site._replace(partitions=tuple(limits))
        if reasons := partition_violations(site, asked):
            raise InputError(
                f"{job.where}: {job.name} could never start: {reasons[0]} "
                "If your QOS allows more, state that in a site file."
            )
    for reason in partition_violations(site, asked, default_only=True):
        log.warning("%s: %s Or name a `partition`, unless this site picks one for you.", job.name, reason)
    if (given := fixed_memory(site, asked)) and asked.mem > given:
        sizes = format_megabytes(asked.mem), site.name, format_megabytes(given)
        log.warning("%s asks for %s of memory, but %s gives such a job %s, and no more.", job.name, *sizes)


def _login_kind(job: Job) -> str:
    return "gpu" if job.resources.wants_gpu else "cpu"


def check_login_node(site: Site, job: Job) -> None:
    """A host of neither kind is left to Slurm to judge."""
    names, host, kind = dict(site.login_nodes), socket.gethostname().partition(".")[0], _login_kind(job)
    here = [each for each, pattern in names.items() if fnmatch(host, pattern)]
    if here and kind not in here:
        raise InputError(
            f"{job.where}: {job.name} has {'a' if kind == 'gpu' else 'no'} GPU, and {site.name} takes such "
            f"jobs only from {names[kind]}. This is {host}: log in there, and type the same command."
        )


def _check_one_kind_of_login_node(site: Site, jobs: Sequence[Job]) -> None:
    by_kind = {_login_kind(job): job.name for job in jobs}
    if site.login_nodes and len(by_kind) > 1:
        names = dict(site.login_nodes)
        raise InputError(
            f"{site.name} takes {by_kind['cpu']}, which has no GPU, only from {names['cpu']}, and "
            f"{by_kind['gpu']}, which has one, only from {names['gpu']}. Submit each from its own login "
            "node, when the jobs that it needs are done. Or give both a GPU."
        )


def _report_whole_nodes(site: Site, job: Job, runs: int) -> None:
    # A script that names no cores may use the whole node, or one core of it. So it is not packed unasked.
    given = tuple((name, value) for name, value in job.resources.sbatch if value)
    fitting = runs_per_node(site, replace(job.resources, sbatch=given))
    if not site.whole_nodes or job.pack.is_explicit or min(runs, fitting) < 2:
        return
    rule = f"{site.name} gives each job a whole node of {site.whole_nodes.cpus} cores"
    if job.pack.size > 1:
        log.info(
            "%s, so the %d runs of %s are packed, up to %d on a node. `pack: 1` gives each its own.",
            *(rule, runs, job.name, fitting),
        )
    else:
        log.warning(
            "%s, so the %d runs of %s take %d nodes. If each uses its node, ask for those cores. "
            "If not, give the job `cpus`, `mem` and `pack`; a script must be imported for that.",
            *(rule, runs, job.name, runs),
        )


def check_writable(config: Config) -> None:
    with contextlib.suppress(ValueError):
        writable = Path(expand(config.site.writable or ("/",))).resolve()
        for folder in (config.layout.root, config.layout.records):
            if writable.is_dir() and not folder.resolve().is_relative_to(writable):
                raise InputError(
                    f"the nodes of {config.site.name} can write only under {writable}, but the runs would "
                    f"be kept in {folder}. Move `root` and `records` there, or remove those keys."
                )


def _check_venv(config: Config, job: Job) -> None:
    if job.venv and not job.container:
        script = config.folder / config.value(job.venv) / "bin/activate"
        if not script.is_file():
            raise InputError(
                f"{config.source(job.venv).where}: venv: {script} does not exist. "
                f"Correct the path, or make it: python3 -m venv {script.parent.parent}"
            )


def _expand(files: RunFiles, value: ResolvedValue) -> Path:
    try:
        return files.resolve(to_string_template(value.text))
    except Failure as failure:
        raise InputError(f"{value.where}: {failure.detail}. Export it, or write the path out.") from None


def _check_container(config: Config, job: Job) -> None:
    if not job.container:
        return
    paths = job.container.paths
    wanted = [("image", ""), ("ca_bundle", ""), ("native_libs", "")]
    if job.container.is_software:
        wanted.append(("render_libs", ICD))
    for key, inside in wanted:
        value = config.value(paths[key]) if key in paths else ""
        for name in filter(None, value.split(":") if key == "native_libs" else [value]):
            if "://" not in name and not (config.folder / name / inside).exists():
                raise InputError(
                    f"{config.source(paths[key]).where}: container.{key}: "
                    f"{Path(name, inside)} does not exist. "
                    "Correct the path, or make it: hpcjobs container build"
                )
    for bind in job.container.binds:
        for source in (entry.split(":")[0] for entry in as_written(bind.text).split(",") if "$" not in entry):
            if not (config.folder / source).exists():
                log.warning("%s: %s does not exist here. It must on the node.", bind.where, source)
    may_be_loaded = (
        job.setup or job.template or (job.modules and (not config.site.is_local or "LMOD_CMD" in os.environ))
    )
    if not may_be_loaded and not any(map(shutil.which, ("apptainer", "singularity"))):
        raise InputError(
            f"{paths['image'].where}: {job.name} runs in a container, but apptainer is not on PATH. "
            "Add its module "
            "to `modules`, or put `container: none` in hpcjobs.local.yaml to run without."
        )


def _check_python_modules(config: Config, job: Job) -> None:
    """Looks for what `requires` names without importing it."""
    if job.container:
        setting = job.container.paths.get("python")
        venv = (config.folder / config.value(setting)).parent.parent if setting else None
        if not venv or "PYTHONPATH" in job.env or job.setup or not _is_closed_venv(venv):
            return
        missing = [name for name in job.requires if not any(venv.glob(f"lib*/python*/site-packages/{name}*"))]
        python = f"{venv}/bin/python"
    elif _uses_this_python(job):
        missing = [name for name in job.requires if importlib.util.find_spec(name.split(".")[0]) is None]
        python = "this Python"
    else:
        return
    if missing:
        fix = install_advice(missing) if set(missing) <= EXTRAS.keys() else "Install that."
        if "mani_skill" in missing and not job.container:
            fix = why_not_installable() or fix
        raise InputError(f"{job.name} needs {' and '.join(missing)}, which {python} does not have. {fix}")


def _uses_this_python(job: Job) -> bool:
    changes_it = job.container or job.modules or job.setup or job.path_settings or "PYTHONPATH" in job.env
    return not (changes_it or os.environ.get("HPCJOBS_PYTHON"))


def _is_closed_venv(venv: Path) -> bool:
    """Whether the venv sees only its own packages: none of the image's, and none through a .pth file."""
    settings = venv / "pyvenv.cfg"
    links = {path.name for path in venv.glob("lib*/python*/site-packages/*.pth")} - {
        "distutils-precedence.pth"
    }
    return (
        settings.is_file() and "site-packages = false" in settings.read_text(errors="replace") and not links
    )


def _check_secrets(config: Config, job: Job) -> None:
    file = config.folder / config.value(job.secrets_file) if job.secrets_file else None
    try:
        read_secrets(list(job.secrets), file)
    except Failure as failure:
        raise InputError(f"{job.name}: {failure.detail}.") from None
    if file and file.exists() and file.stat().st_mode & 0o044:
        log.warning("Others can read the secrets in %s. Type: chmod 600 %s", file, file)


def check_outputs_differ(
    layout: Layout, plan: Plan, others: Mapping[Run, RunState], force: bool = False
) -> None:
    """Two runs that write one file outside their folders would report each other's numbers."""
    writers: dict[Path, Run] = {}
    for run, state in others.items():
        if state.state in LIVE or (state.state == "done" and not force):
            writers |= dict.fromkeys(_outside_outputs(state.record.files), run)
    for run in plan.start:
        group = plan.groups[run]
        if _writes_inside(group):
            continue
        for path in _outside_outputs(RunFiles(layout, group.spec, run.seed)):
            other = writers.setdefault(path, run)
            if other != run:
                where = (group.result or group.outputs[0]).where
                fix, rival = "Put {{ seed }} in the path", run_label(other)
                if other.job != run.job:
                    fix = "Give each job a path of its own"
                elif other.group != run.group:
                    fix, rival = "Its parameters differ: put them in the path", f"{rival} of {other.group}"
                if other[:2] != run[:2] and other not in plan.start and others[other].state == "done":
                    fix += ", or use --force to replace the file"
                raise InputError(f"{where}: {run_label(run)} would write {path}, as {rival} does. {fix}.")


def _outside_outputs(files: RunFiles) -> Sequence[Path]:
    try:
        return list(files.outside_outputs().values())
    except Failure:  # A variable is not set here. Under its name, paths can still be told apart.
        names = [name for name in [*files.spec.outputs, files.spec.result] if name]
        return [Path(Template(name).safe_substitute(files.variables)) for name in names]
