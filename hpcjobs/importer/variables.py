"""What a script's words and variables hold, where that is plain without running it."""

from __future__ import annotations

import re
from collections import Counter

from ..bash import ASSIGNMENT, Shell, split_quotes
from ..config.text import Placeholder, Template, Variable, join

INDEX = "SLURM_ARRAY_TASK_ID"
SEED = Placeholder(INDEX)
HERE = Variable("PWD", "${PWD}")
MOST_CHARACTERS = 4096
# The same on the login node and on every compute node.
_OUTSIDE = ("USER", "HOME", "SCRATCH", "PROJECT")
_CURRENT = r"\.|\$PWD|\$\{PWD\}|\$\(pwd\)"
_SUBMITTED = rf"\$\{{SLURM_SUBMIT_DIR(?::-(?:{_CURRENT})|:\?[\w ]*)?\}}|\$SLURM_SUBMIT_DIR\b"
SUBMIT_FOLDER = re.compile(rf"\$\{{PROJECT_DIR:-(?:{_SUBMITTED}|{_CURRENT})\}}|{_SUBMITTED}")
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
    """Arithmetic needs no $ before a name."""
    is_loose = "((" in text or "[" in text or "let " in text
    return set(re.findall(r"[A-Za-z_]\w*" if is_loose else r"\$\{?[#!]?([A-Za-z_]\w*)", text))


class Variables:
    """In a value, a Placeholder stands for another of the script's variables."""

    def __init__(self, shell: Shell) -> None:
        self.values: dict[str, Template] = {}
        self.trusted: set[str] = set()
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
        return self.inline(value, ())

    def inline(self, value: Template, spared: tuple[str, ...] | dict[str, str]) -> Template:
        parts: list[str | Placeholder | Variable] = []
        for part in value:
            is_inlined = isinstance(part, Placeholder) and part != SEED and part.name not in spared
            parts += self.inline(self.values[part.name], spared) if is_inlined else [part]  # type: ignore[union-attr]
        return join(parts)

    def assignment(self, text: str) -> tuple[str, Template | None]:
        match = ASSIGNMENT.match(text)
        if not match or match[0] != f"{match[1]}=" or self.times_set[match[1]] != 1:
            return re.split(r"\W", text)[0], None
        return match[1], self.word(text[match.end() :], is_split=False)

    def word(self, text: str, is_split: bool = True) -> Template | None:
        """None if bash would compute it, or might make several words of it."""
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
        return value if is_usable and self.size(value) <= MOST_CHARACTERS else None

    def size(self, value: Template) -> int:
        """Each reference counts, so that no chain of them is long either."""
        total, parts = 0, list(value)
        while parts and total <= MOST_CHARACTERS:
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
            return "" if escaped == "\n" else "\\" * (in_quotes and escaped not in '$`"\\') + escaped
        if plain := match["plain"]:
            return (
                plain if in_quotes or not re.search(r"[*?\[{~()<>]" if is_split else "[~()]", plain) else None
            )
        name = match["index"] or match["braced"] or match["bare"]
        if name not in self.trusted:
            known = {INDEX: SEED, "PROJECT_DIR": HERE, **{n: Variable(n, f"${{{n}}}") for n in _OUTSIDE}}
            return None if self.times_set[name] else known.get(name)  # type: ignore[return-value]
        flat = self.flat(self.values[name])
        splits = not flat or any(isinstance(part, str) and re.search(r"[\s*?\[]", part) for part in flat)
        return None if splits and is_split and not in_quotes else Placeholder(name)
