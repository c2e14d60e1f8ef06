"""Put values into shell text so that they stay text, whatever they hold and wherever they stand."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..config.text import Text, Variable, join
from ..plan.groups import Slot

_BARE = re.compile(r"[\w@%+:./-]+", re.ASCII)
_FLAG = re.compile(r"--[\w-]+=", re.ASCII)
# Line breaks and other control characters, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile("([\x00-\x1f\x7f\x85\u2028\u2029\udc80-\udcff]+)")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_OPENERS = (("$((", "))"), ("$(", ")"), ("${", "}"), ("$[", "]"), ("`", "`"))
_UNSAFE = {
    "`": "inside backticks. Use $( )",
    "}": "inside ${ }. Assign it to a variable first",
    "]": "inside $[ ]. Use $(( ))",
    "$'": "inside $' '. Close the quotes first",
    "heredoc": "in a here-document. Assign it to a variable first, and use that",
    "case": "after a `case` inside $( ). Assign it to a variable first",
    "))": "in arithmetic, as it is not a whole number",
    "\\": "right after a backslash or a $. Remove that character",
}
_BREAK = " \\\n    "


def _escaped(characters: str) -> str:
    data = characters.encode(errors="surrogateescape")
    return "$'" + "".join({10: "\\n", 9: "\\t"}.get(byte, f"\\x{byte:02x}") for byte in data) + "'"


def _inside(text: Text, quote: str) -> str:
    """For a place between two `quote` characters."""
    pieces = []
    for part in text:
        if isinstance(part, Variable):
            pieces.append(f"${{{part.name}}}" if quote == '"' else f"'\"${{{part.name}}}\"'")
            continue
        for position, piece in enumerate(_UNPRINTABLE.split(part)):
            if position % 2:
                pieces.append(quote + _escaped(piece) + quote)
            else:
                pieces.append(
                    re.sub(r'([$`"\\])', r"\\\1", piece) if quote == '"' else piece.replace("'", "'\\''")
                )
    return "".join(pieces)


def quote(text: Text | str) -> str:
    """One shell word."""
    text = join([text] if isinstance(text, str) else text)
    if len(text) == 1 and isinstance(text[0], Variable) and text[0].is_optional:
        return f'${{{text[0].name}:+"${text[0].name}"}}'
    first = text[0] if text and isinstance(text[0], str) else ""
    flag = _FLAG.match(first)
    if flag:
        return flag[0] + quote(join((first[flag.end() :], *text[1:])))
    if len(text) == 1 and _BARE.fullmatch(first):
        return first
    has_variable = any(isinstance(part, Variable) for part in text)
    return f'"{_inside(text, chr(34))}"' if has_variable else f"'{_inside(text, chr(39))}'"


def words_of(parts: Sequence[str | Slot]) -> list[Text]:
    """One item of a command that is written as a list."""
    if len(parts) == 1 and isinstance(parts[0], Slot):
        return list(parts[0].words)
    for slot in (part for part in parts if isinstance(part, Slot) and part.is_list):
        raise ValueError(f"{{{{ {slot.name} }}}} stands for several words, so nothing can be joined to it.")
    return [join(p for part in parts for p in (part.words[0] if isinstance(part, Slot) else [part]))]


def plain_words(parts: Sequence[str | Slot]) -> list[Text] | None:
    """The words of a command string, if it uses nothing of the shell's but the spaces between them."""
    words: list[list[str | Slot]] = [[]]
    for part in parts:
        if isinstance(part, str) and not re.fullmatch(r"[\w@%+:,./= \t-]*", part, re.ASCII):
            return None
        for position, piece in enumerate(re.split(r"[ \t]+", part) if isinstance(part, str) else [part]):
            words += [[]] * bool(position)
            words[-1] += [piece] * (piece != "")
    words = [word for word in words if word]
    first = words[0][0]
    if isinstance(first, str) and (
        "=" in first or first in ("time", "exec", "source", ".", "exit", "cd", "eval")
    ):
        return None
    return [text for word in words for text in words_of(word)]


def format_words(words: Sequence[str]) -> str:
    """On one line if they fit, else with a line for each option."""
    if sum(len(word) + 1 for word in words) <= 90:
        return " ".join(words)
    return words[0] + "".join(
        (_BREAK if re.match(r"""--|["']?\+*\w+\.[\w.]+=""", word) else " ") + word for word in words[1:]
    )


def fill_command(parts: Sequence[str | Slot]) -> str:
    """A command string, with each value quoted for the place where it stands."""
    source = "".join(part if isinstance(part, str) else "\0" for part in parts)
    contexts = iter(_Scanner(source).contexts())
    pieces: list[str] = []
    for position, part in enumerate(parts):
        if isinstance(part, str):
            pieces.append(part)
        else:
            after = parts[position + 1] if position + 1 < len(parts) else ""
            pieces.append(
                _fill(part, next(contexts), "".join(pieces), after if isinstance(after, str) else "")
            )
    return "".join(pieces)


