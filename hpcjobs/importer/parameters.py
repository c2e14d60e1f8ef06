"""Convert a script's body into a job's `command`, `params` and `env`.

A statement is taken out of the shell only if that cannot change what the script does.
"""

from __future__ import annotations

import re
import shlex

from ..config.params import RESERVED
from ..config.text import Placeholder, Template, Variable
from .draft import Draft, escape
from .steps import Step
from .variables import HERE, SEED, Variables


class Parameters:
    """Turns the script's variables into the job's parameters, and writes values in the job's syntax."""

    def __init__(self, variables: Variables, draft: Draft) -> None:
        self.variables = variables
        self.draft = draft
        self.names: dict[str, str] = {}  # The parameter of each variable.

    def is_portable(self, value: Template) -> bool:
        """Whether the value does not depend on the folder of submission."""
        return HERE not in self.variables.flat(value)

    def is_seed(self, value: Template) -> bool:
        return self.variables.flat(value) == (SEED,)

    def add(self, variable: str, value: Template) -> str:
        """Add a parameter for a variable, and return its placeholder."""
        if self.is_seed(value):
            return "{{ seed }}"
        name = variable.lower()
        while name in RESERVED or name in self.draft.fields.get("params", {}):
            name = f"script_{name}"
        parts = self.variables.inline(value, self.names)
        # Only a `path` expands variables. Use it for nothing else, since a container would mount its folder.
        is_path = any(isinstance(part, Variable) for part in parts)
        text = self.text(parts, is_path)
        self.draft.put(("params", name), {"type": "path", "default": text} if is_path else text)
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
        if not flat or (is_seeded and SEED not in flat) or HERE in flat[1:]:
            self.draft.notes.append(
                (0, "for `collect`, add `result:` with the JSON file that each seed writes.")
            )
            return
        step, value = found[0]
        parts = self.variables.inline(value, self.names)
        first = parts[0]
        if first == HERE:
            text = ("." if folder == "." else f"./{folder}") + self.text(parts[1:], is_path=True)
        elif not isinstance(flat[0], Variable) and not str(flat[0]).startswith("/") and folder != ".":
            text = f"./{folder}/{self.text(parts, is_path=True)}"
        elif isinstance(first, Placeholder) and first != SEED:
            own = self.variables.inline(self.variables.values[first.name], self.names)
            self.draft.put(
                ("params", self.names[first.name]), {"type": "path", "default": self.text(own, True)}
            )
            text = self.text(parts, is_path=True)
        else:
            text = self.text(parts, is_path=True)
            text = text if text.startswith(("/", "$", "./", "../")) else f"./{text}"
        self.draft.put(("result",), text)
        note = "`result` is the file that this writes. A run that does not write it has failed."
        self.draft.notes.append((step.statement.line, note))
