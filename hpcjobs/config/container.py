"""The Apptainer image that a job runs in, and what is brought into it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import suggest
from .document import Node
from .text import Text, parse_path

# The paths that differ from person to person, and the variables that replace them in any script.
VARIABLES = {
    "image": "HPCJOBS_IMAGE",
    "python": "HPCJOBS_CONTAINER_PYTHON",
    "render_libs": "HPCJOBS_RENDER_LIBS",
    "native_libs": "HPCJOBS_NATIVE_LIBS",
    "ca_bundle": "HPCJOBS_CA_BUNDLE",
}
RENDERING = ("software", "software-unlit", "gpu", "none")


@dataclass(frozen=True)
class Setting:
    """A path in the config. `variable` replaces it, unless one job has `fixed` it for itself."""

    variable: str
    text: Text
    where: str
    fixed: bool = False


@dataclass(frozen=True)
class Container:
    paths: Mapping[str, Setting]
    render: str
    binds: tuple[Setting, ...]

    @property
    def is_software(self) -> bool:
        return self.render in ("software", "software-unlit")


def read_setting(variable: str, node: Node, fixed: bool = False) -> Setting:
    """A list becomes one value, joined as in LD_LIBRARY_PATH."""
    items = node.items() if node.name == "native_libs" else [node]
    if not items or not all(item.text() for item in items):
        node.fail(f"{node.name} is empty. Give a path, or remove the key.")
    parts = [part for item in items for part in (":", *parse_path(item.text()))]
    return Setting(variable, tuple(parts[1:]), node.where, fixed)


def read_container(node: Node | None, base: Container | None = None, fixed: bool = False) -> Container | None:
    if node is None:
        return base
    if node.value == "none":
        return None
    fields = node.settings([*VARIABLES, "render", "binds"])
    paths = dict(base.paths) if base else {}
    paths |= {key: read_setting(VARIABLES[key], n, fixed) for key, n in fields.items() if key in VARIABLES}
    render = fields["render"].text() if "render" in fields else base.render if base else "none"
    binds = (
        tuple(read_setting("", item, True) for item in fields["binds"].items()) if "binds" in fields else None
    )
    if render not in RENDERING:
        fields["render"].fail(f'unknown render "{render}". {suggest(render, RENDERING)}')
    if "image" not in paths:
        node.fail("container needs `image`, the path of a .sif file.")
    container = Container(paths, render, (base.binds if base else ()) if binds is None else binds)
    if container.is_software and "render_libs" not in paths:
        node.fail(f"`render: {render}` needs `render_libs`, the folder that holds lavapipe.")
    return container
