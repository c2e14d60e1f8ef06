"""One entry under `jobs:` in hpcjobs.yaml.

To add a key, add a field to `Job`. Its `Key` says how to read it, and the list of allowed keys and the JSON
Schema follow from that. Then describe it in docs/config.md.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import InputError, suggest
from ..records.fingerprints import digest
from ..records.shell_names import without_comments
from ..records.usage import setting_version
from .document import SCALAR, SCALARS, Schema, YamlNode, any_of, described, with_keys, with_values
from .params import PARAM_KEYS, Expression, Param, Value, read_expression, read_param, read_value
from .resources import PACK_KEYS, RESOURCES_SCHEMA, Pack, Resources, read_pack, read_resources
from .sections import (
    CONTAINER_KEYS,
    GATE_KEYS,
    SERVER_JOB_KEYS,
    SERVER_KEYS,
    WAIT_KEYS,
    Container,
    GateConfig,
    HydraOverride,
    PathSetting,
    ServerConfig,
    WaitFor,
    WarningSignal,
    read_container,
    read_gate,
    read_hydra,
    read_path_setting,
    read_server,
    read_signal,
    read_wait_for,
)
from .text import Placeholder, as_written, placeholder_names, spelling
from .units import parse_count, parse_seconds, parse_switch, parse_word

BUILT_IN = "the built-in jobs"  # In place of a file's name, where an error cites one of their lines.
ENVIRONMENTS = ("venv", "conda")
WORKDIRS = ("project", "out")
# Raise it when a change to the programs in hpcjobs.robot changes their results. Their runs are then outdated.
ROBOT_RESULTS_VERSION = 1
_MAPPING_PARAMS = ("env_kwargs", "observation_keys")  # Those of the built-in jobs.


class Key(NamedTuple):
    """How the key that sets a field of `Job` is read.

    `read` gets the key's node. With `inherits`, it also gets the job as it was before, and whether the key
    stands in the job itself. A `top_level` key may also stand at the top of the file, for every job.
    """

    read: Callable[..., Any]
    schema: Schema
    top_level: bool
    inherits: bool


def _key(
    read: Callable[..., Any],
    description: str,
    schema: Schema = SCALAR,
    top_level: bool = False,
    inherits: bool = False,
) -> dict[str, Key]:
    return {"key": Key(read, described(schema, description), top_level, inherits)}


def _read_switch(node: YamlNode) -> bool:
    return node.parse(parse_switch)


def _read_count(node: YamlNode) -> int:
    return node.parse(parse_count)


def _read_located_text(node: YamlNode) -> YamlNode:
    """Text that keeps its file and line, for errors that are found later."""
    return node._replace(value=node.text())


def _read_words(node: YamlNode) -> tuple[str, ...]:
    words = (item._replace(value=word) for item in node.items() for word in item.text().split())
    return tuple(word.parse(parse_word) for word in words)


def _read_path(node: YamlNode) -> Value:
    return read_value(node, is_path=True, strict=True)


def _read_paths(node: YamlNode) -> tuple[Value, ...]:
    return tuple(map(_read_path, node.items()))


def _read_command(node: YamlNode) -> tuple[Value, ...]:
    if not node.items() or not node.items()[0].text().strip():
        node.fail("the command is empty.")
    return tuple(read_value(item, strict=True) for item in node.items())


def _read_watchdog(node: YamlNode) -> int | None:
    return None if node.text().lower() in ("none", "off", "false") else node.parse(parse_seconds)


def _read_workdir(node: YamlNode) -> str:
    if node.text() not in WORKDIRS:
        node.fail(
            "`workdir` is `project`, or `out` for the run's own folder. For another, `cd` in the command."
        )
    return node.text()


def _read_secrets(node: YamlNode) -> tuple[str, ...]:
    return tuple(_check_variable_name(item, item.text()) for item in node.items())


def _read_params(node: YamlNode, job: Job, is_own: bool) -> dict[str, Param]:
    own = {name: read_param(name, child, job.params.get(name)) for name, child in node.mapping().items()}
    return {**job.params, **own}


def _read_resources(node: YamlNode, job: Job, is_own: bool) -> Resources:
    return read_resources(node, job.resources)


def _read_rules(node: YamlNode, job: Job, is_own: bool) -> tuple[Expression, ...]:
    return (*job.rules, *map(read_expression, node.items()))


def _read_patterns(node: YamlNode, job: Job, is_own: bool) -> tuple[str, ...]:
    for item in node.items():
        if not item.text().strip("./* "):
            item.fail("this would ignore everything. Name a file, a folder, or a pattern like *.idx.")
    return (*job.ignore, *(item.text() for item in node.items()))


def _read_container(node: YamlNode, job: Job, is_own: bool) -> Container | None:
    return read_container(node, job.container, fixed=is_own)


def _read_environment(node: YamlNode, job: Job, is_own: bool) -> PathSetting | None:
    """Read `venv` or `conda`."""
    return None if node.value == "none" else read_path_setting(f"HPCJOBS_{node.name.upper()}", node, is_own)


def _read_env(node: YamlNode, job: Job, is_own: bool) -> dict[str, Value]:
    env = dict(job.env)
    for name, child in node.mapping().items():
        if name != "HPCJOBS_RENDER":
            _check_variable_name(child, name)
        elif child.text() not in ("software", "software-unlit"):
            child.fail("HPCJOBS_RENDER must be software or software-unlit.")
        env[name] = read_value(child)
    return env


def _check_variable_name(node: YamlNode, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name.startswith("HPCJOBS_"):
        # The message does not repeat the text, in case it is a secret's value.
        node.fail("give a variable's name alone: letters, digits and _, not starting with HPCJOBS_.")
    return name


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """A job's definition, before its placeholders are filled."""

    name: str = ""
    where: str = ""
    is_shell: bool = True  # The command is one string for bash, and not a list of words.
    is_diagnostic: bool = False  # Another command replaces the job's own, and nothing else may print.
    original_environment_digest: str = ""  # For an imported script, the digest before our additions.

    command: tuple[Value, ...] = field(
        default=(),
        metadata=_key(
            _read_command, "A string for bash, or a list of words, with {{ placeholders }}.", SCALARS
        ),
    )
    params: Mapping[str, Param] = field(
        default_factory=dict,
        metadata=_key(
            _read_params,
            "Each with its default, or in the long form.",
            with_values(any_of(SCALARS, with_keys(PARAM_KEYS)))
            | {"properties": dict.fromkeys(_MAPPING_PARAMS, any_of(SCALAR, {"type": "object"}))},
            inherits=True,
        ),
    )
    needs: tuple[YamlNode, ...] = field(
        default=(), metadata=_key(lambda node: tuple(node.items()), "Jobs to wait for.", SCALARS)
    )
    seeded: bool = field(default=True, metadata=_key(_read_switch, "false: one run, which all seeds share."))
    version: str = field(
        default="", metadata=_key(YamlNode.text, "Change it to make new runs after a change of code.")
    )
    inputs: tuple[Value, ...] = field(
        default=(),
        metadata=_key(
            _read_paths, "Files made elsewhere: checked before submission, and fingerprinted.", SCALARS
        ),
    )
    outputs: tuple[Value, ...] = field(
        default=(), metadata=_key(_read_paths, "Files that must be written, or the run has failed.", SCALARS)
    )
    result: Value | None = field(
        default=None, metadata=_key(_read_path, "The file or log that collect reads.")
    )
    metric: str | None = field(default=None, metadata=_key(YamlNode.text, "collect's default key."))
    average_seeds: bool = field(
        default=True,
        metadata=_key(_read_switch, "false: the seeds are different experiments, and each gets its own row."),
    )
    resources: Resources = field(
        default_factory=Resources,
        metadata=_key(_read_resources, "What to ask of Slurm.", RESOURCES_SCHEMA, inherits=True),
    )
    requires: tuple[str, ...] = field(
        default=(), metadata=_key(_read_words, "Python modules to look for before submission.", SCALARS)
    )
    gate: GateConfig | None = field(
        default=None,
        metadata=_key(read_gate, "Start, or choose inputs, by an upstream score.", with_keys(GATE_KEYS)),
    )
    wait_for: WaitFor | None = field(
        default=None,
        metadata=_key(
            read_wait_for, "Files that something else writes.", any_of(SCALARS, with_keys(WAIT_KEYS))
        ),
    )
    rules: tuple[Expression, ...] = field(
        default=(),
        metadata=_key(
            _read_rules, "Conditions on the parameters, like batch % k == 0.", SCALARS, inherits=True
        ),
    )
    hydra: tuple[HydraOverride, ...] = field(
        default=(),
        metadata=_key(
            lambda node: tuple(read_hydra(node)),
            "The overrides that {{ hydra }} stands for.",
            with_values({}),
        ),
    )
    ray: bool = field(default=False, metadata=_key(_read_switch, "Start a Ray cluster on the job's nodes."))
    torchrun: bool = field(
        default=False,
        metadata=_key(_read_switch, "Run the command on every node, with torchrun's variables."),
    )
    server: ServerConfig | None = field(
        default=None,
        metadata=_key(
            read_server,
            "A command that runs beside the job's own, and listens on {{ port }}.",
            any_of(SCALARS, with_keys(SERVER_KEYS)),
        ),
    )
    pack: Pack = field(
        default_factory=Pack,
        metadata=_key(read_pack, "How many runs share one allocation.", any_of(SCALAR, with_keys(PACK_KEYS))),
    )
    modules: tuple[str, ...] = field(
        default=(), metadata=_key(_read_words, "For module load.", SCALARS, top_level=True)
    )
    setup: YamlNode | None = field(
        default=None,
        metadata=_key(_read_located_text, "Shell to run on the host before the command.", top_level=True),
    )
    container: Container | None = field(
        default=None,
        metadata=_key(
            _read_container,
            "The Apptainer image, and what goes into it.",
            any_of({"const": "none"}, with_keys(CONTAINER_KEYS)),
            top_level=True,
            inherits=True,
        ),
    )
    env: Mapping[str, Value] = field(
        default_factory=dict,
        metadata=_key(
            _read_env, "Variables for the command.", with_values(SCALAR), top_level=True, inherits=True
        ),
    )
    template: YamlNode | None = field(
        default=None,
        metadata=_key(_read_located_text, "A Jinja template that extends job.sbatch.j2.", top_level=True),
    )
    venv: PathSetting | None = field(
        default=None,
        metadata=_key(
            _read_environment,
            "A venv to activate, where there is no container.",
            top_level=True,
            inherits=True,
        ),
    )
    conda: PathSetting | None = field(
        default=None,
        metadata=_key(
            _read_environment,
            "A conda environment to activate, where there is no container.",
            top_level=True,
            inherits=True,
        ),
    )
    secrets: tuple[str, ...] = field(
        default=(),
        metadata=_key(
            _read_secrets,
            "Names of variables that reach the program and nothing else.",
            SCALARS,
            top_level=True,
        ),
    )
    secrets_file: PathSetting | None = field(
        default=None,
        metadata=_key(
            lambda node: read_path_setting("", node), "A file of NAME=value lines.", top_level=True
        ),
    )
    snapshot: bool = field(
        default=False, metadata=_key(_read_switch, "Run the code as it was at submission.", top_level=True)
    )
    workdir: str = field(
        default="project",
        metadata=_key(
            _read_workdir,
            "out: the command runs in the run's own folder, on the code as it was at submission.",
            {"enum": list(WORKDIRS)},
            top_level=True,
        ),
    )
    ignore: tuple[str, ...] = field(
        default=(),
        metadata=_key(
            _read_patterns,
            "Files, packages and $VARIABLES whose changes do not matter, like data/cache or *.idx.",
            SCALARS,
            top_level=True,
            inherits=True,
        ),
    )
    watchdog: int | None = field(
        default=None,
        metadata=_key(_read_watchdog, "How long a run may show no sign of life.", top_level=True),
    )
    restarts: int = field(
        default=5,
        metadata=_key(_read_count, "Automatic restarts, as at the time limit. By default 5.", top_level=True),
    )
    signal: WarningSignal | None = field(
        default=None,
        metadata=_key(read_signal, "What warns the program of the time limit, like USR2@90.", top_level=True),
    )
    retries: int = field(
        default=0,
        metadata=_key(_read_count, "Restarts after the program's own error. By default 0.", top_level=True),
    )
    resumes: bool = field(
        default=True,
        metadata=_key(_read_switch, "false: every attempt starts from an empty folder.", top_level=True),
    )

    def param_named(self, name: str) -> Param:
        """The parameter that an expression names. There, `a_b` also stands for `a-b`."""
        return self.params.get(name) or next(
            p for p in self.params.values() if p.name.replace("-", "_") == name
        )

    def placeholders(self, with_params: bool) -> tuple[str, ...]:
        """The name of every placeholder in the job, optionally also in its parameters' defaults."""
        if not with_params:
            return self._placeholders
        defaults = filter(None, (param.default for param in self.params.values()))
        return (*self._placeholders, *(n for value in defaults for n in placeholder_names(value.template)))

    @cached_property
    def _placeholders(self) -> tuple[str, ...]:
        values = [*self.command, *self.env.values(), *self.inputs, *self.outputs, self.result]
        if self.gate:
            values += self.gate.values
        if self.wait_for:
            values += self.wait_for.paths
        values += [value for override in self.hydra for value, _ in override.items]
        if self.server_job:
            values += [*self.server_job.command, *self.server_job.env.values()]
        return tuple(name for value in values if value for name in placeholder_names(value.template))

    @cached_property
    def passes_all_params(self) -> bool:
        """Whether every parameter may reach the program, also if no placeholder names it."""
        return bool(self.template) or any(Placeholder("flags") in word.template for word in self.command)

    @cached_property
    def server_job(self) -> Job | None:
        """The server as a job. It runs where the job does, unless it names a venv, conda or container."""
        if not self.server:
            return None
        fields = self.server.fields
        container = self.container and self.container._replace(render="none")
        base = replace(self, server=None, template=None, hydra=(), container=container)
        if fields.keys() & {"container", *ENVIRONMENTS}:
            base = replace(base, container=None, venv=None, conda=None, setup=None)
        return apply_keys(base, {key: fields[key] for key in SERVER_JOB_KEYS if key in fields}, is_own=True)

    @property
    def named_needs(self) -> list[YamlNode]:
        """The jobs that `needs` and the gate name. A placeholder such as `{{ fit.out }}` can add others."""
        from_gate = [self.gate.job, self.gate.if_failed] if self.gate else []
        return [*self.needs, *filter(None, from_gate)]

    @property
    def path_settings(self) -> list[PathSetting]:
        """The paths of its container, or else of its venv or conda environment."""
        if self.container:
            return list(self.container.paths.values())
        return [path for path in (self.venv, self.conda) if path]

    @property
    def environment_digest(self) -> str:
        """A digest of `env`, `modules`, `setup` and rendering, which affect results but not identity."""
        env = {
            name: [p if isinstance(p, str) else [p.name] for p in v.template] for name, v in self.env.items()
        }
        parts = [env, self.modules, self.setup.text().strip() if self.setup else ""]
        if self.container and self.container.render == "software-unlit":
            parts.append(self.container.render)
        return self.original_environment_digest or digest(parts)

    @property
    def is_built_in(self) -> bool:
        return bool(self.command) and self.command[0].where.startswith(BUILT_IN)

    @property
    def is_rollout(self) -> bool:
        """Whether this is the built-in `eval-rollout`."""
        return "shards" in self.params and self.is_built_in

    @property
    def is_rl(self) -> bool:
        """Whether this is the built-in `rl`."""
        return self.name == "rl" and self.is_built_in

    @property
    def is_script(self) -> bool:
        """Whether this is a user's sbatch script, run as it is. Its `version` is a digest of its text."""
        return bool(self.original_environment_digest)

    @property
    def settings(self) -> dict[str, str]:
        """What affects results but not identity, one by one, as a run records it."""
        if self.is_script:
            return {}
        texts = {f"env.{name}": spelling(value.template) for name, value in self.env.items()}
        texts["modules"] = " ".join(self.modules)
        lines = without_comments(self.setup.text()).splitlines() if self.setup else []
        texts["setup"] = "\n".join(filter(None, map(str.strip, lines)))
        if self.container and self.container.render == "software-unlit":
            texts["render"] = self.container.render
        if server := self.server_job:
            paths = (as_written(setting.text) for setting in server.path_settings if setting.fixed)
            own = [server.definition["command"], *paths, *sorted(map(str, server.settings.items()))]
            texts["server"] = "\n".join(own)
        if "hpcjobs.robot." in self.definition["command"]:
            texts["hpcjobs.robot"] = str(ROBOT_RESULTS_VERSION)
        return {
            name: setting_version(text) for name, text in texts.items() if text or name.startswith("env.")
        }

    @property
    def definition(self) -> dict[str, str]:
        """What gives all of the job's runs a new identity when it is edited."""
        hydra = [f"{o.key}={','.join(spelling(v.template) for v, _ in o.items)}" for o in self.hydra]
        command = "\n".join([*(spelling(word.template) for word in self.command), *hydra])
        return {
            "command": self.version if self.is_script else command,
            "version": "" if self.is_script else self.version,
            "params": " ".join(sorted(name for name, p in self.params.items() if p.identity == "always")),
        }

    @property
    def exported(self) -> list[str] | None:
        """The submitter's variables that the job's `export` lets through, or None for all."""
        names = [name for name in str(dict(self.resources.sbatch).get("export") or "ALL").split(",") if name]
        if "ALL" in map(str.upper, names):
            return None
        return [name for name in names if name.upper() not in ("NONE", "NIL")]


