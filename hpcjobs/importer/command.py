"""Convert a script's body into a job's `command`, `params` and `env`.

A statement is taken out of the shell only if that cannot change what the script does.
"""

from __future__ import annotations

import re
import shlex

from ..config.params import RESERVED
from ..config.text import Placeholder, Template, Variable
from ..records.layout import format_seeds
from .analysis import HOST_VARIABLES, SEED, SUBMIT_DIR, Step, Variables
from .job_yaml import JobBuilder, escape


class Parameters:
    """Turns the script's variables into the job's parameters, and writes values in the job's syntax."""

    def __init__(self, variables: Variables, builder: JobBuilder) -> None:
        self.variables = variables
        self.builder = builder
        self.names: dict[str, str] = {}  # The parameter of each variable.

    def is_portable(self, value: Template) -> bool:
        """Whether the value does not depend on the folder of submission."""
        return SUBMIT_DIR not in self.variables.flat(value)

    def is_seed(self, value: Template) -> bool:
        return self.variables.flat(value) == (SEED,)

    def add(self, variable: str, value: Template) -> str:
        """Add a parameter for a variable, and return its placeholder."""
        if self.is_seed(value):
            return "{{ seed }}"
        name = variable.lower()
        while name in RESERVED or name in self.builder.fields.get("params", {}):
            name = f"script_{name}"
        parts = self.variables.inline(value, self.names)
        # Only a `path` expands variables. Use it for nothing else, since a container would mount its folder.
        is_path = any(isinstance(part, Variable) for part in parts)
        text = self.text(parts, is_path)
        self.builder.put(("params", name), {"type": "path", "default": text} if is_path else text)
        self.names[variable] = name
        return f"{{{{ {name} }}}}"

    def key(self, step: Step) -> tuple[str, ...]:
        """The job's key for an assignment, which is where its comments go."""
        name = next(iter(step.assigned))
        return ("params", self.names[name]) if name in self.names else ("env", name)

    def in_env(self, name: str, value: Template, is_read: bool) -> str:
        """The text for an entry of `env`.

        `env` expands no variable, and other keys cannot refer to it. If either is needed, the value becomes
        a parameter.
        """
        has_variable = any(isinstance(part, Variable) for part in self.variables.inline(value, self.names))
        return self.add(name, value) if is_read or has_variable else self.text(value)

    def text(self, value: Template, is_path: bool = False) -> str:
        """The value as a YAML string."""
        parts = self.variables.inline(value, self.names)
        return "".join(
            escape(part.replace("$", "$$") if is_path else part)
            if isinstance(part, str)
            else self.reference(part, after)
            for part, after in zip(parts, [*parts[1:], ""], strict=False)
        )

    def word(self, value: Template) -> str:
        """The value as one shell word."""
        pieces = []
        for part in self.variables.inline(value, self.names):
            if isinstance(part, str):
                pieces.append(escape(shlex.quote(part)))
            elif isinstance(part, Variable):
                pieces.append(f'"{part.spelling}"')
            else:
                pieces.append(self.reference(part, ""))
        return "".join(pieces) or "''"

    def quoted(self, value: Template) -> str:
        """The value as one shell word in double quotes."""
        parts = self.variables.inline(value, self.names)
        pieces = [
            escape(re.sub(r'([$`"\\])', r"\\\1", part))
            if isinstance(part, str)
            else self.reference(part, "a")
            for part in parts
        ]
        return f'"{"".join(pieces)}"'

    def reference(self, part: Placeholder | Variable, after: object) -> str:
        """`{{ name }}` or `$NAME`. The latter gets braces if the text `after` it would extend the name."""
        if isinstance(part, Placeholder):
            return f"{{{{ {'seed' if part == SEED else self.names[part.name]} }}}}"
        return part.spelling if isinstance(after, str) and re.match(r"\w", after) else f"${part.name}"

    def guess_result(self, steps: list[Step], folder: str, is_seeded: bool) -> None:
        """Set `result` if the script names exactly one JSON output, and each seed has its own."""
        found = [(step, value) for step in steps for value in step.results]
        flat = self.variables.flat(found[0][1]) if len(found) == 1 else ()
        if not flat or (is_seeded and SEED not in flat) or SUBMIT_DIR in flat[1:]:
            self.builder.notes.append(
                (0, "for `collect`, add `result:` with the JSON file that each seed writes.")
            )
            return
        step, value = found[0]
        parts = self.variables.inline(value, self.names)
        first = parts[0]
        if first == SUBMIT_DIR:
            text = ("." if folder == "." else f"./{folder}") + self.text(parts[1:], is_path=True)
        elif not isinstance(flat[0], Variable) and not str(flat[0]).startswith("/") and folder != ".":
            text = f"./{folder}/{self.text(parts, is_path=True)}"
        elif isinstance(first, Placeholder) and first != SEED:
            own = self.variables.inline(self.variables.values[first.name], self.names)
            self.builder.put(
                ("params", self.names[first.name]), {"type": "path", "default": self.text(own, True)}
            )
            text = self.text(parts, is_path=True)
        else:
            text = self.text(parts, is_path=True)
            text = text if text.startswith(("/", "$", "./", "../")) else f"./{text}"
        self.builder.put(("result",), text)
        note = "`result` is the file that this writes. A run that does not write it has failed."
        self.builder.notes.append((step.statement.line, note))


THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def lift_preamble(steps: list[Step], builder: JobBuilder, flags: set[str]) -> list[Step]:
    """Move the leading `set -e`, `cd` and `module load` into `flags` and the job. Returns the other steps."""
    rest: list[Step] = []
    is_early = True  # No step so far can affect what these do.
    for step in steps:
        if is_early and step.kind == "options":
            flags.update(step.words)
            builder.add_comments(("command",), step.comments)
        elif (
            is_early
            and step.kind == "cd_to_submit_dir"
            and "PROJECT_DIR" not in {n for s in rest for n in s.assigned}
        ):
            builder.add_comments(("command",), step.comments)
        elif is_early and step.kind == "modules":
            builder.put(("modules",), [*builder.fields.get("modules", []), *step.words])
            builder.add_comments(("modules",), step.comments)
        else:
            is_private = not step.is_export and not any(
                map(HOST_VARIABLES.fullmatch, set(step.assigned) - {"PROJECT_DIR"})
            )
            is_quiet = step.kind in ("echo", "cd_to_submit_dir") or only_makes_folders(step)
            is_quiet |= _names_a_job_folder(step, {name for other in rest for name in other.assigned})
            is_early &= is_quiet or (step.kind == "assign" and is_private)
            rest.append(step)
    return rest


def _names_a_job_folder(step: Step, known: set[str]) -> bool:
    """Whether it only sets a variable of its own, from what no module changes, like /tmp/$SLURM_JOB_ID."""
    names = [word.text.partition("=")[0] for c in step.statement.commands for word in c.assignments]
    is_stable = all(name.startswith("SLURM_") for name in step.mentions - known - {"USER", "HOME"})
    return step.only_sets_variables and is_stable and not any(map(HOST_VARIABLES.fullmatch, names))


def relax_options(flags: set[str]) -> list[str]:
    """Shell that turns off those of a job's options, `set -euo pipefail`, that the script does not have."""
    letters = "".join(letter for letter in "eu" if letter not in flags)
    words = [f"+{letters}"] if letters else []
    if "pipefail" not in flags:
        words.append("+o pipefail")
    return [f"set {' '.join(words)}"] if words else []


def extra_thread_limits(builder: JobBuilder, setup: str = "") -> list[str]:
    """The thread limits that every job gets, and that the script does not set itself."""
    return [name for name in THREAD_LIMITS if name not in builder.fields.get("env", {}) and name not in setup]


def unset_command(names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"unset {' '.join(names)}  # hpcjobs would set {'these' if len(names) > 1 else 'it'}"]


def command_lines(steps: list[Step], params: Parameters, builder: JobBuilder) -> list[str]:
    """The lines of the command. Plain assignments become parameters or `env`, and the rest is copied."""
    lines: list[str] = []
    kept: list[Step] = []
    is_early = True  # No program has run yet, so an export can move to `env`.
    read: set[str] = set()
    has_hidden_readers = any(step.may_use_any_variable for step in steps)
    for index, step in enumerate(steps):
        is_plain = step.kind == "assign" and not any(map(HOST_VARIABLES.fullmatch, step.assigned))
        is_plain = is_plain and all(_uses_only_parameters(params, step, name) for name in step.assigned)
        later = {name for other in steps[index + 1 :] for name in other.mentions} if is_plain else set()
        # A variable that nothing reads would be a parameter with no effect.
        is_plain &= step.is_export or has_hidden_readers or not (later | read).isdisjoint(step.assigned)
        if is_plain and step.is_export and is_early and read.isdisjoint(step.assigned):
            for name, value in step.assigned.items():
                builder.put(("env", name), params.in_env(name, value, name in later or step.had_default))
            builder.add_comments(params.key(step), step.comments)
            note_default(step, params, builder)
        elif is_plain:
            words = [f"{name}={params.add(name, value)}" for name, value in step.assigned.items()]
            line = " ".join(["export", *words] if step.is_export else words)
            lines += [*map(escape, step.lines_above), "  ".join([line, *map(escape, step.trailing_comments)])]
            note_default(step, params, builder)
        else:
            lines += map(escape, [*step.lines_above, step.text])
            kept.append(step)
            is_early &= runs_no_program(step)
            read |= step.mentions
    note_shell(kept, "command", builder)
    return lines


def runs_no_program(step: Step) -> bool:
    """An export may move past such a step."""
    is_quiet = step.kind in ("assign", "echo", "cd_to_submit_dir")
    return is_quiet or step.only_sets_variables or only_makes_folders(step)


def only_makes_folders(step: Step) -> bool:
    is_simple = step.statement.is_simple and "$(" not in step.text and "`" not in step.text
    return is_simple and step.names <= {"mkdir", "chmod"}


def _uses_only_parameters(params: Parameters, step: Step, name: str) -> bool:
    """Whether the value refers only to parameters. Otherwise it would duplicate another variable."""
    value, values = step.assigned[name], params.variables.values
    others = {getattr(part, "name", "") for part in value} & values.keys()
    return params.is_portable(value) and all(n in params.names or params.is_seed(values[n]) for n in others)


def note_default(step: Step, params: Parameters, builder: JobBuilder) -> None:
    for name in step.assigned:
        if step.had_default and name in params.names:
            note = f"${name} no longer comes from your environment. To change it: {params.names[name]}=VALUE"
            builder.notes.append((step.statement.line, note))


def note_shell(steps: list[Step], key: str, builder: JobBuilder) -> None:
    """Tell the user which lines were kept as shell."""
    numbers = [n for step in steps for n in range(step.statement.line, step.statement.last_line + 1)]
    if numbers:
        lines = f"{'lines' if len(numbers) > 1 else 'line'} {format_seeds(numbers).replace(',', ', ')}"
        builder.notes.append((numbers[0], f"kept as shell, in `{key}`: {lines}."))
