"""Work out, without running a script, what each statement does and what its variables hold."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container

from ..bash import ASSIGNMENT, Shell, split_quotes
from ..config.text import Placeholder, Template, Variable, join

INDEX = "SLURM_ARRAY_TASK_ID"
SEED = Placeholder(INDEX)
HERE = Variable("PWD", "${PWD}")  # The folder of submission.
MAX_VALUE_LENGTH = 4096
# Environment variables that are the same on the login node and on every compute node.
_STABLE_VARIABLES = ("USER", "HOME", "SCRATCH", "PROJECT")
_CURRENT_DIR = r"\.|\$PWD|\$\{PWD\}|\$\(pwd\)"
_SUBMIT_DIR = rf"\$\{{SLURM_SUBMIT_DIR(?::-(?:{_CURRENT_DIR})|:\?[\w ]*)?\}}|\$SLURM_SUBMIT_DIR\b"
SUBMIT_FOLDER = re.compile(rf"\$\{{PROJECT_DIR:-(?:{_SUBMIT_DIR}|{_CURRENT_DIR})\}}|{_SUBMIT_DIR}")
_PIECE = re.compile(
    rf"(?P<here>{SUBMIT_FOLDER.pattern})"
    rf"|\$\{{(?P<index>{INDEX})(?::?[-?][\w .,:;=()/-]*)\}}"
    rf"|\$\{{(?P<braced>[A-Za-z_]\w*)\}}|\$(?P<bare>[A-Za-z_]\w*)"
    r"""|\\(?P<escaped>.)|(?P<plain>[^$`\\"]+)""",
    re.ASCII | re.DOTALL,
)
_SETTERS = {
    *("export", "declare", "local", "readonly", "typeset", "unset", "read", "for", "select", "let"),
    *("getopts", "mapfile", "readarray"),
}


def mentions(text: str) -> set[str]:
    """The variables that the text may read. In arithmetic, any name may be one, since it needs no $."""
    is_loose = "((" in text or "[" in text or "let " in text
    return set(re.findall(r"[A-Za-z_]\w*" if is_loose else r"\$\{?[#!]?([A-Za-z_]\w*)", text))


class Variables:
    """The values of the variables that the script sets exactly once.

    A value is a Template, in which a Placeholder stands for another of the script's variables, and a
    Variable for one of the environment.
    """

    def __init__(self, shell: Shell) -> None:
        self.values: dict[str, Template] = {}
        self.trusted: set[str] = set()  # Those that no `source` or `eval` can have changed since.
        self.times_set: Counter[str] = Counter()
        for command in shell.commands:
            is_setter = command.name in _SETTERS or command.texts[:2] == ["printf", "-v"]
            for word in command.assignments + (command.words[1:] if is_setter else []):
                self.times_set[re.split(r"\W", word.text.lstrip("\"'"))[0]] += 1
            for text in (word.text for word in command.assignments + command.words):
                self.times_set.update(re.findall(r"\$\{(\w+):?=", text))
                if "((" in text:
                    self.times_set.update(
                        re.findall(r"\b(\w+) ?(?:\+\+|--|[-+*/%]?=)", text[text.index("((") :])
                    )

    def define(self, name: str, value: Template) -> None:
        self.values[name] = value
        self.trusted.add(name)

    def flat(self, value: Template) -> Template:
        """Replace each of the script's variables by its value."""
        return self.inline(value, ())

    def inline(self, value: Template, keep: Container[str]) -> Template:
        """Like `flat`, but keep the variables in `keep` as placeholders."""
        parts: list[str | Placeholder | Variable] = []
        for part in value:
            if isinstance(part, Placeholder) and part != SEED and part.name not in keep:
                parts += self.inline(self.values[part.name], keep)
            else:
                parts.append(part)
        return join(parts)

    def assignment(self, text: str) -> tuple[str, Template | None]:
        """The name in `NAME=word`, and its value if that is known and never changes."""
        match = ASSIGNMENT.match(text)
        if not match or match[0] != f"{match[1]}=" or self.times_set[match[1]] != 1:
            return re.split(r"\W", text)[0], None
        return match[1], self.word(text[match.end() :], is_split=False)

    def word(self, text: str, is_split: bool = True) -> Template | None:
        """The value of a shell word. None if bash would compute it, or might split it into several words."""
        parts: list[str | Placeholder | Variable] = []
        pieces = split_quotes(re.sub(r"^~(?=/|$)", '"${HOME}"', text))
        if pieces is None:
            return None
        for quote, content in pieces:
            if quote == "'":
                parts.append(content)
                continue
            offset = 0
            while offset < len(content):
                match = _PIECE.match(content, offset)
                part = self.piece(match, bool(quote), is_split) if match else None
                if not match or part is None:
                    return None
                parts.append(part)
                offset = match.end()
        value = join(parts)
        is_usable = all(part.isprintable() and part[0] != "~" for part in value if isinstance(part, str))
        return value if is_usable and self.size(value) <= MAX_VALUE_LENGTH else None

    def size(self, value: Template) -> int:
        """Roughly the expanded length. Each reference counts as 100, which also limits chains."""
        total, parts = 0, list(value)
        while parts and total <= MAX_VALUE_LENGTH:
            part = parts.pop()
            total += len(part) if isinstance(part, str) else 100
            parts += self.values.get(part.name, ()) if isinstance(part, Placeholder) else ()
        return total

    def piece(
        self, match: re.Match[str], in_quotes: bool, is_split: bool
    ) -> str | Placeholder | Variable | None:
        if match["here"]:
            return HERE
        if escaped := match["escaped"]:
            if escaped == "\n":
                return ""
            return match[0] if in_quotes and escaped not in '$`"\\' else escaped
        if plain := match["plain"]:
            special = r"[*?\[{~()<>]" if is_split else "[~()]"
            return plain if in_quotes or not re.search(special, plain) else None
        name = match["index"] or match["braced"] or match["bare"]
        if name not in self.trusted:
            known = {
                INDEX: SEED,
                "PROJECT_DIR": HERE,
                **{n: Variable(n, f"${{{n}}}") for n in _STABLE_VARIABLES},
            }
            return None if self.times_set[name] else known.get(name)  # type: ignore[return-value]
        flat = self.flat(self.values[name])
        splits = not flat or any(isinstance(part, str) and re.search(r"[\s*?\[]", part) for part in flat)
        return None if splits and is_split and not in_quotes else Placeholder(name)
