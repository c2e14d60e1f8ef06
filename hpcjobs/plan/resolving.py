"""Turn a job and the user's overrides into a group, by filling placeholders and finding upstream jobs."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from ..config.jobs import Job
from ..config.params import RESERVED, Param, Value
from ..config.project import Config
from ..config.text import (
    MAX_VALUE_BYTES,
    OUT,
    PORT,
    PYTHON,
    SEED,
    Placeholder,
    Text,
    Variable,
    as_written,
    join,
    spelling,
)
from ..errors import InputError, suggest
from ..records.layout import format_seeds, run_name
from ..records.run_files import out_variable
from ..records.secrets import is_secret, written_secrets
from .evaluation import (
    ParamEvaluator,
    check_gate_format,
    gate_branches,
    gate_value,
    path_per_branch,
    resolve_gate,
)
from .groups import (
    Command,
    Group,
    ResolvedValue,
    Substitution,
    canonical,
    check_false_flags,
    flag_words,
    group_name,
    is_from_gate,
    negated_flags,
    spelt_command,
    with_upstream,
)

MAX_PARAM_DEPTH = 50
MAX_FILLED_BYTES = 8_000_000  # For all the placeholders of one job.
Need = tuple[Job, str]  # A job that must be resolved first, and where it is named.
Keys = tuple[str, ...]  # Parameters, as JOB.PARAMETER.
_parse = lru_cache(4096)(Param.parse)  # The points of a grid repeat their values.


def resolve(
    config: Config,
    name: str,
    overrides: Mapping[str, str],
    seeds: Sequence[int] = (0,),
    aliases: Mapping[str, str] | None = None,
) -> Group:
    """`overrides` maps `job.parameter` to text. `seeds` matter only to a job that gathers them.

    `aliases` replace those that `accept` has recorded.
    """
    aliases = config.aliases().groups if aliases is None else aliases
    return Resolver(config, seeds, aliases).resolve(name, overrides)


def outline(config: Config, name: str, overrides: Mapping[str, str]) -> Group:
    """A group that is only good for telling which jobs it needs. Its parameters need not have values."""
    return Resolver(config, (0,), {}, lenient=True).resolve(name, overrides)


def check_jobs(config: Config) -> None:
    """Find undefined names and cycles in every job of the file, whichever of them is asked for."""
    resolver = Resolver(config, (0,), {}, lenient=True)
    for name in config.own_jobs:
        resolver.resolve(name, {})


class Resolver:
    """Resolves a job and the jobs that it needs, for one point of a sweep after another.

    A `lenient` resolver only checks names and cycles, so it accepts parameters that have no value yet.
    """

    def __init__(
        self, config: Config, seeds: Sequence[int], aliases: Mapping[str, str], lenient: bool = False
    ) -> None:
        self.config = config
        self.seeds = tuple(seeds)
        self.aliases = aliases
        self.lenient = lenient
        self.job_for_site = cache(config.job_for_site)
        self.pinned_values: dict[str, str] = {}
        for name, spec in config.pinned.items():
            params = config.jobs[name].params if name in config.jobs else {}
            values = spec.values.items()
            self.pinned_values |= {
                f"{name}.{n}": text for n, text in values if n in params and not params[n].derive
            }
        # The upstream groups of earlier points: by job, then by the parameters that were looked up for
        # them, then by the overrides of those parameters.
        self.earlier: dict[str, dict[Keys, dict[tuple[str | None, ...], Group]]] = {}

    def resolve(self, name: str, overrides: Mapping[str, str]) -> Group:
        """A job's `build` pauses for each job that it needs, so a pipeline may have any number of stages."""
        self.start_point(overrides)
        self.begin(self.config.job(name), "")
        while self.building:
            self.current = next(reversed(self.building))
            try:
                self.begin(*next(self.building[self.current]))
            except StopIteration as built:
                self.finish(built.value)
        return self.groups[name]

    def start_point(self, overrides: Mapping[str, str]) -> None:
        self.overrides = {**overrides, **self.pinned_values}
        self.groups: dict[str, Group] = {}
        self.current = ""  # The name of the job that is being built.
        # What is being resolved, outermost first. A repeated entry would be a cycle.
        self.building: dict[str, Generator[Need, None, Group]] = {}
        self.param_stack: list[str] = []
        # For the variable behind each `{{ JOB.out }}`: that job, and where the placeholder is written.
        self.producers: dict[Variable, tuple[str, str]] = {}
        self.used: dict[str, dict[str, str]] = {}  # By job, the overrides that it has taken.
        self.read: set[str] = set()  # The parameters that were looked up, to tell which have an effect.
        self.rests_on: dict[str, set[str]] = {}  # By job, all that it and its upstream jobs have looked up.
        # Each parameter's value and what that read, since one may be named many times over.
        self.known: dict[tuple[str, Job, str], tuple[ResolvedValue | None, set[str]]] = {}
        self.filled_bytes: dict[str, int] = {}

    def begin(self, job: Job, where: str) -> None:
        if job.name in self.building:
            names = list(self.building)
            cycle = " -> ".join([*names[names.index(job.name) :], job.name])
            raise InputError(f"{where}: the jobs need each other: {cycle}. Remove one of these needs.")
        if job.name in self.groups:
            return
        for keys, groups in self.earlier.get(job.name, {}).items():
            if group := groups.get(tuple(map(self.overrides.get, keys))):
                self.groups[job.name], self.rests_on[job.name] = group, set(keys)
                return
        self.rests_on[job.name] = set()
        if job.is_rollout or job.is_rl:
            from . import rl, rollouts

            rules = rl if job.is_rl else rollouts
            job = rules.without_unusable_defaults(job, partial(self.chosen, job))
        self.building[job.name] = self.build(job if self.lenient else self.job_for_site(job))

    def chosen(self, asker: Job, key: str) -> str:
        """The override or the default of a JOB.PARAMETER, as it is written."""
        self.rests_on[asker.name].add(key)
        owner, _, name = key.rpartition(".")
        param = self.config.jobs[owner].params.get(name)
        return self.overrides.get(key, spelling(param.default.template) if param and param.default else "")

    def finish(self, built: Group) -> None:
        name, _ = self.building.popitem()
        group = self.groups[name] = self.pin(built)
        if self.building:  # It is upstream, so later points may share it.
            self.rests_on[name].update(*(self.rests_on[up.job.name] for up in built.upstream))
            keys = tuple(sorted(self.rests_on[name]))
            groups = self.earlier.setdefault(name, {}).setdefault(keys, {})
            groups[tuple(map(self.overrides.get, keys))] = group

    def pin(self, group: Group) -> Group:
        spec = self.config.pinned.get(group.job.name)
        if not spec:
            return group
        return replace(
            group,
            name=spec.group,
            params=spec.params,
            overrides=spec.overrides,
            upstream=tuple(up for up in group.upstream if up.recorded),
            gathered=tuple(spec.gathered),
            recorded=spec,
            shards=(),
        )

    def build(self, job: Job) -> Generator[Need, None, Group]:
        used = self.used[job.name] = {}
        self.read = set()
        values = {name: self.value(job, param) for name, param in job.params.items()}
        passed = set(self.read) if job.passes_all_params else set()
        if job.rules and not self.lenient:
            self.evaluator(job).check_rules()
        self.read = passed  # From here on, reading a parameter gives it an effect.
        command = self.command(job, job.command, values)
        env = {name: self.fill(job, value).text for name, value in job.env.items()}
        server = job.server_job
        server_command = self.command(job, server.command, values) if server else ()
        server_env = (
            {name: self.fill(job, value).text for name, value in server.env.items()} if server else {}
        )
        branches = gate_branches(job.gate, partial(self.fill, job)) if job.gate else []
        awaited = [self.fill(job, value) for value in job.wait_for.paths] if job.wait_for else []
        outputs = tuple([self.output(job, value) for value in job.outputs])
        result = self.output(job, job.result) if job.result else None
        if job.result and result and "*" in spelling(job.result.template) and result.text[0] != OUT:
            raise InputError(
                f"{job.result.where}: outside the run's folder, a * could match another run's files. Have "
                "the program write under {{ out }}, as `workdir: out` does, and give the path from there."
            )
        for value in job.gate.values if job.gate else ():
            self.fill(job, value)
        effective, self.read = self.read, set()
        inputs = [path for value in job.inputs for path in path_per_branch(self.fill(job, value), branches)]
        if not self.lenient:
            refuse_secrets(job, values, env, command)
            if server:
                refuse_secrets(server, {}, server_env, server_command)
        for path in (*awaited, *outputs, result):
            if path and any(map(is_from_gate, path.text)):
                raise InputError(f"{path.where}: this path cannot depend on the gate. Write it out.")
        needs = {node.text(): node.where for node in job.named_needs}
        if self.producers:  # It also needs every job whose folder it uses.
            texts = [v.text for v in (*values.values(), *inputs, *awaited, *outputs, result) if v]
            texts += [text for branch in branches for text in branch.values()]
            texts += [*env.values(), *server_env.values()]
            slots = [p for word in command + server_command for p in word if isinstance(p, Substitution)]
            texts += [text for slot in slots for text in slot.words]
            needs.update([self.producers[part] for text in texts for part in text if part in self.producers])
        upstream = (yield from self.upstream(job, needs)) if needs else ()
        identity = {n: v for n, v in values.items() if self.is_identity(job, job.params[n], v)}
        identity |= self.foreign_params(job, upstream)
        params = {name: value.scalar if value else None for name, value in identity.items()}
        for up in upstream:
            used.update(up.overrides)
            params |= {key if "." in key else f"{up.job.name}.{key}": v for key, v in up.params.items()}
        # An input in an upstream run's folder is tracked through that run, and not as a file.
        outside = tuple(path for path in inputs if path.text and path.text[0] not in self.producers)
        gathers = not job.seeded and any(up.job.seeded for up in upstream)
        gathered = self.seeds if gathers or any(up.gathered for up in upstream) else ()
        if gathers:
            params.setdefault("seeds", format_seeds(gathered))
        gate = resolve_gate(job, job.gate, partial(self.fill, job), upstream) if job.gate else None
        if job.gate and not self.lenient:
            check_gate_format(job.gate, upstream)
        extra = {"gate": gate, "seeds": gathers and gathered, "negated": negated_flags(job, identity)}
        name = group_name(job, identity, upstream, extra)
        group = Group(
            job=job,
            name=self.aliases.get(f"{job.name}/{name}", name),
            values=values,
            params=params,
            overrides=used,
            upstream=upstream,
            command=command,
            env=env,
            inputs=outside,
            outputs=outputs,
            result=result,
            awaited=tuple([path for path in awaited if path.text]),
            gathered=gathered,
            gate=gate,
            effective_params=frozenset(effective).union(*(up.effective_params for up in upstream)),
        )
        if server:
            beside = replace(
                group, job=server, values={}, command=server_command, env=server_env, result=None
            )
            group = replace(group, server=beside)
        if (job.is_rollout or job.is_rl) and not self.lenient and job.name not in self.config.pinned:
            from . import rl, rollouts

            return rl.completed(group) if job.is_rl else rollouts.completed(group, self.config.folder)
        return group

    def folder(self, other: Job, key: str, where: str) -> Variable:
        """The variable for another job's folder: one run's for `out`, and the whole group's for `outs`."""
        name, gathers = other.name, other.seeded and not self.config.jobs[self.current].seeded
        if gathers and key == "out":
            raise InputError(
                f"{where}: {self.current} is unseeded, so it cannot tell which seed of {name} to use. "
                f"For all of them, write {{{{ {name}.outs }}}} in the command."
            )
        if key == "outs" and not gathers:
            raise InputError(
                f"{where}: {{{{ {name}.outs }}}} gathers a seeded job into one with `seeded: false`. "
                f"Write {{{{ {name}.out }}}}."
            )
        variable = Variable(out_variable(name), f"{{{{ {name}.out }}}}")
        self.producers[variable] = (name, where)
        return variable

    def upstream(self, job: Job, needs: Mapping[str, str]) -> Generator[Need, None, tuple[Group, ...]]:
        """The groups of the jobs that it needs. `needs` says where each is named."""
        for name, where in sorted(needs.items()):
            yield self.config.job(name, where), where
        if len({out_variable(name) for name in needs}) < len(needs):
            raise InputError(
                f"{job.where}: {job.name} needs jobs whose names differ only in case, - or _. Rename one."
            )
        return tuple(self.groups[name] for name in sorted(needs))

    def foreign_params(self, job: Job, upstream: tuple[Group, ...]) -> dict[str, ResolvedValue | None]:
        """Parameters read from jobs that are not upstream. They must enter this job's own identity."""
        found: dict[str, ResolvedValue | None] = {}
        covered: set[str] = set()
        for name in job.placeholders(with_params=False):
            owner, _, key = name.rpartition(".")
            other = self.config.jobs.get(owner) if owner else None
            if not other or key not in other.params:
                continue
            covered = covered or {job.name, *(group.job.name for group in with_upstream(*upstream))}
            if owner not in covered:
                value = self.value(other, other.params[key])
                if self.is_identity(other, other.params[key], value):
                    found[name] = value
        return found

    def is_identity(self, job: Job, param: Param, value: ResolvedValue | None) -> bool:
        if param.when and not self.applies(job, param):
            return False
        if param.identity != "unless":
            return param.identity == "always"
        if not param.identity_unless:
            return value is not None
        return canonical(value) != canonical(self.fill(job, param.identity_unless))

    def value(self, job: Job, param: Param) -> ResolvedValue | None:
        """The parameter's value, or None if it is unset or its `when` does not hold."""
        entry = self.current, job, param.name  # The site may have changed the job's resources.
        if known := self.known.get(entry):
            filled, read = known
        else:
            key = f"{job.name}.{param.name}"
            if self.param_stack:
                self.check_nesting(job, param, key)
            self.rests_on[self.current].add(key)
            self.param_stack.append(key)
            outer, read = self.read, {key}
            self.read = read
            try:
                applies = not param.when or self.applies(job, param)
                filled = self.choose_value(job, param, key) if applies else None
            finally:
                self.param_stack.pop()
                self.read = outer
            self.known[entry] = filled, read
        self.read |= read
        return filled

    def check_nesting(self, job: Job, param: Param, key: str) -> None:
        if key in self.param_stack:
            problem = " -> ".join([*self.param_stack[self.param_stack.index(key) :], key])
            problem += " refers to itself."
        elif len(self.param_stack) > MAX_PARAM_DEPTH:
            problem = (
                f"{self.param_stack[0]} reaches {key} through more than {MAX_PARAM_DEPTH} parameters. "
                "Declare each after those that it names."
            )
        else:
            return
        where = next(part.where for part in (param.derive, param.when, param.default, job) if part)
        raise InputError(f"{where}: {problem}")

    def evaluator(self, job: Job) -> ParamEvaluator:
        return ParamEvaluator(job, partial(self.value, job), partial(self.fill, job))

    def applies(self, job: Job, param: Param) -> bool:
        try:
            return self.evaluator(job).holds(param.when)
        except InputError:
            if self.lenient:  # The condition may read a value that the user has yet to give.
                return False
            raise

    def choose_value(self, job: Job, param: Param, key: str) -> ResolvedValue | None:
        """The override, or else the derived value, or else the default."""
        value, text, origin = param.default, None, key
        if key in self.overrides:
            if param.derive:
                raise InputError(f"{key} is derived from `{param.derive.text}`. Set those instead.")
            text = self.used[self.current][key] = self.overrides[key]
        elif param.derive and not self.lenient:
            text = self.evaluator(job).derived(param.derive)
            origin = f"{param.derive.where}: {key} is `{param.derive.text}`"
        try:
            value = value if text is None else _parse(param, text, key)
        except ValueError as error:
            raise InputError(f"{origin}: {error}") from None
        if value is None:
            if param.required and self.lenient and param.type in ("int", "float"):
                return ResolvedValue(("0",), number=0)
            if param.required and not self.lenient:
                raise InputError(f"{job.where}: {key} has no default. Give it a value: {key}=VALUE.")
            return None
        filled = self.fill(job, value)
        # A value that consists only of unset parameters is unset too.
        return filled if filled.text or not value.template else None

    def fill(self, job: Job, value: Value) -> ResolvedValue:
        first = value.template[0] if len(value.template) == 1 else None
        text = (first,) if isinstance(first, str) else self.filled_text(job, value)
        if _size(text) > MAX_VALUE_BYTES:
            what = self.param_stack[-1] if self.param_stack else "this value"
            raise InputError(
                f"{value.where}: {what} comes to more than {MAX_VALUE_BYTES:,} bytes, the most for one "
                "argument or variable. Shorten it, or put the text in a file and pass its path."
            )
        return ResolvedValue(text, value.where, value.number)

    def filled_text(self, job: Job, value: Value) -> Text:
        parts: list[str | Variable] = []
        for part in value.template:
            if isinstance(part, Placeholder):
                parts += self.substitute(job, part.name, value.where).text
            else:
                parts.append(part)
        return join(parts)

    def substitute(self, job: Job, name: str, where: str) -> ResolvedValue:
        """As `lookup`, with a limit on the total, so that a small file cannot fill the memory."""
        value = self.lookup(job, name, where)
        total = self.filled_bytes[self.current] = self.filled_bytes.get(self.current, 0) + _size(value.text)
        if total > MAX_FILLED_BYTES:
            raise InputError(
                f"{where}: the placeholders of {self.current} come to more than {MAX_FILLED_BYTES:,} bytes. "
                "Put the long text in a file, and pass its path."
            )
        return value

    def lookup(self, job: Job, name: str, where: str) -> ResolvedValue:
        """The value of the placeholder `name`, as written in `job`."""
        owner, _, key = name.rpartition(".")
        if owner == "gate":
            if job.name != self.current:
                raise InputError(f"{where}: {self.current} cannot use what the gate of {job.name} picks.")
            return gate_value(job, key, where)
        other = self.config.job(owner, where) if owner else job
        if key == "out":
            return ResolvedValue((OUT if other.name == self.current else self.folder(other, key, where),))
        if name == "python":
            return ResolvedValue((PYTHON,))
        if name == "port" and "port" not in job.params and job.server:
            return ResolvedValue((PORT,), number=0)
        if name == "seed":
            if not (job.seeded and self.config.jobs[self.current].seeded):
                raise InputError(
                    f"{where}: {{{{ seed }}}} is used by a job with `seeded: false`. Remove one."
                )
            return ResolvedValue((SEED,), number=0)
        if name in ("flags", "hydra") or key == "outs":
            raise InputError(f"{where}: {{{{ {name} }}}} can only stand in a command, as a word of its own.")
        if key not in other.params:
            known = [*other.params, *(["out"] if owner else RESERVED)]
            raise InputError(f'{where}: "{name}" is not defined for {job.name}. {suggest(key, known)}')
        return self.value(other, other.params[key]) or ResolvedValue(())

    def command(
        self, job: Job, words: Sequence[Value], values: Mapping[str, ResolvedValue | None]
    ) -> Command:
        """Each word as literal text and what replaces each placeholder."""
        command = []
        for word in words:
            parts = [
                part if isinstance(part, str) else self.substitution(job, part.name, word.where, values)
                for part in word.template
            ]
            command.append(tuple(parts))
        return tuple(command)

    def substitution(
        self, job: Job, name: str, where: str, values: Mapping[str, ResolvedValue | None]
    ) -> Substitution:
        if name == "flags":
            if not self.lenient:
                check_false_flags(job, values)
            return Substitution(name, tuple(flag_words(job, values).values()))
        if name == "hydra":
            if self.lenient:
                job = replace(job, hydra=tuple(override._replace(conditions=()) for override in job.hydra))
            words = self.evaluator(job).hydra_overrides()
            return Substitution(name, tuple(words.values()), keys=tuple(words))
        if name.endswith(".outs"):
            folder = self.folder(self.config.job(name.removesuffix(".outs"), where), "outs", where)
            return Substitution(name, tuple((folder, f"/{run_name(seed)}") for seed in self.seeds))
        text, _, number = self.substitute(job, name, where)
        is_whole = type(number) is int and text in ((SEED,), (PORT,), (str(number),))
        return Substitution(name, (text,), is_whole or self.lenient)

    def output(self, job: Job, value: Value) -> ResolvedValue:
        """An output is in the run's folder, unless it starts with /, ./, ../, a variable or a `path`."""
        filled, first = self.fill(job, value), value.template[0] if value.template else ""
        if not filled.text and not self.lenient:
            raise InputError(f"{value.where}: an output of {job.name} is empty. Name a file.")
        start = filled.text[0] if filled.text else ""
        owner, _, key = first.name.rpartition(".") if isinstance(first, Placeholder) else ("", "", "")
        param = (self.config.jobs.get(owner, job) if owner else job).params.get(key)
        is_anchored = start.startswith(("/", "./", "../")) if isinstance(start, str) else start != SEED
        if is_anchored or (param and param.type == "path"):
            return filled
        return ResolvedValue(join((OUT, "/", *filled.text)), filled.where, filled.number)


