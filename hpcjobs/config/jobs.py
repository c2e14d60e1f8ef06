"""One entry under `jobs:`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import suggest
from ..records.fingerprints import digest
from .container import Container, Setting, read_container, read_setting
from .document import Node
from .expressions import Expression, read_expression
from .gates import Gate, Wait, read_gate, read_wait
from .hydra import Override, read_overrides
from .params import Param, Value, read_param, read_value
from .resources import Pack, Resources, read_pack, read_resources
from .text import placeholder_names
from .units import parse_count, parse_seconds, parse_switch, parse_word

ENVIRONMENTS = ("venv", "conda")
# These may also stand at the top of the file, for every job.
SHARED_KEYS = (
    *("modules", "setup", "container", "env", "template", *ENVIRONMENTS),
    *("secrets", "secrets_file", "snapshot", "watchdog", "restarts", "retries", "resumes"),
)
KEYS = (
    *("command", "params", "needs", "seeded", "version"),
    *("inputs", "outputs", "result", "metric", "average_seeds"),
    *("resources", "requires", "gate", "wait_for", "rules", "hydra", "ray", "torchrun", "pack", *SHARED_KEYS),
)


@dataclass(frozen=True)
class Job:
    name: str = ""
    where: str = ""
    command: tuple[Value, ...] = ()
    is_shell: bool = True
    params: Mapping[str, Param] = field(default_factory=dict)
    needs: tuple[Node, ...] = ()
    seeded: bool = True
    version: str = ""
    inputs: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    result: Value | None = None
    metric: str | None = None
    average_seeds: bool = True
    resources: Resources = field(default_factory=Resources)
    requires: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    setup: Node | None = None
    container: Container | None = None
    env: Mapping[str, Value] = field(default_factory=dict)
    template: Node | None = None
    secrets: tuple[str, ...] = ()
    secrets_file: Setting | None = None
    snapshot: bool = False
    watchdog: int | None = None
    restarts: int = 5
    retries: int = 0
    resumes: bool = True
    gate: Gate | None = None
    wait_for: Wait | None = None
    rules: tuple[Expression, ...] = ()
    hydra: tuple[Override, ...] = ()
    ray: bool = False
    torchrun: bool = False
    pack: Pack = field(default_factory=Pack)
    is_diagnostic: bool = (
        False  # Another command stands in for the job's, and the output is that command's alone.
    )
    venv: Setting | None = None
    conda: Setting | None = None
    own_setting: str = ""  # Replaces `setting` where hpcjobs has added to what the user wrote.

    def param_named(self, name: str) -> Param:
        """In an expression, _ stands for - too."""
        return self.params.get(name) or next(
            p for p in self.params.values() if p.name.replace("-", "_") == name
        )

    def placeholders(self, with_params: bool) -> list[str]:
        values = [*self.command, *self.env.values(), *self.inputs, *self.outputs, self.result]
        values += [*(self.gate.values if self.gate else ()), *(self.wait_for.paths if self.wait_for else ())]
        values += [value for override in self.hydra for value, _ in override.items]
        values += [param.default for param in self.params.values() if with_params]
        return [name for value in values if value for name in placeholder_names(value.template)]

    @property
    def named_needs(self) -> list[Node]:
        return [*self.needs, *filter(None, [self.gate.job, self.gate.if_failed] if self.gate else [])]

    @property
    def settings(self) -> list[Setting]:
        """The paths that its script takes from variables."""
        return (
            [*self.container.paths.values()] if self.container else [*filter(None, [self.venv, self.conda])]
        )

    @property
    def setting(self) -> str:
        """A digest of what surrounds the command. Like the code, it may change a result but not identity."""
        env = {
            name: [p if isinstance(p, str) else [p.name] for p in v.template] for name, v in self.env.items()
        }
        parts = [env, self.modules, self.setup.text().strip() if self.setup else ""]
        if self.container and self.container.render == "software-unlit":
            parts.append(self.container.render)
        return self.own_setting or digest(parts)


def read_job(name: str, node: Node, base: Job) -> Job:
    """`base` holds the file's shared settings, and the built-in job if `node` adjusts one."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII):
        node.fail(
            f'"{name}" cannot name a job. Start with a letter, then use up to 63 letters, digits, _ and -.'
        )
    if name in ("gate", "resources"):
        node.fail(
            f'"{name}" cannot name a job: it has a meaning of its own in names like {name}.x. Rename it.'
        )
    job = apply_settings(replace(base, name=name, where=node.where), node.settings(KEYS), is_own=True)
    if not job.command:
        node.fail(f"the command of {name} is empty.")
    if job.ray and job.torchrun:
        node.fail(f"{name} has both `ray` and `torchrun`. Keep one.")
    if (job.ray or job.torchrun) and not job.resources.asks("nodes"):
        node.fail(f"{name} must know how many nodes it has. Give `resources.nodes` one number.")
    if job.pack.size > 1 and (job.ray or job.torchrun or job.wait_for):
        node.fail(f"{name} cannot have `pack` with `ray`, `torchrun` or `wait_for`. Remove one.")
    if bool(job.hydra) != ("hydra" in job.placeholders(with_params=False)):
        node.fail(f"{name} needs both a `hydra` section and {{{{ hydra }}}} in its command, or neither.")
    if job.container and job.container.is_software and "HPCJOBS_RENDER" in job.env:
        node.fail(f"{name} is drawn as `container.render` says. Take HPCJOBS_RENDER out of `env`.")
    _refuse_secrets_in_command(job)
    _check_expressions(job)
    return job


