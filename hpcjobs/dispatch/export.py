"""Write scripts that can be checked in, and tell whether they have drifted."""

from __future__ import annotations

import difflib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..config.project import DEFAULT_ROOT, Config
from ..errors import InputError
from ..node.layout import Layout, keep_out_of_git
from ..node.records import publish
from ..node.sources import output_of
from ..plan.arrays import Plan
from ..plan.groups import Group, stages
from ..render.script import log_folder, template_environment
from ..render.supervisor import HEADING
from .checks import check_outputs_differ
from .scripts import Scripts

log = logging.getLogger("hpcjobs")
KEEP_THE_FOLDER = "# Slurm needs this folder before a job starts.\n*\n!.gitignore\n"


def render_one(config: Config, group: Group, seeds: Sequence[int | None]) -> str:
    scripts = Scripts(config)
    tables = scripts.tables(group, seeds if group.job.seeded else [None], ask_slurm=False)
    if len(tables) > 1:
        raise InputError(
            f"one script holds at most {len(tables[0].seeds)} seeds. Render fewer, or use submit."
        )
    groups = {group.run(seed): group for seed in seeds}
    root = config.folder / DEFAULT_ROOT  # Any will do, and the real one may need a variable.
    check_outputs_differ(Layout(config.folder, root, root), Plan(groups, list(groups)), {})
    gpu = group.job.resources.gpu
    if gpu and gpu.name and not scripts.gpu_names:
        log.warning(
            'The GPU "%s" is left as typed. For its full name, choose a cluster with --site.', gpu.name
        )
    return scripts.text(tables[0])


def render_all(config: Config, target: Group, seeds: Sequence[int | None]) -> dict[str, str]:
    """Each stage's script, and one that submits them in order, by file name."""
    groups = stages(target)
    place = {group.job.name: position for position, group in enumerate(groups)}
    rows = [
        {
            "file": f"{group.job.name}.sbatch",
            "after": [
                f"{'aftercorr' if up.job.seeded else 'afterok'}:$id{place[up.job.name]}"
                for up in group.upstream
            ],
            "is_needed": group is not target,
        }
        for group in groups
    ]
    driver = template_environment().get_template("submit_all.sh.j2").render(job=target.job.name, stages=rows)
    return {f"{group.job.name}.sbatch": render_one(config, group, seeds) for group in groups} | {
        "submit_all.sh": driver
    }


def write_scripts(config: Config, scripts: Mapping[Path, str]) -> None:
    for path in scripts:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, or add --all.")
        if path.is_file() and path.stat().st_size and b"endered by hpcjobs" not in path.read_bytes()[:4096]:
            raise InputError(
                f"{path} was not rendered by hpcjobs, so it is kept. Choose another name, or remove it."
            )
    for path, text in scripts.items():
        publish(path.resolve(), text.encode())
        path.chmod(path.stat().st_mode | 0o111)
    logs = config.folder / log_folder(config)
    keep_out_of_git(logs)
    rules = logs / ".gitignore"
    if not rules.exists() or rules.read_text() == "*\n":
        rules.write_text(KEEP_THE_FOLDER)
    if output_of(["git", "check-ignore", str(rules)], config.folder):
        log.warning(
            "git ignores the log folder, which sbatch needs. Keep it: git add -f %s", os.path.relpath(rules)
        )


def drift(path: Path, text: str) -> str:
    """How a checked-in script differs from `text`; empty if only its supervisor does."""
    if not path.is_file():
        return f"{path} does not exist.\n"
    stored = path.read_bytes().decode(errors="replace")
    (old, _, old_tail), (new, _, new_tail) = stored.partition(HEADING), text.partition(HEADING)
    old_version, new_version = old_tail.partition(".")[0], new_tail.partition(".")[0]
    if old_version != new_version and old_version.isdecimal():
        log.info("%s has supervisor version %s, and this release has %s.", path, old_version, new_version)
        stored, text = old, new
    return "".join(
        difflib.unified_diff(stored.splitlines(True), text.splitlines(True), str(path), "rendered now")
    )
