"""What a job requests from Slurm: its `resources` and `pack` sections, and further options of sbatch."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .document import SCALAR, YamlNode, any_of, described, with_keys, with_values
from .units import format_megabytes, parse_count, parse_megabytes, parse_positive, parse_seconds, parse_word


@dataclass(frozen=True)
class Gpu:
    """A request for GPUs. `vram` is the minimum memory of each, in megabytes."""

    name: str | None
    count: int
    where: str = field(default="", compare=False)
    vram: int | None = None


@dataclass(frozen=True)
class Resources:
    """What one run requests. Cores, memory (in megabytes) and GPUs are per node, and `time` is in seconds.

    `sbatch` holds further options by their long names. `overrides` holds what the command line or a sweep
    changed, for `retry`. `from_gpu_share` names the keys that the user did not set, which
    default to the GPU's share of the node.
    """

    gpu: Gpu | None = None
    cpus: int = 1
    mem: int = 4096
    max_mem: int | None = None
    time: int = 3600
    partition: str | None = None
    nodes: int = 1
    sbatch: tuple[tuple[str, str | bool], ...] = ()
    overrides: tuple[tuple[str, str], ...] = ()
    from_gpu_share: frozenset[str] = field(default=frozenset({"cpus", "mem"}), compare=False)
    warning_seconds: int | None = None

    @property
    def counts(self) -> dict[str, int]:
        """The numbers that a job's `rules` may read, by name."""
        return {"resources.nodes": self.nodes, "resources.cpus": self.cpus, "resources.gpus": self.gpus}

    @property
    def max_restart_mem(self) -> int:
        """The most memory that a restart may request after running out of it. 0 allows no increase."""
        return 4 * self.mem if self.max_mem is None else self.max_mem

    @property
    def grace(self) -> int:
        """Seconds between the warning and the time limit: by default a quarter of it, from 15 to 120."""
        return max(15, self.warning_seconds or min(120, self.time // 4))

    def controls(self, option: str) -> bool:
        """Whether this option of sbatch comes from our fields, and no entry of `sbatch` replaces it."""
        return not any(option in conflicting_options(name, value) for name, value in self.sbatch)

    @property
    def gpus(self) -> int:
        """The number of GPUs per node, whether `gpu` or an entry of `sbatch` requests them."""
        for name, value in self.sbatch:
            if value and "gpus" in conflicting_options(name, value):
                count = _count_gpus(name, str(value))
                return math.ceil(count / self.nodes) if name == "gpus" else count  # --gpus is per job.
        return self.gpu.count if self.gpu and self.controls("gpus") else 0

    @property
    def wants_gpu(self) -> bool:
        return self.gpus > 0


def _count_gpus(name: str, value: str) -> int:
    """The number of GPUs in an option such as `gres=gpu:h100:2,tmp:1` or `gpus=h100`."""
    items = [item for item in value.split(",") if name != "gres" or re.match(r"gpu\b", item)]
    counts = [item.rpartition(":")[2] for item in items]
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


PACK_KEYS = {"size": SCALAR, "at_once": SCALAR}


class Pack(NamedTuple):
    """`size` runs share one allocation, and `at_once` of them run at the same time."""

    size: int = 1
    at_once: int = 1
    is_explicit: bool = False

    def limited_to(self, runs: int) -> Pack:
        """The pack for an array that has only this many runs."""
        return Pack(min(self.size, runs), min(self.at_once, runs))

    def allocation(self, each: Resources, max_time: int | None) -> Resources:
        """What the whole pack requests, given what `each` run does. The runs share the GPU.

        Runs that do not fit into the site's `max_time` continue after a requeue.
        """
        time = each.time * math.ceil(self.size / self.at_once)
        if max_time:
            time = min(time, max(each.time, max_time))
        return replace(each, cpus=each.cpus * self.at_once, mem=each.mem * self.at_once, time=time)


def read_pack(node: YamlNode) -> Pack:
    fields = node.fields(PACK_KEYS) if isinstance(node.value, dict) else {"size": node}
    pack = Pack(**{key: value.parse(parse_positive) for key, value in fields.items()}, is_explicit=True)
    if pack.at_once > pack.size:
        node.fail(f"at_once is {pack.at_once}, but the pack's size is {pack.size}. Raise `size`.")
    return pack


def parse_gpu(text: str) -> Gpu | None:
    if text.lower() in ("none", "0", "false"):
        return None
    if text.isdecimal():
        return Gpu(None, parse_count(text, 1))
    if match := re.fullmatch(r"vram=(.*)", text):
        return Gpu(None, 1, vram=parse_megabytes(match[1]))
    match = re.fullmatch(r"([\w.+-]+)(?::([1-9][0-9]{0,3}))?", text, re.ASCII)
    if not match:
        raise ValueError(
            f'"{text}" is not a GPU. Write a slice, a model or a number: 1g.10gb, h100, h100:2 or 1.'
        )
    return Gpu(match[1], int(match[2] or 1))


_GPU_KEYS = {"vram": SCALAR, "count": SCALAR}


def _read_gpu(node: YamlNode) -> Gpu | None:
    if not isinstance(node.value, dict):
        gpu = node.parse(parse_gpu)
        return gpu and replace(gpu, where=node.where)
    fields = node.fields(_GPU_KEYS)
    if "vram" not in fields:
        node.fail("gpu needs `vram`, like {vram: 16G}, or a name.")
    count = fields["count"].parse(parse_positive) if "count" in fields else 1
    return Gpu(None, count, node.where, fields["vram"].parse(parse_megabytes))


_PARSERS: dict[str, Callable[[str], Any]] = {
    "cpus": parse_positive,
    "nodes": parse_positive,
    "mem": parse_megabytes,
    "max_mem": parse_megabytes,
    "time": parse_seconds,
    "partition": parse_word,
}
# sbatch's names for our keys, and our keys for sbatch's names.
_SBATCH_NAMES = {"gpu": "gpus", "cpus": "cpus-per-task"}
_ALIASES = {"cpus-per-task": "cpus", "gpus": "gpu", "gpus-per-node": "gpu", "max-mem": "max_mem"}
# These options of sbatch may stand directly in `resources`. Others go under `sbatch`, so typos are caught.
_COMMON_OPTIONS = (
    *("account", "qos", "constraint", "exclude", "nodelist", "reservation", "exclusive", "gres", "tmp"),
    *("mail-type", "mail-user", "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu", "ntasks", "ntasks-per-node"),
)
RESOURCE_KEYS = {
    **dict.fromkeys(("gpu", *_PARSERS, "sbatch", *_ALIASES, *_COMMON_OPTIONS), SCALAR),
    "gpu": described(any_of(SCALAR, with_keys(_GPU_KEYS)), "1g.10gb, h100:2, 1 or {vram: 16G}."),
    "mem": described(SCALAR, "For each node, like 32G. By default the GPU's share, or 4G."),
    "time": described(SCALAR, "Like 2h or 1-00:00:00."),
    "sbatch": described(
        with_values(SCALAR), "Any other long option. true is a bare flag, and false removes one."
    ),
}
RESOURCES_SCHEMA = with_keys(
    RESOURCE_KEYS | {key.replace("-", "_"): schema for key, schema in RESOURCE_KEYS.items()}
)


def _normalized_fields(node: YamlNode) -> dict[str, YamlNode]:
    """The section's fields, with sbatch's names such as `cpus-per-task` translated to our keys."""
    fields: dict[str, YamlNode] = {}
    for key, value in node.mapping().items():
        name = key.removeprefix("--").replace("_", "-")
        name = _ALIASES.get(name, name) if name in RESOURCE_KEYS else key
        if name == "gres" and (match := re.fullmatch(r"gpu(?::([^,]+))?", str(value.value))):
            name, value = "gpu", value._replace(value=match[1] or "1")
        if name in fields:
            value.fail(f'"{key}" and "{fields[name].name}" ask for the same thing. Keep one.')
        fields[name] = value
    return node._replace(value=fields).fields(RESOURCE_KEYS)


def _take_known_options(
    sbatch: dict[str, str | bool], fields: Mapping[str, YamlNode], node: YamlNode
) -> dict[str, YamlNode]:
    """Move options that we have a key for out of `sbatch`, so that limits and the supervisor see them."""
    taken = {}
    for key in ("cpus", "nodes", "mem", "time", "partition"):
        option = _SBATCH_NAMES.get(key, key)
        with contextlib.suppress(ValueError):
            if key not in fields and isinstance(text := sbatch.get(option), str):
                _PARSERS[key](text)
                taken[key] = node._replace(value=str(sbatch.pop(option)), name=option)
    return taken


def read_resources(node: YamlNode, base: Resources) -> Resources:
    """A key that `node` leaves out keeps its value from `base`."""
    fields = _normalized_fields(node)
    raw = {key: fields.pop(key) for key in _COMMON_OPTIONS if key in fields}
    sbatch = read_directives(node._replace(value=raw | fields.pop("sbatch", YamlNode(None, "")).mapping()))
    fields |= _take_known_options(sbatch, fields, node)
    replaced = {other for name, value in sbatch.items() for other in conflicting_options(name, value)}
    changes: dict[str, Any] = {}
    from_gpu_share = set(base.from_gpu_share)
    for key, value in fields.items():
        option = _SBATCH_NAMES.get(key, key)
        for other, other_value in sbatch.items():
            if other_value and option in conflicting_options(other, other_value):
                value.fail(f"{key} and {other} ask for the same thing. Keep one.")
        replaced.add(option)
        if key in ("cpus", "mem") and value.value == "auto":
            changes[key] = getattr(Resources, key)
            from_gpu_share.add(key)
        elif key in ("cpus", "mem", "time", "partition") and value.value == "none":
            sbatch[option] = False
        else:
            changes[key] = _read_gpu(value) if key == "gpu" else value.parse(_PARSERS[key])
            from_gpu_share.discard(key)
    kept = {
        name: value for name, value in base.sbatch if replaced.isdisjoint(conflicting_options(name, value))
    }
    resources = replace(
        base, sbatch=tuple((kept | sbatch).items()), from_gpu_share=frozenset(from_gpu_share), **changes
    )
    if "max_mem" in fields and resources.max_restart_mem < resources.mem:
        fields["max_mem"].fail(f"max_mem is below mem ({format_megabytes(resources.mem)}). Raise it.")
    return resources


def override_resources(base: Resources, options: Mapping[str, YamlNode]) -> Resources:
    """Apply options from the command line or a sweep, and remember them for `retry`."""
    resources = read_resources(YamlNode(dict(options), "", "resources"), base)
    for node in options.values():
        if isinstance(node.value, dict):
            node.fail(
                "here a resource is one value, like `gpu: vram=16G` or `qos: high`. Put others in the job."
            )
    given = dict(base.overrides) | {key: node.text() for key, node in options.items()}
    return replace(resources, overrides=tuple(sorted(given.items())))


def option_nodes(options: Mapping[str, str]) -> dict[str, YamlNode]:
    return {key: YamlNode(text, "the command line", f"--{key}") for key, text in options.items()}


# Options of sbatch by their long names. True is a flag with no value, and False removes the option.
Directives = Mapping[str, str | bool]
# hpcjobs needs these options to track runs, so users cannot set them.
_RESERVED_OPTIONS = (
    *("job-name", "array", "output", "error", "open-mode", "comment", "chdir", "export-file"),
    *("dependency", "kill-on-invalid-dep", "parsable", "test-only", "wait", "wrap", "quiet"),
)
# The options in each tuple ask for the same resource, so setting one removes the others.
_CONFLICTS = {
    "mem": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus-per-task": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    "ntasks": ("ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    "requeue": ("requeue", "no-requeue"),
}


def conflicting_options(name: str, value: str | bool = True) -> tuple[str, ...]:
    """The options that this one replaces, including itself."""
    if name == "gres" and re.search(r"(^|,)gpu\b", str(value)):
        return ("gres", *_CONFLICTS["gpus"])
    return next((names for names in _CONFLICTS.values() if name in names), (name,))


def read_directives(node: YamlNode) -> dict[str, str | bool]:
    found: dict[str, str | bool] = {}
    for key, value in node.mapping().items():
        name = re.sub(r"^cluster$", "clusters", key.removeprefix("--"))  # sbatch takes either.
        # Only known options may be written with _ for -, since a site's own option may really contain a _.
        dashed = name.replace("_", "-")
        if dashed in _RESERVED_OPTIONS or any(dashed in names for names in _CONFLICTS.values()):
            name = dashed
        if not re.fullmatch(r"[a-z][a-z0-9_-]+", name):
            value.fail(f'"{key}" is not a long option of sbatch. Write one like `qos: high`.')
        if name != "export" and any(own.startswith(name) for own in _RESERVED_OPTIONS):
            value.fail(f"hpcjobs must be in charge of --{name} to follow the runs. Remove it.")
        found[name] = _read_directive_value(value)
        if name == "export" and found[name] and not re.fullmatch(r"\w+(,\w+)*", value.text()):
            value.fail("export takes NONE, or the names of variables. Put their values in `env`.")
    given = [name for name in _CONFLICTS["mem"] if found.get(name)]
    if len(given) > 1:
        node.fail(f"Slurm takes only one of {' and '.join(given)}. Keep one.")
    return found


def _read_directive_value(node: YamlNode) -> str | bool:
    text = "false" if node.value is None else node.text()
    if text.lower() in ("true", "yes", "false", "no") and not node.quoted:
        return text.lower() in ("true", "yes")
    if not text or not text.isprintable() or re.search(r'["\\]', text):
        node.fail(f'an #SBATCH line cannot hold this {node.name}. Use no line break, backslash or ".')
    if re.search(r"\$[A-Za-z_{(]|\{\{", text):
        node.fail(f"Slurm expands nothing in an #SBATCH line. Write the value of {node.name} out.")
    return text


def merge_directives(*layers: Directives) -> dict[str, str | bool]:
    """An option in a later layer replaces the same option, and conflicting ones, in earlier layers."""
    found: dict[str, str | bool] = {}
    for layer in layers:
        replaced = {other for name, value in layer.items() for other in conflicting_options(name, value)}
        found = {name: v for name, v in found.items() if name in layer or name not in replaced} | {**layer}
    return {name: value for name, value in found.items() if value}


def format_option(name: str, value: str | bool) -> str:
    return f"--{name}" if value is True else f"--{name}={value}"


def format_directive(name: str, value: str | bool) -> str:
    """The option for an #SBATCH line, in quotes where the value needs them."""
    if value is True or re.fullmatch(r"[^\s'#]+", str(value)):
        return format_option(name, value)
    return format_option(name, f'"{value}"')
