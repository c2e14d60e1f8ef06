"""Scripts for a site: what rendering must first learn from Slurm, and a syntax check."""

from __future__ import annotations

import contextlib
import re
import subprocess
from collections.abc import Sequence
from functools import cached_property

from .. import slurm
from ..config.project import Config
from ..errors import InputError
from ..plan.arrays import DEFAULT_MAX_ARRAY, Table, tables
from ..plan.groups import Group
from ..render.script import Renderer
from ..render.supervisor import HEADING

# No site's arrays are smaller than this, so small seeds need no question to the controller.
SURELY_ALLOWED = 10


class Scripts:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.site = config.site

    @cached_property
    def gpu_names(self) -> Sequence[str]:
        if not self.site.gpus and not self.site.is_local:
            with contextlib.suppress(slurm.Unreachable):
                return slurm.gpu_names()
        return self.site.gpus

    @cached_property
    def cluster_max_array(self) -> int:
        return max(1, slurm.max_array_size())

    def tables(self, group: Group, seeds: Sequence[int | None], ask_slurm: bool) -> list[Table]:
        limit = self.site.max_array or DEFAULT_MAX_ARRAY
        if ask_slurm and not self.site.max_array and max(seed or 0 for seed in seeds) >= SURELY_ALLOWED:
            limit = self.cluster_max_array
        return list(tables(group, seeds, limit))

    def text(self, table: Table) -> str:
        job = table.group.job
        needs_names = job.resources.gpu and job.resources.gpu.name
        script = Renderer(self.config, self.gpu_names if needs_names else ()).render(table)
        head = script[: script.rindex(HEADING)].encode(errors="surrogateescape")
        check = subprocess.run(["bash", "-n"], input=head, capture_output=True, check=False)
        if check.returncode or check.stderr:
            message = re.sub(r"^bash: line \d+: ", "", check.stderr.decode(errors="replace").split("\n")[0])
            parts = "command" + " or setup" * bool(job.setup) + " or template" * bool(job.template)
            raise InputError(
                f"{job.command[0].where}: the {parts} of {job.name} is not valid bash: {message}."
            )
        return script
