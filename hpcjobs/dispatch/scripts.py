"""Render scripts for this site: ask Slurm what pure rendering cannot know, and check the syntax."""

from __future__ import annotations

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Iterable
from functools import cache, cached_property

from .. import slurm
from ..config.jobs import Job
from ..config.project import Config
from ..errors import InputError
from ..plan.arrays import DEFAULT_MAX_ARRAY, ArrayRules, RunTable
from ..plan.groups import Group
from ..render.merging import script_kind
from ..render.script import Renderer

# Every site allows arrays of this size, so for small seeds the controller is not asked.
SURELY_ALLOWED = 10
MOST_SCRIPT_BYTES = 4 << 20


def array_tasks(job: Job, rows: Iterable[int], max_running: int | None) -> tuple[set[int], int | None]:
    """The array's indices for these rows, and its cap, which counts tasks and not runs."""
    if max_running and max_running < job.pack.at_once:
        raise InputError(
            f"{job.where}: {job.name} is packed {job.pack.at_once} at once, but only {max_running} may run. "
            f"Give it `pack: {{size: {job.pack.size}, at_once: {max_running}}}`, or let more run."
        )
    return {row // job.pack.size for row in rows}, max_running and max_running // job.pack.at_once


def array_option(job: Job, rows: Iterable[int], max_running: int | None) -> str:
    return slurm.array_spec(*array_tasks(job, rows, max_running))


def _check_syntax(script: bytes) -> subprocess.CompletedProcess[bytes]:
    """bash reads a pipe one byte at a time, so that is only for when no file can be written."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
        file.write(script)
        file.seek(0)
        return subprocess.run(["bash", "-n"], stdin=file, capture_output=True, check=False)
    return subprocess.run(["bash", "-n"], input=script, capture_output=True, check=False)


class ScriptBuilder:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.renderer = Renderer(config)
        self.site = config.site
        self.reads_params = cache(self._reads_params)

    @cached_property
    def cluster_max_array(self) -> int:
        return max(1, slurm.max_array_size())

    def rules(self, new_name: Callable[[], str], ask_slurm: bool, is_capped: bool) -> ArrayRules:
        def size(largest: int) -> int:
            if ask_slurm and not self.site.max_array and largest >= SURELY_ALLOWED:
                return self.cluster_max_array
            return self.site.max_array or DEFAULT_MAX_ARRAY

        return ArrayRules(cache(self.kind), size, new_name, is_capped)

    def kind(self, group: Group) -> Hashable:
        """A project's template may use a parameter where no variable can stand, as in a directive."""
        template = group.job.template
        return script_kind(group), group.name if template and self.reads_params(template.text()) else None

    def _reads_params(self, template: str) -> bool:
        with contextlib.suppress(OSError):
            text = (self.config.folder / template).read_text(errors="replace")
            return bool(re.search(r"\b(params|env|include|import)\b|extends\s+.(?!job\.sbatch)", text))
        return False

    def text(self, table: RunTable, max_running: int | None = None) -> str:
        job = table.groups[0].job
        script = self.renderer.render(table, array_option(job, table.rows, max_running))
        data = script.encode(errors="surrogateescape")
        if len(data) > MOST_SCRIPT_BYTES:
            raise InputError(
                f"the script of {job.name} is larger than Slurm takes. Lower the site's `max_array`."
            )
        check = _check_syntax(data)
        if check.returncode or check.stderr:
            message = re.sub(r"^bash: line \d+: ", "", check.stderr.decode(errors="replace").split("\n")[0])
            keys = {"command": job.command, "setup": job.setup, "template": job.template}
            parts = " or ".join(key for key, value in keys.items() if value)
            raise InputError(
                f"{job.command[0].where}: the {parts} of {job.name} is not valid bash: {message}."
            )
        return script
