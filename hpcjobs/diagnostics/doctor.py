"""Check, before anything waits in a queue, that the cluster and the jobs' surroundings are in order."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from .. import slurm
from ..config.project import Config
from ..config.site_discovery import discover_site
from ..dispatch.checks import check_environment, check_request, check_writable
from ..dispatch.slurm_backend import SbatchRefused
from ..errors import InputError
from ..plan.groups import Group
from .findings import Finding, add_probe, attempt, probe_findings, task_names
from .job import surroundings_of, visiting

CHECKS = ("python", "imports", "rendering", "certificates", "assets")
ON_A_NODE = ("device", "writable output")
SECONDS_FOR_THE_PROBE = 300
LEAST_BYTES = 1 << 30
LEAST_FILES = 1000


def examine(config: Config, name: str | None, on_node: bool) -> Iterator[Finding]:
    """With no name: the file's jobs, or else the built-in evaluation. Like surroundings are tried once."""
    jobs = [config.job(each) for each in ([name] if name else config.own_jobs or ["eval-rollout"])]
    yield (cluster := _cluster(config))
    yield from (storage := list(_storage(config)))
    if storage[0].verdict == "FAIL":
        return
    seen: set[str] = set()
    for job in jobs:
        try:
            group = surroundings_of(config, job)
        except InputError as error:
            yield Finding("FAIL", f"{job.name}: request", str(error))
            continue
        found = [_request(config, group)] if cluster.verdict == "PASS" else []
        may_queue = bool(found and found[0].verdict == "PASS")
        if _kind(group, on_node) not in seen:
            seen.add(_kind(group, on_node))
            found += _surroundings(config, group, on_node, may_queue)
        yield from (replace(finding, check=f"{job.name}: {finding.check}") for finding in found)


def _kind(group: Group, on_node: bool) -> str:
    job = group.job
    paths = [setting.text for setting in (*job.settings, *(job.container.binds if job.container else ()))]
    gpu = job.resources.gpu if on_node else job.resources.wants_gpu
    rendering = job.container and job.container.render
    template = job.template and job.template.text()
    return repr([job.setting, group.env, paths, rendering, template, job.requires, job.ray, job.secrets, gpu])


def _cluster(config: Config) -> Finding:
    if config.site.is_local:
        return Finding("SKIP", "slurm", "the site is local, so jobs run on this machine")
    if not shutil.which("sbatch"):
        return Finding("FAIL", "slurm", "sbatch is not on PATH", "Use a login node, or --site local.")
    try:
        partitions = discover_site().partitions
    except slurm.Unreachable as error:
        return Finding("FAIL", "slurm", str(error), "Try again when `sinfo` answers.")
    return Finding("PASS", "slurm", f"site {config.site.name}, with {len(partitions)} partitions")


def _storage(config: Config) -> Iterator[Finding]:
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
        yield Finding("FAIL", "run folder", str(error), "Set `root` to a folder that you can write to.")
        return
    yield Finding("PASS", "run folder", str(layout.root))
    room = os.statvfs(layout.root)
    free = room.f_bavail * room.f_frsize
    is_full = free < LEAST_BYTES or bool(room.f_files and room.f_favail < LEAST_FILES)
    detail = f"{free / 2**30:,.1f} GiB" + f" and {room.f_favail:,} files" * bool(room.f_files)
    fix = "Free some with `hpcjobs clean`, or set `root` to scratch." * is_full
    yield Finding("FAIL" if is_full else "PASS", "free space", f"{detail}; your quota may be less", fix)


def _request(config: Config, group: Group) -> Finding:
    found = attempt(
        "request", lambda: check_request(config, group.job), "Slurm accepts the account and the size"
    )
    if found.verdict == "PASS":
        with visiting(config, group) as visit:
            try:
                visit.add("job.sbatch", group)
                visit.sbatch()
            except (SbatchRefused, InputError) as refused:
                return Finding("FAIL", "request", str(refused), getattr(refused, "fix", ""))
    return found


def _surroundings(config: Config, group: Group, on_node: bool, may_queue: bool) -> Iterator[Finding]:
    job, is_local = group.job, config.site.is_local
    yield (files := attempt("files", lambda: check_environment(config, job), "all that it names exist"))
    if files.verdict == "FAIL":
        return
    if on_node and not is_local and not may_queue:
        yield Finding("SKIP", "environment", "no job can be started")
        return
    if job.modules and not on_node and not is_local and "BASH_FUNC_module%%" not in os.environ:
        yield Finding("SKIP", "environment", "this shell passes on no `module` command; use --on-node")
        return
    one_node = replace(group, job=replace(job, resources=replace(job.resources, nodes=1)))
    with visiting(config, one_node) as visit:
        add_probe(visit, one_node, CHECKS + ON_A_NODE * (on_node or is_local), task_names(config))
        try:
            end = (visit.try_on_a_node if on_node and not is_local else visit.try_here)(
                0, SECONDS_FOR_THE_PROBE
            )
        except SbatchRefused as refused:
            yield Finding("FAIL", "request", str(refused), refused.fix)
            return
        yield from probe_findings(visit, end)
