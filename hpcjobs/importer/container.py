"""Convert a script that ends in one Apptainer call into a job's `container`, `setup`, `env` and `command`."""

from __future__ import annotations

import re
from dataclasses import replace

from ..config.text import Template, placeholder_names
from .analysis import HOST_VARIABLES, SEED, Step, mentions
from .command import (
    THREAD_LIMITS,
    Parameters,
    extra_thread_limits,
    note_default,
    note_shell,
    only_makes_folders,
    relax_options,
    runs_no_program,
    unset_command,
)
from .job_yaml import JobBuilder, escape
from .script import ApptainerCall, Script

_PREFIX = "APPTAINERENV_"
# Variables that `container` overrides, or that would change how it starts Apptainer.
_SET_BY_CONTAINER = re.compile(
    r"(?:OMP|OPENBLAS|MKL)_NUM_THREADS|\$\{?PYTHON(PATH|HOME)"
    r"|(APPTAINER|SINGULARITY)_(MOUNT|PWD|CWD|CLEANENV|CONTAINALL|COMPAT)\b"
)
_ALL_CORES = re.compile(
    r"""\w+_NUM_THREADS=("?)\$(SLURM_CPUS_PER_TASK|\{SLURM_CPUS_PER_TASK(:?-\d+)?\})\1(?=\s|$)"""
)
_ENV_PAIR = r"[A-Za-z_]\w*=(?:[\w/.:@+-]|\$[A-Za-z_]|\$\{\w+\})*"
_ENV_LIST = re.compile(rf'("?)({_ENV_PAIR}(?:,{_ENV_PAIR})*)\1', re.ASCII)
# Any other path may exist only in the image, where the keys of `container` cannot name it.
_ON_HOST = re.compile(r"\$[{A-Z]|/(scratch|home|project)/")
_LAVAPIPE = "/share/vulkan/icd.d/lvp_icd.x86_64.json"
_RENDER_FOLDERS = ("XDG_RUNTIME_DIR", "MESA_SHADER_CACHE_DIR")


class NotConvertible(Exception):
    """The call has to stay in the shell. The message says why."""


