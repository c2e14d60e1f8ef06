"""The `gate`, `wait_for`, `hydra`, `signal`, `container` and `server` sections of a job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..errors import suggest
from .document import SCALAR, SCALARS, YamlNode, any_of, with_keys, with_values
from .params import Expression, Value, read_expression, read_value
from .text import Text, parse_path
from .units import parse_seconds

DEFAULT_WAIT_SECONDS = 86400
GATE_KEYS = {
    **dict.fromkeys(("job", "metric", "at_least", "at_most", "tolerance"), SCALAR),
    "then": with_values(SCALAR),
    "else": with_values(SCALAR),
    "if_failed": SCALAR,
}
WAIT_KEYS = {"path": SCALARS, "timeout": SCALAR}


class GateConfig(NamedTuple):
    """The `gate` section: the score of `job` decides whether a run starts, or which values it gets."""

    job: YamlNode
    metric: str | None
    threshold: Value
    tolerance: Value
    at_least: bool
    then: Mapping[str, Value]
    otherwise: Mapping[str, Value] | None
    if_failed: YamlNode | None

    @property
    def values(self) -> list[Value]:
        return [self.threshold, self.tolerance, *self.then.values(), *(self.otherwise or {}).values()]


class WaitFor(NamedTuple):
    """The `wait_for` section: files that something outside hpcjobs writes."""

    paths: tuple[Value, ...]
    seconds: int


def read_gate(node: YamlNode) -> GateConfig:
    fields = node.fields(GATE_KEYS)
    if "job" not in fields:
        node.fail("a gate needs `job`, the job whose result it reads.")
    if ("at_least" in fields) == ("at_most" in fields):
        node.fail("a gate needs one of `at_least` and `at_most`.")
    then = _read_branch(fields["then"]) if "then" in fields else {}
    otherwise = _read_branch(fields["else"]) if "else" in fields else None
    if otherwise is not None and then.keys() != otherwise.keys():
        unmatched = min(then.keys() ^ otherwise.keys())
        fields["else"].fail(f'"{unmatched}" must be in both `then` and `else`.')
    if "if_failed" in fields and otherwise is None:
        fields["if_failed"].fail(
            "`if_failed` needs `then` and `else`, so that there is something to fall back to."
        )
    return GateConfig(
        job=fields["job"],
        metric=fields["metric"].text() if "metric" in fields else None,
        threshold=read_value(fields.get("at_least") or fields["at_most"]),
        tolerance=read_value(fields.get("tolerance") or YamlNode("0", node.where)),
        at_least="at_least" in fields,
        then=then,
        otherwise=otherwise,
        if_failed=fields.get("if_failed"),
    )


def _read_branch(node: YamlNode) -> dict[str, Value]:
    for name, value in node.mapping().items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in ("score", "out", "outs"):
            value.fail(
                f'"{name}" cannot name a value of a gate. Use letters, digits and _, but not score or out.'
            )
    return {name: read_value(value, is_path=True, strict=True) for name, value in node.mapping().items()}


def read_wait_for(node: YamlNode) -> WaitFor:
    fields = node.fields(WAIT_KEYS) if isinstance(node.value, dict) else {"path": node}
    if "path" not in fields or not fields["path"].items():
        node.fail("wait_for needs `path`, the file to wait for.")
    paths = tuple(read_value(item, is_path=True, strict=True) for item in fields["path"].items())
    return WaitFor(
        paths, fields["timeout"].parse(parse_seconds) if "timeout" in fields else DEFAULT_WAIT_SECONDS
    )


class HydraOverride(NamedTuple):
    """One entry of the `hydra` section, which applies if all its `conditions` hold.

    `items` pairs each value with whether it was quoted in YAML. A quoted value stays text for Hydra.
    """

    key: str
    items: tuple[tuple[Value, bool], ...]
    is_list: bool
    conditions: tuple[Expression, ...]


def read_hydra(
    node: YamlNode, prefix: str = "", conditions: tuple[Expression, ...] = ()
) -> Iterator[HydraOverride]:
    """Nested keys are joined with dots. The entries under a key `if CONDITION` get that condition."""
    for key, child in node.mapping().items():
        if key.startswith("if "):
            condition = read_expression(child._replace(value=key[3:]))
            yield from read_hydra(child, prefix, (*conditions, condition))
            continue
        match = re.fullmatch(r"(\+{0,2})([A-Za-z_][\w./@-]*)", key, re.ASCII)
        if not match:
            child.fail(f'"{key}" is no override. Write one like actor.optim.lr, +new.key or `if CONDITION`.')
        pluses, last = match.groups()
        name = pluses + prefix.lstrip("+") + last if pluses else prefix + last
        if isinstance(child.value, dict):
            yield from read_hydra(child, f"{name}.", conditions)
            continue
        items = [child._replace(value="null")] if child.value is None else child.items()
        values = tuple((read_value(item, strict=True), item.quoted) for item in items)
        yield HydraOverride(name, values, isinstance(child.value, list), conditions)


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


class PathSetting(NamedTuple):
    """A path in the config, which the environment variable `variable` replaces.

    A path that a job sets for itself is `fixed`, and no variable replaces it.
    """

    variable: str
    text: Text
    where: str
    fixed: bool = False


class Container(NamedTuple):
    paths: Mapping[str, PathSetting]
    render: str
    binds: tuple[PathSetting, ...]

    @property
    def is_software(self) -> bool:
        return self.render in ("software", "software-unlit")


def read_path_setting(variable: str, node: YamlNode, fixed: bool = False) -> PathSetting:
    """`native_libs` may be a list, which is joined with colons as in LD_LIBRARY_PATH."""
    items = node.items() if node.name == "native_libs" else [node]
    if not items or not all(item.text() for item in items):
        node.fail(f"{node.name} is empty. Give a path, or remove the key.")
    parts = [part for item in items for part in (":", *parse_path(item.text()))]
    return PathSetting(variable, tuple(parts[1:]), node.where, fixed)


def read_container(node: YamlNode, base: Container | None, fixed: bool) -> Container | None:
    """A key that `node` leaves out keeps its value from `base`."""
    if node.value == "none":
        return None
    fields = node.fields(CONTAINER_KEYS)
    base = base or Container({}, "none", ())
    paths = dict(base.paths)
    paths |= {
        key: read_path_setting(VARIABLES[key], n, fixed) for key, n in fields.items() if key in VARIABLES
    }
    render = fields["render"].text() if "render" in fields else base.render
    binds = base.binds
    if "binds" in fields:
        binds = tuple(read_path_setting("", item, fixed=True) for item in fields["binds"].items())
    if render not in RENDERING:
        fields["render"].fail(f'unknown render "{render}". {suggest(render, RENDERING)}')
    if "image" not in paths:
        node.fail("container needs `image`, the path of a .sif file.")
    container = Container(paths, render, binds)
    if container.is_software and "render_libs" not in paths:
        node.fail(f"`render: {render}` needs `render_libs`, the folder that holds lavapipe.")
    return container


class WarningSignal(NamedTuple):
    """`seconds` is how long before the time limit it comes."""

    name: str
    seconds: int | None


def read_signal(node: YamlNode) -> WarningSignal:
    import signal

    match = re.fullmatch(r"(?:SIG)?([A-Z][A-Z0-9]*)(?:@([0-9]{1,5}))?", node.text().upper())
    if not match or f"SIG{match[1]}" not in signal.Signals.__members__ or int(match[2] or 0) > 65535:
        node.fail("give a signal's name, and after @ its seconds before the time limit, like USR2@90.")
    if match[1] in ("KILL", "STOP"):
        node.fail(f"no program can catch {match[1]}, so it would be no warning. Use USR1, USR2 or TERM.")
    return WarningSignal(f"SIG{match[1]}", int(match[2]) if match[2] else None)


DEFAULT_SERVER_SECONDS = 900
# These mean for the server what they mean for a job.
SERVER_JOB_KEYS = {
    "command": SCALARS,
    "env": with_values(SCALAR),
    "modules": SCALARS,
    **dict.fromkeys(("setup", "venv", "conda"), SCALAR),
    "container": any_of({"const": "none"}, with_keys(CONTAINER_KEYS)),
}
SERVER_KEYS = {**SERVER_JOB_KEYS, "timeout": SCALAR, "health": SCALAR}


class ServerConfig(NamedTuple):
    """It may take `timeout` seconds to listen and, with `health`, to answer that path of HTTP with 200."""

    fields: Mapping[str, YamlNode]
    timeout: int
    health: str | None


def read_server(node: YamlNode) -> ServerConfig:
    fields = node.fields(SERVER_KEYS) if isinstance(node.value, dict) else {"command": node}
    if "command" not in fields:
        node.fail("server needs `command`, which must listen on {{ port }}.")
    health = fields["health"].text() if "health" in fields else None
    if health is not None and not re.fullmatch(r"/[!-~]*", health):
        fields["health"].fail("health is a path on the server, like /healthz.")
    timeout = fields["timeout"].parse(parse_seconds) if "timeout" in fields else DEFAULT_SERVER_SECONDS
    return ServerConfig(fields, timeout, health)
