"""The `container` section of a job, and the paths that each user may replace with their own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import suggest
from .document import SCALARS, Node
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
CONTAINER_KEYS = {
    **dict.fromkeys(VARIABLES, SCALARS),
    "render": {"enum": list(RENDERING)},
    "binds": SCALARS,
}


@dataclass(frozen=True)
class Setting:
    """A path in the config, which the environment variable `variable` replaces.

    A path that a job sets for itself is `fixed`, and no variable replaces it.
    """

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
    """`native_libs` may be a list, which is joined with colons as in LD_LIBRARY_PATH."""
    items = node.items() if node.name == "native_libs" else [node]
    if not items or not all(item.text() for item in items):
        node.fail(f"{node.name} is empty. Give a path, or remove the key.")
    parts = [part for item in items for part in (":", *parse_path(item.text()))]
    return Setting(variable, tuple(parts[1:]), node.where, fixed)


def read_container(node: Node, base: Container | None, fixed: bool) -> Container | None:
    """A key that `node` leaves out keeps its value from `base`."""
    if node.value == "none":
        return None
    fields = node.fields(CONTAINER_KEYS)
    base = base or Container({}, "none", ())
    paths = dict(base.paths)
    paths |= {key: read_setting(VARIABLES[key], n, fixed) for key, n in fields.items() if key in VARIABLES}
    render = fields["render"].text() if "render" in fields else base.render
    binds = base.binds
    if "binds" in fields:
        binds = tuple(read_setting("", item, fixed=True) for item in fields["binds"].items())
    if render not in RENDERING:
        fields["render"].fail(f'unknown render "{render}". {suggest(render, RENDERING)}')
    if "image" not in paths:
        node.fail("container needs `image`, the path of a .sif file.")
    container = Container(paths, render, binds)
    if container.is_software and "render_libs" not in paths:
        node.fail(f"`render: {render}` needs `render_libs`, the folder that holds lavapipe.")
    return container
