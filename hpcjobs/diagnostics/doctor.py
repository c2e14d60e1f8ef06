"""Check, before anything waits in a queue, that the cluster and the jobs' environments are in order."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from .. import slurm
from ..config.jobs import Job
from ..config.project import Config
from ..config.sites import discover_site
from ..config.text import SEED, expand, spelling
from ..dispatch.checks import check_environment, check_request, check_writable
from ..dispatch.slurm_backend import SbatchRefused
from ..errors import InputError
from ..plan.groups import Group
from ..plan.resolving import resolve
from ..records.shell_names import without_comments
from .checks import CheckResult, add_probe, comment_result, probe_results, task_names, try_check
from .job import diagnostic_job, environment_only

CHECKS = ("python", "imports", "rendering", "certificates", "assets")
NODE_CHECKS = ("device", "writable output")
SECONDS_FOR_THE_PROBE = 300
LEAST_BYTES = 1 << 30
LEAST_FILES = 1000
_PROGRAM_FILE = re.compile(r"(?:\bpython[\d.]*(?: \}\})?|\bbash)(?: -u)? +(\w[\w./-]*\.(?:py|sh))(?!\S)")


def doctor(config: Config, name: str | None, on_node: bool) -> Iterator[CheckResult]:
    """With no name: the file's jobs, or else the built-in evaluation. Equal environments are tried once."""
    jobs = [config.job(each) for each in ([name] if name else config.own_jobs or ["eval-rollout"])]
    cluster = _check_cluster(config)
    yield cluster
    storage = list(_check_storage(config))
    yield from storage
    if storage[0].verdict == "FAIL":
        return
    seen: set[str] = set()
    for job in jobs:
        try:
            group = environment_only(config, job)
        except InputError as error:
            yield CheckResult("FAIL", f"{job.name}: request", str(error))
            continue
        found = [_check_sbatch(config, group)] if cluster.verdict == "PASS" else []
        may_queue = bool(found and found[0].verdict == "PASS")
        found += [*_check_programs(config, job), *_check_paths(config, job)]
        if _environment_key(group, on_node) not in seen:
            seen.add(_environment_key(group, on_node))
            found += _check_job_environment(config, group, on_node, may_queue)
        yield from (replace(finding, check=f"{job.name}: {finding.check}") for finding in found)


def _environment_key(group: Group, on_node: bool) -> str:
    job = group.job
    paths = [
        setting.text for setting in (*job.path_settings, *(job.container.binds if job.container else ()))
    ]
    gpu = job.resources.gpu if on_node else job.resources.wants_gpu
    rendering = job.container and job.container.render
    template = job.template and job.template.text()
    return repr(
        [
            job.environment_digest,
            group.env,
            paths,
            rendering,
            template,
            job.requires,
            job.ray,
            job.secrets,
            gpu,
        ]
    )


def _check_programs(config: Config, job: Job) -> Iterator[CheckResult]:
    """Look for the FILE of `python FILE`, unless the job may make it first or run it in another folder."""
    command = " ".join(spelling(word.template) for word in job.command)
    code = without_comments(f"{job.setup.text() if job.setup else ''}\n{command}")
    moves = r"\b(cd|pushd|source|eval|git|tar|unzip|cp|rsync|ssh)\s|(?m:^\s*\. )|--(pwd|cwd|chdir)\b"
    if job.template or re.search(moves, code):
        return
    for name in _PROGRAM_FILE.findall(code):
        if code.count(name) == 1 and not os.path.exists(config.folder / name):
            detail = f"{job.command[0].where}: {name} does not exist"
            yield CheckResult("FAIL", "program", detail, "Give its path from the project's folder.")