class ContainerPlan:
    """The constructor plans the conversion, or raises NotConvertible. Only `write` changes the job.

    Each step before the call is either kept on the host, in `setup`, or lifted into the job's keys.
    """

    def __init__(
        self, steps: list[Step], step: Step, call: ApptainerCall, params: Parameters, script: Script
    ) -> None:
        self.step, self.call, self.params = step, call, params
        self.has_cpus = "cpus-per-task" in script.options
        self.variables = params.variables
        self.before, self.after = steps[: steps.index(step)], steps[steps.index(step) + 1 :]
        self.check_call(bool(script.gpus))
        self.dropped: list[Step] = []  # Those whose work the job's keys do.
        self.split_env_lists()
        call = self.call
        self.kept = self.needed_on_host()
        self.on_host = {name for kept in self.kept for name in kept.assigned}
        self.image, *self.arguments = (self.lifted(word.text) for word in call.arguments)
        self.binds = [self.lifted(text or "") for name, text in call.options if name in ("-B", "--bind")]
        if any(SEED in self.variables.flat(value) for value in (self.image, *self.binds)):
            raise NotConvertible("its image or a bind depends on the seed")
        for echo in self.after:
            if echo.kind != "echo" or not all(map(self.can_lift, echo.resolved.values())):
                raise NotConvertible(f"line {echo.statement.line} must run on the host after it")
        self.env = dict(self.read_env(text or "") for name, text in call.options if name == "--env")
        self.keys: dict[str, str] = {}  # Of `container`, beside the image and the binds.
        self.in_keys: list[Template | None] = [self.image, *self.binds]
        self.find_python()
        self.find_software_rendering()
        self.find_ca_bundle()
        for kept in self.kept:
            if self.clashes(kept.text):
                raise NotConvertible(f"line {kept.statement.line} uses a variable that `container` sets")

    def drop(self, steps: list[Step]) -> None:
        self.dropped += steps
        self.before = [step for step in self.before if step not in steps]

    def split_env_lists(self) -> None:
        """Give each variable its own --env, as Apptainer reads `--env A=1,B=2` or such a list in $NAME."""
        options: list[tuple[str, str | None]] = []
        for name, text in self.call.options:
            match = _ENV_LIST.fullmatch(self.take_list(text or "")) if name == "--env" else None
            if not match or (match[0] == text and "," not in text):
                options.append((name, text))
                continue
            for pair in match[2].split(","):
                options.append((name, f'"{pair}"'))
                self.step.resolved[f'"{pair}"'] = self.variables.word(f'"{pair}"')
        self.call = replace(self.call, options=options)

    def take_list(self, text: str) -> str:
        """If the word is a variable that holds a list and has no other use, drop it and return the list."""
        match = re.fullmatch(r'("?)\$\{?(\w+)\}?\1', text)
        if not match or self.variables.times_set[match[2]] != 1:
            return text
        name = match[2]
        users = [step for step in (*self.before, self.step, *self.after) if name in step.mentions]
        if users != [self.step] or len(re.findall(rf"\$\{{?{name}\b", self.step.text)) > 1:
            return text
        for index, step in enumerate(self.before):
            variable, _, value = (
                step.statement.commands[0].text.partition("=") if step.names else ("", "", "")
            )
            if step.only_sets_variables and variable == name and _ENV_LIST.fullmatch(value):
                later = {
                    word for other in self.before[index + 1 :] for word in re.findall(r"\w+", other.text)
                }
                if later.isdisjoint(mentions(value)):
                    self.drop([step])
                    return value
        return text

    def env_text(self, name: str) -> str:
        """The value of an --env as a key's path. Empty unless it is the same for every run."""
        value = self.env.get(name)
        is_fixed = isinstance(value, tuple) and SEED not in self.variables.flat(value)
        return self.path(value) if isinstance(value, tuple) and is_fixed else ""

    def take_env(self, *names: str) -> None:
        values = [self.env.pop(name) for name in names]
        self.in_keys += [value for value in values if isinstance(value, tuple)]

    def find_python(self) -> None:
        program = self.arguments[0]
        path = "" if SEED in self.variables.flat(program) else self.path(program)
        if _ON_HOST.match(path) and re.search(r"/bin/python[\d.]*$", path):
            self.keys["python"] = path
            self.in_keys.append(self.arguments.pop(0))

    def find_ca_bundle(self) -> None:
        path = self.env_text("SSL_CERT_FILE")
        if _ON_HOST.match(path) and path == self.env_text("REQUESTS_CA_BUNDLE"):
            self.keys["ca_bundle"] = path
            self.take_env("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")

    def find_software_rendering(self) -> None:
        """Recognise the variables that `render` sets. `software` would also change the lighting."""
        driver = self.env_text("VK_ICD_FILENAMES")
        folder = driver.removesuffix(_LAVAPIPE)
        libraries = re.fullmatch(
            rf"{re.escape(folder)}/lib(?::([^:]+))?:/\.singularity\.d/libs", self.env_text("LD_LIBRARY_PATH")
        )
        same = {"VK_DRIVER_FILES": driver, "LIBGL_ALWAYS_SOFTWARE": "1", "LP_NUM_THREADS": "1"}
        if folder == driver or not libraries or any(self.env_text(n) != text for n, text in same.items()):
            return
        paths = {"render_libs": folder} | ({"native_libs": libraries[1]} if libraries[1] else {})
        if all(map(_ON_HOST.match, paths.values())):
            self.keys |= {"render": "software-unlit", **paths}
            self.take_env("VK_ICD_FILENAMES", "LD_LIBRARY_PATH", *same)
            self.drop_render_folders()

    def drop_render_folders(self) -> None:
        """Drop the shell that makes a job's own folders for Mesa, if they serve nothing else."""
        computed = {name: text for name, text in self.env.items() if isinstance(text, str)}
        folders = [name for name in _RENDER_FOLDERS if name in computed]
        names = {name for folder in folders for name in mentions(computed.pop(folder))}
        if len(names) != 1 or any(names & mentions(text) for text in computed.values()):
            return
        (name,) = names
        steps = [step for step in self.kept if re.search(rf"\b{name}\b", step.text)]
        if not steps or not re.match(rf"\s*{name}=\S*SLURM_(JOB_ID|TMPDIR)\S*\s*(#.*)?$", steps[0].text):
            return
        for step in steps[1:]:
            words = step.statement.commands[0].texts[1:]
            if not only_makes_folders(step) or not all(
                re.match(rf'-|\d+$|"?\$\{{?{name}\b', w) for w in words
            ):
                return
        self.take_env(*folders)
        self.drop(steps)
        self.kept = [step for step in self.kept if step not in steps]

    def may_read_on_host(self, name: str) -> bool:
        """Whether `setup` may read this variable of the environment."""
        texts = [*(step.text for step in self.kept), *(v for v in self.env.values() if isinstance(v, str))]
        return any(name in text for text in texts) or not all(map(runs_no_program, self.kept))

    def is_in_banner(self, step: Step) -> bool:
        """Whether it is like `echo "dataset: $DATASET"`. A job's log shows its seed and every parameter."""
        values = [value or () for value in step.resolved.values()][1:]
        if step.kind != "echo" or step.comments or len(values) != 1 or len(values[0]) != 2:
            return False
        label = values[0][0]
        is_labelled = isinstance(label, str) and bool(re.fullmatch(r"\w+: +", label))
        return is_labelled and bool(
            _names([values[0]]) & _names([*self.arguments]) or self.params.is_seed(values[0][1:])
        )

    def needed_variables(self, values: list[Template | None]) -> set[str]:
        """The variables that these values read, directly or through others."""
        names = _names(values)
        while more := _names([self.variables.values.get(name) for name in names]) - names:
            names |= more
        return names

    def clashes(self, text: str) -> bool:
        """Whether the text touches a variable that `container` sets.

        Setting one thread for each of --cpus-per-task is no clash, since `container` does the same.
        """
        return bool(_SET_BY_CONTAINER.search(_ALL_CORES.sub("", text) if self.has_cpus else text))

    def check_call(self, has_gpu: bool) -> None:
        call, names = self.call, [name for name, _ in self.call.options]
        if call.launcher or self.step.statement.commands[0].assignments:
            raise NotConvertible("something stands before it")
        if call.verb != "exec" or len(call.arguments) < 2:
            raise NotConvertible("it is not an `exec` of a program")
        for name in names:
            if name not in ("--nv", "--no-eval", "-B", "--bind", "--env"):
                raise NotConvertible(f"`container` has no key for {name}")
        if ("--nv" in names) != has_gpu:
            raise NotConvertible("`container` gives --nv to a job with a GPU, and to no other")
        for step in self.before:
            if step.kind != "cd_to_submit_dir" and not step.names.isdisjoint(
                ("cd", "pushd", "trap", "set", "exit", "exec")
            ):
                raise NotConvertible(f"line {step.statement.line} changes the folder, or how the script ends")
            if not step.names.isdisjoint(("source", ".", "eval")):
                raise NotConvertible(
                    f"line {step.statement.line} may change the folder, or a variable that `container` sets"
                )

    def needed_on_host(self) -> list[Step]:
        """The steps that cannot be lifted, the assignments that they may read, and what depends on those."""
        kept = {step for step in self.before if not self.is_liftable(step)}
        while True:
            grown = set(kept)
            read: set[str] = set()
            sees_exports = sees_all = False
            for step in reversed(self.before):
                is_read = sees_all or (sees_exports and step.is_export) or not read.isdisjoint(step.assigned)
                if step in kept or (step.kind == "assign" and is_read):
                    grown.add(step)
                    read |= step.mentions
                    sees_all |= step.may_use_any_variable
                    sees_exports |= not runs_no_program(step) and not _only_assigns(step)
            self.on_host = {name for step in grown for name in step.assigned}
            for text in (text or "" for name, text in self.call.options if name == "--env"):
                if not self.can_lift(self.env_value(text)):
                    grown |= {step for step in self.before if not mentions(text).isdisjoint(step.assigned)}
            grown |= {step for step in self.before if not all(map(self.can_lift, _values(step)))}
            if grown == kept:
                return [step for step in self.before if step in kept]
            kept = grown

    def is_liftable(self, step: Step) -> bool:
        if step.kind == "echo":  # One that prints no variable can stay where it is.
            return bool(_names(_values(step)))
        is_movable = all(
            (step.is_export and name.startswith(_PREFIX)) or not HOST_VARIABLES.fullmatch(name)
            for name in step.assigned
        )
        is_evaluated = step.is_export and any(map(self.is_evaluated, step.assigned.values()))
        return step.kind == "assign" and is_movable and not is_evaluated

    def is_evaluated(self, value: Template) -> bool:
        """Whether Apptainer would change the value: without --no-eval, it passes it through a shell."""
        return any(
            isinstance(part, str) and re.search(r"[$`\\\"]", part) for part in self.variables.flat(value)
        )

    def can_lift(self, value: Template | None) -> bool:
        if value is None or not self.params.is_portable(value):
            return False
        names = self.on_host.intersection(placeholder_names(value))
        return all(self.params.is_seed(self.variables.values[name]) for name in names)

    def lifted(self, text: str) -> Template:
        value = self.step.resolved.get(text)
        if value is None or not self.can_lift(value):
            raise NotConvertible(
                f"{text[:40]} is only known on the node, or the shell before it needs that too"
            )
        return value

    def env_value(self, text: str) -> Template | None:
        value = self.step.resolved.get(text)
        if not value or not isinstance(value[0], str) or "=" not in value[0]:
            return None
        return tuple(part for part in (value[0].partition("=")[2], *value[1:]) if part != "")

    def read_env(self, text: str) -> tuple[str, Template | str]:
        """Read one --env: its name, and its value or else the shell word that computes it on the node."""
        match, value = re.fullmatch(r"""("?)([A-Za-z_]\w*)=(.*)""", text, re.DOTALL), self.env_value(text)
        flat = self.variables.flat(value or ())
        is_list = "," in text or any(isinstance(part, str) and "," in part for part in flat)
        if not match or is_list or self.is_evaluated(flat) or "\\" in text or match[2].startswith("HPCJOBS_"):
            raise NotConvertible("Apptainer splits or expands one of its --env values")
        if value is not None and self.can_lift(value):
            return match[2], value
        if self.clashes(text.strip('"') if match[1] else text):
            raise NotConvertible(f"it computes {match[2]}, which `container` sets")
        return match[2], match[1] + match[3]

    def write(self, builder: JobBuilder, flags: set[str]) -> tuple[list[str], list[str]]:
        """Set the job's `container`, `env` and `params`, and return the lines of `setup` and of `command`."""
        params, setup, command = self.params, [], []
        lifted = [step for step in self.before if step not in self.kept]
        shown = [step for step in (*lifted, *self.after) if self.is_in_banner(step)]
        lifted = [step for step in lifted if step not in shown]
        after = [step for step in self.after if step not in shown]
        in_keys = self.needed_variables(self.in_keys)
        users = [s for s in lifted if s.is_export or s.assigned.keys() - in_keys]
        values = [*self.arguments, *(value for value in self.env.values() if isinstance(value, tuple))]
        read = self.needed_variables([*values, *(value for step in users for value in _values(step))])
        only_for_image = in_keys - read
        builder.add_comments(("container",), [comment for step in self.dropped for comment in step.comments])
        if shown:
            note = "each log shows the seed, the parameters and the result, so the echo of these is not kept."
            builder.notes.append((shown[0].statement.line, note))
        for step in lifted:
            if step.kind == "echo":
                command += self.echo(step)
                continue
            for name, value in step.assigned.items():
                if step.is_export:
                    text = params.in_env(name, value, name in read or step.had_default)
                    if name.startswith(_PREFIX) or not self.is_set_inside(name):
                        builder.put(("env", name.removeprefix(_PREFIX)), text)
                elif name not in only_for_image:
                    params.add(name, value)
                if name in in_keys and name in params.names:
                    note = f"the parameter `{params.names[name]}` does not change the paths in `container`."
                    builder.notes.append((step.statement.line, note))
            is_image = not only_for_image.isdisjoint(step.assigned)
            builder.add_comments(("container",) if is_image else params.key(step), step.comments)
            note_default(step, params, builder)
        for step in self.kept:
            setup += [*step.lines_above, step.text]
        for name, given in self.env.items():
            if isinstance(given, str):
                builder.fields.get("env", {}).pop(name, None)
                setup.append(f"export {_PREFIX}{name}={given}")
            else:
                builder.put(("env", name), params.in_env(name, given, is_read=False))
        builder.put(("container", "image"), self.path(self.image))
        for key, text in self.keys.items():
            builder.put(("container", key), text)
        if "render" in self.keys:
            note = "`render: software-unlit` draws as the script does. `software` also repairs the lighting."
            builder.notes.append((self.call.line, note))
        if self.binds:
            builder.put(("container", "binds"), [self.path(bind) for bind in self.binds])
        builder.add_comments(("command",), self.step.comments)
        code = "\n".join([*(step.text for step in self.kept), *self.env])
        words, threads = list(map(params.word, self.arguments)), extra_thread_limits(builder, code)
        words = ["{{ python }}", *words] if "python" in self.keys else words
        for name in THREAD_LIMITS:
            if "render" in self.keys and builder.fields.get("env", {}).get(name) == "1" and name not in code:
                del builder.fields["env"][name]  # Software rendering sets the same.
        if command or after:
            joined = words[0] + "".join((" \\\n  " if w.startswith("--") else " ") + w for w in words[1:])
            command = [*unset_command(threads), *command, joined]
        else:  # A single plain command needs no bash in the image.
            prefix = ["env", *(f"-u {name}" for name in threads)] if threads else []
            command = [" ".join(prefix + words)]
        command += [line for step in after for line in self.echo(step)]
        note_shell(self.kept, "setup", builder)
        if self.kept and (loose := relax_options(flags | {"u"})):
            setup = [*loose, *setup, "set -e -o pipefail"]
        return setup, command

    def is_set_inside(self, name: str) -> bool:
        """Whether the script sets APPTAINERENV_NAME, which wins over the host's NAME."""
        return any(re.search(rf"ENV_{name}=", step.text) for step in self.before)

    def path(self, value: Template) -> str:
        return self.params.text(self.variables.flat(value), is_path=True)

    def echo(self, step: Step) -> list[str]:
        values = [step.resolved[text] or () for text in step.statement.commands[0].texts[1:]]
        line = " ".join(["echo", *(self.params.quoted(value) for value in values)])
        return [*map(escape, step.lines_above), "  ".join([line, *map(escape, step.trailing_comments)])]


def _values(step: Step) -> list[Template | None]:
    return list(step.resolved.values() if step.kind == "echo" else step.assigned.values())


def _names(values: list[Template | None]) -> set[str]:
    return {name for value in values for name in placeholder_names(value or ())}


def _only_assigns(step: Step) -> bool:
    """Whether the step only assigns. It may run a command that reads no exported variable, like `mktemp`."""
    commands = re.findall(r"(?:\$\(|`)\s*(\w*)", step.text)
    harmless = {"", "mktemp", "date", "hostname", "dirname", "id"}
    return step.names <= {"", "export"} and set(commands) <= harmless
