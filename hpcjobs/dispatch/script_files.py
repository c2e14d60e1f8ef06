"""Write scripts that can be checked in, and tell whether they have drifted."""

from __future__ import annotations

import difflib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ..config.project import DEFAULT_ROOT, Config
from ..errors import InputError
from ..plan.arrays import Array, RunTable, arrays
from ..plan.runs import Plan, runs_of
from ..records.atomic import atomic_write
from ..records.layout import SUPERVISOR_FOLDER, Layout, keep_out_of_git
from ..records.processes import output_of
from ..render.script import log_folder, template_environment
from ..render.supervisor import SUPERVISOR_NAME, is_intact, supervisor_zipapp
from .checks import check_outputs_differ
from .scripts import ScriptBuilder, array_option
from .submit import SubmitRequest

log = logging.getLogger("hpcjobs")
KEEP_THE_FOLDER = "# Slurm needs this folder before a job starts.\n*\n!.gitignore\n"
SUPERVISOR_GIT_RULES = {
    ".gitignore": "# Scripts need these files, and many projects ignore *.py[codz].\n!*\n",
    ".gitattributes": "*.pyz binary\n",
}


def render_one(request: SubmitRequest) -> str:
    """The script of the job that was asked for, without what it needs."""
    groups = {group.run(seed): group for group, seeds in request.targets for seed in seeds}
    texts, _ = _render(request.config, Plan(groups, list(groups)), request.max_running)
    if len(texts) > 1:
        raise InputError(
            f"these runs need {len(texts)} scripts: their resources differ, or one array cannot hold them. "
            "Use --all -o FOLDER, or submit."
        )
    return next(iter(texts.values()))


def render_all(request: SubmitRequest) -> dict[str, str]:
    """Each stage's script, and one that submits them in order, by file name."""
    groups = runs_of(request.targets)
    texts, found = _render(request.config, Plan(groups, list(groups)), request.max_running)
    files: dict[RunTable, str] = {}
    counts: Counter[str] = Counter()
    for table in texts:
        job = table.groups[0].job.name
        counts[job] += 1
        files[table] = f"{job}.sbatch" if counts[job] == 1 else f"{job}.{counts[job]}.sbatch"
    needed = {name for array in found for name in array.parents}
    stages = [
        {
            "file": files[array.table],
            "variable": array.name.strip("${}") if array.name in needed else None,
            "after": array.dependencies,
            "array": len(array.indices) < len(array.table.rows)
            and array_option(array.table.groups[0].job, array.indices, request.max_running),
        }
        for array in found
    ]
    template = template_environment().get_template("submit_all.sh.j2")
    driver = template.render(job=request.targets[0][0].job.name, stages=stages)
    return {files[table]: text for table, text in texts.items()} | {"submit_all.sh": driver}


def render_files(request: SubmitRequest, output: Path, all_stages: bool) -> dict[Path, str]:
    """With `all_stages`, `output` is a folder."""
    if all_stages:
        return {output / name: text for name, text in render_all(request).items()}
    return {output: render_one(request)}


def _render(config: Config, plan: Plan, max_running: int | None) -> tuple[dict[RunTable, str], list[Array]]:
    if sharded := next((group for group in plan.groups.values() if group.shards), None):
        raise InputError(f"only `submit` runs {sharded.job.name} in shards. To render it, set shards=1.")
    root = config.folder / DEFAULT_ROOT  # Any will do, and the real one may need a variable.
    check_outputs_differ(Layout(config.folder, root, root), plan, {})
    scripts, names = ScriptBuilder(config), (f"${{id{number}}}" for number in itertools.count())
    found = arrays(plan, {}, scripts.rules(names.__next__, ask_slurm=False, is_capped=bool(max_running)))
    for name in sorted({gpu.name for g in plan.groups.values() if (gpu := g.job.resources.gpu) and gpu.name}):
        if not config.site.gpus and (config.site.is_local or not config.discovered_site().gpus):
            log.warning(
                'The GPU "%s" is left as typed. For its full name, choose a cluster with --site.', name
            )
    return {table: scripts.text(table, max_running) for table in dict.fromkeys(a.table for a in found)}, found


def write_scripts(config: Config, scripts: Mapping[Path, str]) -> None:
    for path in scripts:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, or add --all.")
        if path.is_file() and path.stat().st_size and b"endered by hpcjobs" not in path.read_bytes()[:4096]:
            raise InputError(
                f"{path} was not rendered by hpcjobs, so it is kept. Choose another name, or remove it."
            )
    for path, text in scripts.items():
        atomic_write(path.resolve(), text.encode())
        path.chmod(path.stat().st_mode | (path.stat().st_mode & 0o444) >> 2)
    write_supervisor(config)
    if not log_folder(config).startswith("/"):
        logs = config.folder / log_folder(config)
        keep_out_of_git(logs)
        rules = logs / ".gitignore"
        if not rules.exists() or rules.read_text() == "*\n":
            rules.write_text(KEEP_THE_FOLDER)
        _warn_if_ignored(config, rules, "the log folder")


def write_supervisor(config: Config) -> None:
    """Put the supervisor where rendered scripts look for it, in a way that git keeps."""
    folder, zipapp = config.folder / SUPERVISOR_FOLDER, supervisor_zipapp()
    is_new = zipapp.write_into(folder)
    for name, rules in SUPERVISOR_GIT_RULES.items():
        if not (folder / name).exists():
            (folder / name).write_text(rules)
    if is_new:
        log.info("Wrote %s. Commit that folder with the script.", os.path.relpath(folder / zipapp.name))
    _warn_if_ignored(config, folder / zipapp.name, "the supervisor")


def try_write_supervisor(config: Config) -> None:
    """For a script that is only printed. It may be read in a project where the user cannot write."""
    try:
        write_supervisor(config)
    except OSError as error:
        log.warning(
            "The script needs a supervisor in %s/, which cannot be written: %s.",
            SUPERVISOR_FOLDER,
            error.strerror,
        )


def _warn_if_ignored(config: Config, path: Path, what: str) -> None:
    if output_of(["git", "check-ignore", str(path)], config.folder):
        log.warning("git ignores %s, which sbatch needs. Keep it: git add -f %s", what, os.path.relpath(path))


def drift(config: Config, path: Path, text: str) -> str:
    """How a checked-in script differs from `text`. It may name another supervisor, if that file is there."""
    if not path.is_file():
        return f"{path} does not exist.\n"
    stored, current = path.read_bytes().decode(errors="replace"), supervisor_zipapp().name
    for name in SUPERVISOR_NAME.findall(stored)[-1:]:
        supervisor = config.folder / SUPERVISOR_FOLDER / name
        if not is_intact(supervisor):
            return f"{os.path.relpath(supervisor)} is missing or damaged, and {path} needs it.\n"
        if name != current:
            log.info("%s names the supervisor of another release of hpcjobs.", path)
            text = text.replace(current, name)
    return "".join(
        difflib.unified_diff(stored.splitlines(True), text.splitlines(True), str(path), "rendered now")
    )