def _check_paths(config: Config, job: Job) -> Iterator[CheckResult]:
    """List the missing paths in the defaults of seed 0. None is a failure, since the job may write it."""
    try:
        group = resolve(config, job.name, {})
    except InputError:  # A parameter has no default.
        return
    written = [value.text for value in (*group.outputs, group.result) if value]
    values = [
        value
        for name, value in group.values.items()
        if value
        and (job.params[name].type == "path" or any("/" in p for p in value.text if isinstance(p, str)))
    ]
    missing: dict[str, None] = {}
    for value in (*group.inputs, *values):
        with contextlib.suppress(ValueError):  # It needs a variable that only a run has.
            path = expand(value.text, {**os.environ, SEED.name: "0"})
            is_plain = "://" not in path and "*" not in path
            if value.text not in written and is_plain and not os.path.exists(config.folder / path):
                missing[path] = None
    if missing:
        yield CheckResult("SKIP", "paths", f"not here yet, so a run cannot read them: {', '.join(missing)}")


def _check_cluster(config: Config) -> CheckResult:
    if config.site.is_local:
        return CheckResult("SKIP", "slurm", "the site is local, so jobs run on this machine")
    if not shutil.which("sbatch"):
        return CheckResult("FAIL", "slurm", "sbatch is not on PATH", "Use a login node, or --site local.")
    try:
        partitions = discover_site().partitions
    except slurm.Unreachable as error:
        return CheckResult("FAIL", "slurm", str(error), "Try again when `sinfo` answers.")
    return CheckResult("PASS", "slurm", f"site {config.site.name}, with {len(partitions)} partitions")


def _check_storage(config: Config) -> Iterator[CheckResult]:
    try:
        layout = config.layout
        check_writable(config)
        layout.make_folders()
        for folder in (layout.root, layout.records):
            # A quota shows only when something is written.
            with tempfile.TemporaryFile(dir=folder) as stream:
                stream.write(os.urandom(1 << 20))
                stream.flush()
                os.fsync(stream.fileno())
    except (InputError, OSError) as error:
        yield CheckResult("FAIL", "run folder", str(error), "Set `root` to a folder that you can write to.")
        return
    yield CheckResult("PASS", "run folder", str(layout.root))
    room = os.statvfs(layout.root)
    free = room.f_bavail * room.f_frsize
    is_full = free < LEAST_BYTES or bool(room.f_files and room.f_favail < LEAST_FILES)
    detail = f"{free / 2**30:,.1f} GiB"
    if room.f_files:
        detail += f" and {room.f_favail:,} files"
    fix = "Free some with `hpcjobs clean`, or set `root` to scratch." if is_full else ""
    yield CheckResult("FAIL" if is_full else "PASS", "free space", f"{detail}; your quota may be less", fix)


def _check_sbatch(config: Config, group: Group) -> CheckResult:
    found = try_check(
        "request", lambda: check_request(config, group.job), "Slurm accepts the account and the size"
    )
    if found.verdict == "PASS":
        with diagnostic_job(config, group) as diagnostic:
            try:
                diagnostic.add("job.sbatch", group)
                diagnostic.sbatch()
            except (SbatchRefused, InputError) as refused:
                return CheckResult("FAIL", "request", str(refused), getattr(refused, "fix", ""))
    return found


def _check_job_environment(
    config: Config, group: Group, on_node: bool, may_queue: bool
) -> Iterator[CheckResult]:
    job, is_local = group.job, config.site.is_local
    files = try_check("files", lambda: check_environment(config, job), "all that it names exist")
    yield files
    if files.verdict == "FAIL":
        return
    if on_node and not is_local and not may_queue:
        yield CheckResult("SKIP", "environment", "no job can be started")
        return
    if job.modules and not on_node and not is_local and "BASH_FUNC_module%%" not in os.environ:
        yield CheckResult("SKIP", "environment", "this shell passes on no `module` command; use --on-node")
        return
    one_node = replace(group, job=replace(job, resources=replace(job.resources, nodes=1)))
    with diagnostic_job(config, one_node) as diagnostic:
        add_probe(
            diagnostic, one_node, CHECKS + NODE_CHECKS if on_node or is_local else CHECKS, task_names(config)
        )
        run_trial = diagnostic.run_on_a_node if on_node and not is_local else diagnostic.run_here
        try:
            end = run_trial(0, SECONDS_FOR_THE_PROBE)
        except SbatchRefused as refused:
            yield CheckResult("FAIL", "request", str(refused), refused.fix)
            return
        if on_node and not is_local:
            yield comment_result(diagnostic)
        yield from probe_results(diagnostic, end)