def _fill(slot: Slot, context: str, before: str, after: str) -> str:
    if context == "#":
        return slot.name
    if context == "))" and slot.is_whole_number:
        return _inside(slot.words[0], '"')
    if context in _UNSAFE:
        raise ValueError(f"{{{{ {slot.name} }}}} cannot be quoted safely {_UNSAFE[context]}.")
    if slot.is_list:
        if context in ('"', "'") or re.search(r"[^\s(]$", before) or re.match(r"[^\s;&|)<>]", after):
            raise ValueError(
                f"{{{{ {slot.name} }}}} stands for several words, so no quotes or text may touch it."
            )
        return _BREAK.join(map(quote, slot.words))
    text = slot.words[0]
    joins_a_name = bool(re.search(r"\$\w+$", before))
    if context in ('"', "'"):
        return '""' * (joins_a_name and context == '"') + _inside(text, context)
    # Bare, a value could become part of a name, a redirection (2>) or a brace range.
    if joins_a_name or after.startswith(("<", ">", "=")) or re.search(r"[{~]\S*$", before):
        return f'"{_inside(text, chr(34))}"'
    return quote(text)


class _Scanner:
    """Follows bash's quoting far enough to say what surrounds each NUL in the source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0
        self.stack = [""]
        self.heredocs: list[tuple[bool, str]] = []
        self.found: list[str] = []

    def contexts(self) -> list[str]:
        while self.position < len(self.source):
            self.step(self.stack[-1])
        return self.found

    def take(self, token: str) -> bool:
        found = self.source.startswith(token, self.position)
        self.position += len(token) * found
        return found

    def skip_to(self, end: int, context: str) -> None:
        self.found += [context] * self.source.count("\0", self.position, end)
        self.position = end

    def line_end(self) -> int:
        end = self.source.find("\n", self.position)
        return len(self.source) if end < 0 else end

    def here(self) -> str:
        """An unsafe construct stays unsafe inside quotes; a new $( ) is only safe outside all of them."""
        unsafe = [context for context in self.stack if context in _UNSAFE]
        return next(
            (context for context in unsafe if context != "))"), unsafe[0] if unsafe else self.stack[-1]
        )

    def step(self, top: str) -> None:
        if self.take("\0"):
            self.found.append(self.here())
        elif top == "'":
            if self.source[self.position] == "'":
                self.stack.pop()
            self.position += 1
        elif self.source.startswith(("\\", "$\0", "$$"), self.position):
            self.skip_to(self.position + 2, "\\")
        elif top and top != "case" and self.take({"$'": "'", "(": ")"}.get(top, top)):
            self.stack.pop()
        elif top in ("$'", "`") or not (self.open_expansion() or (top != '"' and self.open_in_code(top))):
            self.position += 1

    def open_expansion(self) -> bool:
        for opener, closer in _OPENERS:
            if self.take(opener):
                self.stack.append(closer)
                return True
        return False

    def open_in_code(self, top: str) -> bool:
        starts_word = self.position == 0 or self.source[self.position - 1] in " \t\n;&|("
        for opener in ("$'", "'", '"'):
            if self.take(opener):
                self.stack.append(opener)
                return True
        if top in ("}", "]"):
            return False
        if "))" not in self.stack and self.take("(("):
            self.stack.append("))")
        elif self.take("("):
            self.stack.append("(")
        elif "))" in self.stack:
            return False
        elif starts_word and self.source.startswith("#", self.position):
            self.skip_to(self.line_end(), "#")
        elif starts_word and ")" in self.stack and (self.take("case ") or self.take("case\t")):
            self.stack.append("case")  # Its patterns end in a ), which would seem to close the $( ).
        elif self.take("\n"):
            self.skip_heredocs()
        elif not self.take("<<<"):
            return self.note_heredoc()
        return True

    def note_heredoc(self) -> bool:
        match = _HEREDOC.match(self.source, self.position)
        if match:
            self.heredocs.append((bool(match[1]), re.sub(r"""['"\\]""", "", match[2])))
            self.skip_to(match.end(), "heredoc")
        return bool(match)

    def skip_heredocs(self) -> None:
        while self.heredocs and self.position < len(self.source):
            strips_tabs, delimiter = self.heredocs[0]
            line = self.source[self.position : self.line_end()]
            self.skip_to(self.line_end() + 1, "heredoc")
            if (line.lstrip("\t") if strips_tabs else line) == delimiter:
                self.heredocs.pop(0)