def apply_settings(job: Job, fields: Mapping[str, Node], is_own: bool) -> Job:
    changes = {key: _read(job, key, node, is_own) for key, node in fields.items()}
    if all(changes.get(key) for key in ENVIRONMENTS):
        fields["conda"].fail("there is both a `venv` and a `conda`. Keep one.")
    for key in (key for key in ENVIRONMENTS if changes.get(key)):
        if is_own and changes.get("container", job.container):
            fields[key].fail(f"{key} is for a job with no container. Add `container: none`, or remove it.")
        changes = dict.fromkeys(ENVIRONMENTS) | changes
    if "command" in fields:
        changes["is_shell"] = not isinstance(fields["command"].value, list)
    return replace(job, **changes)


def _read(job: Job, key: str, node: Node, is_own: bool) -> Any:
    match key:
        case "command":
            if not node.items() or not node.items()[0].text().strip():
                node.fail("the command is empty.")
            return tuple(read_value(item, strict=True) for item in node.items())
        case "params":
            own = {name: read_param(name, n, job.params.get(name)) for name, n in node.mapping().items()}
            return {**job.params, **own}
        case "env":
            return {**job.env, **{name: _env_value(name, n) for name, n in node.mapping().items()}}
        case "inputs" | "outputs":
            return tuple(read_value(item, is_path=True, strict=True) for item in node.items())
        case "result":
            return read_value(node, is_path=True, strict=True)
        case "needs":
            return tuple(node.items())
        case "pack":
            return read_pack(node)
        case "gate":
            return read_gate(node)
        case "wait_for":
            return read_wait(node)
        case "rules":
            return (*job.rules, *map(read_expression, node.items()))
        case "hydra":
            return tuple(read_overrides(node))
        case "seeded" | "snapshot" | "ray" | "torchrun" | "resumes" | "average_seeds":
            return node.parse(parse_switch)
        case "version" | "metric":
            return node.text()
        case "resources":
            return read_resources(node, job.resources)
        case "modules" | "requires":
            words = (replace(item, value=word) for item in node.items() for word in item.text().split())
            return tuple(word.parse(parse_word) for word in words)
        case "container":
            return read_container(node, job.container, fixed=is_own)
        case "venv" | "conda":
            return None if node.value == "none" else read_setting(f"HPCJOBS_{key.upper()}", node, is_own)
        case "secrets":
            return tuple(_variable(item, item.text()) for item in node.items())
        case "secrets_file":
            return read_setting("", node)
        case "watchdog":
            return None if node.text().lower() in ("none", "off", "false") else node.parse(parse_seconds)
        case "restarts" | "retries":
            return node.parse(parse_count)
    return replace(node, value=node.text())


def _env_value(name: str, node: Node) -> Value:
    if name != "HPCJOBS_RENDER":
        _variable(node, name)
    elif node.text() not in ("software", "software-unlit"):
        node.fail("HPCJOBS_RENDER must be software or software-unlit.")
    return read_value(node)


def _variable(node: Node, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name.startswith("HPCJOBS_"):
        # The text is not repeated, in case it is a secret's value.
        node.fail("give a variable's name alone: letters, digits and _, not starting with HPCJOBS_.")
    return name


def _check_expressions(job: Job) -> None:
    params = {name.replace("-", "_") for name in job.params}
    others = [e for param in job.params.values() for e in (param.when, param.derive) if e]
    others += [condition for override in job.hydra for condition in override.conditions]
    # Resources are no part of identity, so only a rule, which changes nothing, may read them.
    for expressions, known in ((job.rules, params | set(job.resources.counts)), (others, params)):
        for where, name in ((e.where, name) for e in expressions for name in e.names if name not in known):
            advice = suggest(name, known) + f" Text needs quotes: '{name}'." * ("." not in name)
            Node(None, where).fail(f'{job.name} has no parameter "{name}". {advice}')


def _refuse_secrets_in_command(job: Job) -> None:
    text = " ".join(part for word in job.command for part in word.template if isinstance(part, str))
    for name in job.secrets:
        if name in job.env or re.search(rf"\$\{{?{name}\b", text):
            Node(None, (job.env.get(name) or job.command[0]).where).fail(
                f"the secret {name} would be written into a script or an argument list, where others can "
                "read it. Remove it here, and let the program read it from its environment."
            )
