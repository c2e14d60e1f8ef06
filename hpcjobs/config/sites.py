"""What differs from one cluster to the next."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, suggest
from .document import Node, read_document
from .resources import Gpu
from .text import expand, parse_path
from .units import parse_count, parse_word


@dataclass(frozen=True)
class Site:
    name: str
    gpus: tuple[str, ...] = ()
    max_array: int | None = None
    purge_days: int | None = None

    @property
    def is_local(self) -> bool:
        return self.name == "local"


def read_site(name: str, node: Node) -> Site:
    fields = node.settings(("gpus", "max_array", "purge_days"))
    gpus = tuple(item.parse(parse_word) for item in fields.pop("gpus").items()) if "gpus" in fields else ()
    return Site(name, gpus, **{key: n.parse(lambda text: parse_count(text, 1)) for key, n in fields.items()})


def find_site(choice: Node, folder: Path) -> Site:
    name = choice.text()
    if name == "auto" and not shutil.which("sbatch"):
        name = "local"
    if name in ("local", "slurm"):
        return Site(name)
    if name.endswith((".yaml", ".yml")):
        path = folder / choice.parse(lambda text: expand(parse_path(text)))
        return read_site(path.name, read_document(path, name))
    known = read_document(Path(__file__).with_name("sites.yaml"), "sites.yaml").mapping()
    if name == "auto":
        name = os.environ.get("CC_CLUSTER", "")
        return read_site(name, known[name]) if name in known else Site("slurm")
    if name not in known:
        choice.fail(f'unknown site "{name}". {suggest(name, ["auto", "local", "slurm", *known])}')
    return read_site(name, known[name])


def full_gpu_name(gpu: Gpu, names: Sequence[str], site: str) -> str:
    """As `--gpus` takes it. With no names to choose from, the user's own stands."""
    if gpu.name is None:
        return str(gpu.count)
    wanted = gpu.name.lower()
    matches = [n for n in names if n.lower() == wanted] or [
        n for n in names if n.lower().endswith("_" + wanted)
    ]
    if len(matches) > 1:
        raise InputError(
            f'{gpu.where}: the GPU "{gpu.name}" could be {" or ".join(matches)}. Write one in full.'
        )
    if names and not matches:
        raise InputError(f'{gpu.where}: the site {site} has no GPU "{gpu.name}". It has: {", ".join(names)}.')
    return f"{matches[0] if matches else gpu.name}:{gpu.count}"
