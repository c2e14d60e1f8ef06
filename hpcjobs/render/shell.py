"""Quote users' values in shell text, so that bash passes them on unchanged and never runs them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..bash import VALUE, Kind, Scan, scan
from ..config.text import Text, Variable, join
from ..plan.groups import Substitution

_BARE = re.compile(r"[\w@%+:./-]+", re.ASCII)
_FLAG = re.compile(r"--[\w-]+=", re.ASCII)
# Line breaks and other control characters, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile("([\x00-\x1f\x7f\x85\u2028\u2029\udc80-\udcff]+)")
# Where no quoting keeps a value as plain text. Each completes "... cannot be quoted safely".
_UNSAFE = {
    Kind.BACKTICKS: "inside backticks. Use $( )",
    Kind.PARAMETER: "inside ${ }. Assign it to a variable first",
    Kind.OLD_ARITHMETIC: "inside $[ ]. Use $(( ))",
    Kind.ANSI_QUOTES: "inside $' '. Close the quotes first",
    Kind.HEREDOC_START: "in a here-document. Assign it to a variable first, and use that",
    Kind.HEREDOC_BODY: "in a here-document. Assign it to a variable first, and use that",
    Kind.CASE: "after a `case` inside $( ). Assign it to a variable first",
    Kind.ARITHMETIC: "in arithmetic, as it is not a whole number",
    Kind.ESCAPE: "right after a backslash or a $. Remove that character",
}
_BREAK = " \\\n    "


def _ansi_quoted(characters: str) -> str:
    data = characters.encode(errors="surrogateescape")
    return "$'" + "".join({10: "\\n", 9: "\\t"}.get(byte, f"\\x{byte:02x}") for byte in data) + "'"


def _escape_within(text: Text, quote: str) -> str:
    """Escape the text for a place between two `quote` characters."""
    pieces = []
    for part in text:
        if isinstance(part, Variable):
            pieces.append(f"${{{part.name}}}" if quote == '"' else f"'\"${{{part.name}}}\"'")
            continue
        for piece in _UNPRINTABLE.split(part):
            if _UNPRINTABLE.match(piece):
                pieces.append(quote + _ansi_quoted(piece) + quote)
            elif quote == '"':
                pieces.append(re.sub(r'([$`"\\])', r"\\\1", piece))
            else:
                pieces.append(piece.replace("'", "'\\''"))
    return "".join(pieces)


def _quoted(text: Text, quote: str) -> str:
    return quote + _escape_within(text, quote) + quote


def quote(text: Text | str) -> str:
    """Quote the text as one shell word. Only its Variables are expanded."""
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
    return _quoted(text, '"' if has_variable else "'")


def words_of(parts: Sequence[str | Substitution]) -> list[Text]:
    """The words that one item expands to, in a command that is written as a list."""
    if len(parts) == 1 and isinstance(parts[0], Substitution):
        return list(parts[0].words)
    for part in parts:
        if isinstance(part, Substitution) and part.is_list:
            raise ValueError(
                f"{{{{ {part.name} }}}} stands for several words, so nothing can be joined to it."
            )
    return [join(p for part in parts for p in (part.words[0] if isinstance(part, Substitution) else [part]))]


def plain_words(parts: Sequence[str | Substitution]) -> list[Text] | None:
    """Split a command string into words. Returns None if it needs a shell to run."""
    words: list[list[str | Substitution]] = [[]]
    for part in parts:
        if isinstance(part, Substitution):
            words[-1].append(part)
            continue
        if not re.fullmatch(r"[\w@%+:,./= \t-]*", part, re.ASCII):
            return None
        for piece in re.findall(r"[ \t]+|[^ \t]+", part):
            if piece.isspace():
                words.append([])
            else:
                words[-1].append(piece)
    words = [word for word in words if word]
    first = words[0][0]
    if isinstance(first, str) and (
        "=" in first or first in ("time", "exec", "source", ".", "exit", "cd", "eval")
    ):
        return None
    return [text for word in words for text in words_of(word)]


def format_words(words: Sequence[str]) -> str:
    """Join quoted words on one line if they fit, and otherwise start a line at each option."""
    if sum(len(word) + 1 for word in words) <= 90:
        return " ".join(words)
    return words[0] + "".join(
        (_BREAK if re.match(r"""--|["']?\+*\w+\.[\w.]+=""", word) else " ") + word for word in words[1:]
    )


def fill_command(parts: Sequence[str | Substitution]) -> str:
    """Join a command string, quoting each value for the place where it stands."""
    found = scan("".join(part if isinstance(part, str) else VALUE for part in parts))
    command, offset = "", 0
    for part, following in zip(parts, [*parts[1:], ""], strict=False):
        if isinstance(part, str):
            command += part
            offset += len(part)
        else:
            command += _fill(
                part, _context(found, offset), command, following if isinstance(following, str) else ""
            )
            offset += len(VALUE)
    return command


def _context(found: Scan, offset: int) -> Kind | None:
    """The construct that decides how a value at this offset is quoted, or that it cannot be."""
    kinds = [kind for kind in found.kinds_at(offset) if kind is not Kind.CASE]
    innermost = kinds[-1] if kinds else None
    if innermost in (Kind.COMMENT, Kind.ESCAPE, Kind.HEREDOC_START, Kind.HEREDOC_BODY):
        return innermost
    # Quotes or a $( ) within an unsafe construct do not make it safe.
    for kind in kinds:
        if kind in _UNSAFE and kind is not Kind.ARITHMETIC:
            return kind
    # The scanner can only guess which ) ends such a $( ), so nothing after it is trusted.
    if found.nested_case is not None and found.nested_case < offset:
        return Kind.CASE
    return Kind.ARITHMETIC if Kind.ARITHMETIC in kinds else innermost


def _fill(slot: Substitution, context: Kind | None, before: str, after: str) -> str:
    if context is Kind.COMMENT:
        return slot.name
    if context is Kind.ARITHMETIC and slot.is_whole_number:
        return _escape_within(slot.words[0], '"')
    if context in _UNSAFE:
        raise ValueError(f"{{{{ {slot.name} }}}} cannot be quoted safely {_UNSAFE[context]}.")
    if slot.is_list:
        is_quoted = context in (Kind.SINGLE_QUOTES, Kind.DOUBLE_QUOTES)
        if is_quoted or re.search(r"[^\s(]$", before) or re.match(r"[^\s;&|)<>]", after):
            raise ValueError(
                f"{{{{ {slot.name} }}}} stands for several words, so no quotes or text may touch it."
            )
        return _BREAK.join(map(quote, slot.words))
    text = slot.words[0]
    if context is Kind.SINGLE_QUOTES:
        return _escape_within(text, "'")
    follows_variable = re.search(r"\$\w+$", before)
    if context is Kind.DOUBLE_QUOTES:
        return ('""' if follows_variable else "") + _escape_within(text, '"')
    # Without quotes, the value could become part of a variable's name, a redirection (2>) or a brace range.
    if follows_variable or after.startswith(("<", ">", "=")) or re.search(r"[{~]\S*$", before):
        return _quoted(text, '"')
    return quote(text)