_KEYS: dict[str, Key] = {f.name: f.metadata["key"] for f in dataclasses.fields(Job) if f.metadata}
JOB_KEYS = {name: key.schema for name, key in _KEYS.items()}
TOP_LEVEL_KEYS = {name: key.schema for name, key in _KEYS.items() if key.top_level}


def read_job(name: str, node: YamlNode, base: Job) -> Job:
    """`base` holds the file's shared settings, and the built-in job if `node` adjusts one."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII):
        node.fail(
            f'"{name}" cannot name a job. Start with a letter, then use up to 63 letters, digits, _ and -.'
        )
    if name in ("gate", "resources"):
        node.fail(
            f'"{name}" cannot name a job: it has a meaning of its own in names like {name}.x. Rename it.'
        )
    job = apply_keys(replace(base, name=name, where=node.where), node.fields(JOB_KEYS), is_own=True)
    if not job.command:
        node.fail(f"the command of {name} is empty.")
    if job.workdir == "out":  # The snapshot is what puts the code there.
        job = replace(job, snapshot=True)
    if job.ray and job.torchrun:
        node.fail(f"{name} has both `ray` and `torchrun`. Keep one.")
    if (job.ray or job.torchrun) and not job.resources.controls("nodes"):
        node.fail(f"{name} must know how many nodes it has. Give `resources.nodes` one number.")
    if job.pack.size > 1 and (job.ray or job.torchrun or job.wait_for):
        node.fail(f"{name} cannot have `pack` with `ray`, `torchrun` or `wait_for`. Remove one.")
    if bool(job.hydra) != ("hydra" in job.placeholders(with_params=False)):
        node.fail(f"{name} needs both a `hydra` section and {{{{ hydra }}}} in its command, or neither.")
    if job.container and job.container.is_software and "HPCJOBS_RENDER" in job.env:
        node.fail(f"{name} is drawn as `container.render` says. Take HPCJOBS_RENDER out of `env`.")
    if job.server_job:
        if job.ray or job.torchrun or "port" in job.params:
            node.fail(
                f"{name} cannot have `server` with `ray`, `torchrun` or a parameter `port`. Remove one."
            )
        _refuse_secrets_in_command(job.server_job)
    _refuse_secrets_in_command(job)
    _check_expressions(job)
    return job


def apply_keys(job: Job, fields: Mapping[str, YamlNode], is_own: bool) -> Job:
    """Set these keys on the job. `is_own` is false for the keys at the top of the file."""
    changes = {}
    for name, node in fields.items():
        key = _KEYS[name]
        changes[name] = key.read(node, job, is_own) if key.inherits else key.read(node)
    if all(changes.get(key) for key in ENVIRONMENTS):
        fields["conda"].fail("there is both a `venv` and a `conda`. Keep one.")
    chosen = next((name for name in ENVIRONMENTS if changes.get(name)), None)
    if chosen:
        if is_own and changes.get("container", job.container):
            fields[chosen].fail(
                f"{chosen} is for a job with no container. Add `container: none`, or remove it."
            )
        changes = dict.fromkeys(ENVIRONMENTS) | changes  # A venv replaces an inherited conda, and vice versa.
    if "command" in fields:
        changes["is_shell"] = not isinstance(fields["command"].value, list)
    return replace(job, **changes)


def _check_expressions(job: Job) -> None:
    """Refuse an expression that reads an unknown name."""
    params = {name.replace("-", "_") for name in job.params}
    others = [e for param in job.params.values() for e in (param.when, param.derive) if e]
    others += [condition for override in job.hydra for condition in override.conditions]
    # Resources are not part of a run's identity. Only rules may read them, because a rule changes no value.
    for rule in job.rules:
        _check_names(job, rule, params | set(job.resources.counts))
    for expression in others:
        _check_names(job, expression, params)


def _check_names(job: Job, expression: Expression, known: set[str]) -> None:
    for name in expression.names:
        if name not in known:
            advice = suggest(name, known)
            if "." not in name:
                advice += f" Text needs quotes: '{name}'."
            raise InputError(f'{expression.where}: {job.name} has no parameter "{name}". {advice}')


def _refuse_secrets_in_command(job: Job) -> None:
    text = " ".join(part for word in job.command for part in word.template if isinstance(part, str))
    for name in job.secrets:
        if name in job.env or re.search(rf"\$\{{?{name}\b", text):
            where = (job.env.get(name) or job.command[0]).where
            raise InputError(
                f"{where}: the secret {name} would be written into a script or an argument list, where "
                "others can read it. Remove it here, and let the program read it from its environment."
            )