def _size(text: Text) -> int:
    written = as_written(text)
    return len(written) if written.isascii() else len(written.encode(errors="replace"))


@lru_cache(1024)
def _holds_secret(text: str, name: str = "") -> bool:
    return is_secret(name, text) or any(written_secrets(text))


def refuse_secrets(
    job: Job,
    values: Mapping[str, ResolvedValue | None],
    env: Mapping[str, Text],
    command: Command,
) -> None:
    """Refuse a secret wherever it would be copied into a script, a record or a folder's name."""
    places = []
    for name, value in values.items():
        if value and value.number is None:
            # A path named `token`, say, only points to a secret, so its name is not held against it.
            telling_name = "" if job.params[name].type == "path" else name
            places.append((value.where, f"the parameter {name}", as_written(value.text), telling_name))
    places += [
        (job.env[name].where, f"{name} in `env`", as_written(text), name) for name, text in env.items()
    ]
    if job.setup:
        places.append((job.setup.where, "`setup`", job.setup.text(), ""))
    places.append((job.command[0].where, "the command", spelt_command(command, as_written), ""))
    for where, what, text, name in places:
        if _holds_secret(text, name):
            variable = name.upper().replace("-", "_") if is_secret(name, text) else "NAME"
            raise InputError(
                f"{where}: {what} holds a secret, which would be copied into scripts and records. Remove it, "
                f"export it as {variable}, and give {job.name} `secrets: [{variable}]`. "
                "The program then finds it in its environment."
            )
