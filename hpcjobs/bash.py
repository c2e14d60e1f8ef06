"""Read bash without running it or expanding anything.

`scan` follows the quoting: it finds every quotation, expansion, comment and here-document. Rendering relies
on it to quote users' values, so it accepts unfinished text too. `parse_shell` builds statements, commands and
words on top of it, for the importer.
"""

from __future__ import annotations

import bisect
import os
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

MAX_DEPTH = 100
VALUE = "\0"  # Stands for a value that will be filled in. Real shell text cannot contain it.


class Kind(Enum):
    SINGLE_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    ANSI_QUOTES = auto()  # $'...'
    BACKTICKS = auto()
    SUBSTITUTION = auto()  # $(...)
    PARAMETER = auto()  # ${...}
    ARITHMETIC = auto()  # $((...)) or ((...))
    OLD_ARITHMETIC = auto()  # $[...]
    PARENTHESES = auto()  # A subshell, an array, <(...) or a group in a pattern.
    CASE = auto()  # case ... esac within parentheses, which the ) after a pattern must not close.
    ESCAPE = auto()  # A backslash and the next character, $$, or $ and a VALUE.
    COMMENT = auto()
    HEREDOC_START = auto()  # <<END
    HEREDOC_BODY = auto()


# Each opener, with the kind that it opens and its closer. Longer openers come first.
_EXPANSIONS = {
    "$((": (Kind.ARITHMETIC, "))"),
    "$(": (Kind.SUBSTITUTION, ")"),
    "${": (Kind.PARAMETER, "}"),
    "$[": (Kind.OLD_ARITHMETIC, "]"),
    "`": (Kind.BACKTICKS, "`"),
}
_QUOTES = {"$'": (Kind.ANSI_QUOTES, "'"), "'": (Kind.SINGLE_QUOTES, "'"), '"': (Kind.DOUBLE_QUOTES, '"')}
_ORDINARY = re.compile(r"""[^ \t\n;&|()<>'"`$\\}\]]+""")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_BEFORE_COMMAND = r"(?:[\n;&|(){!]|\b(?:if|then|elif|else|while|until|do|time))[ \t]*\Z"


class Span:
    """A construct at `text[start:end]`, delimiters included. One that is never closed ends with the text."""

    def __init__(self, kind: Kind, start: int, end: int, closer: str = "", is_command: bool = False) -> None:
        self.kind = kind
        self.start = start
        self.end = end
        self.closer = closer
        self.is_command = is_command  # A subshell or ((...)), after which a new word starts with no space.


class Scan(NamedTuple):
    spans: list[Span]  # In the order in which they start.
    is_complete: bool  # Whether everything that was opened is closed.
    nested_case: int | None  # The offset of the first word `case` inside a $( ).

    def kinds_at(self, offset: int) -> list[Kind]:
        """The constructs around one character, outermost first."""
        return [span.kind for span in self.spans if span.start <= offset < span.end]


def scan(text: str) -> Scan:
    """Raises ValueError if the text is nested more than MAX_DEPTH deep."""
    scanner = _Scanner(text)
    while scanner.offset < len(text):
        scanner.step()
    return Scan(scanner.spans, not scanner.stack and not scanner.heredocs, scanner.nested_case)


class _Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.offset = 0

    def at(self, *tokens: str) -> bool:
        return self.text.startswith(tokens, self.offset)

    def take(self, pattern: re.Pattern[str]) -> str:
        """Move past a match and return it, or return "" if there is none here."""
        match = pattern.match(self.text, self.offset)
        if not match:
            return ""
        self.offset = match.end()
        return match[0]


class _Scanner(_Cursor):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.spans: list[Span] = []
        self.stack: list[Span] = []  # The spans that are open.
        self.heredocs: list[
            tuple[str, bool]
        ] = []  # The delimiter of each pending one, and whether it is <<-.
        self.nested_case: int | None = None
        self.not_arithmetic: set[int] = set()  # Offsets where (( or $(( proved to open a subshell.
        self.at_word_start = True

    def step(self) -> None:
        top = self.stack[-1] if self.stack else None
        kind = top.kind if top else None
        starts_word, self.at_word_start = self.at_word_start, False
        if kind is not Kind.SINGLE_QUOTES and self.at("\\", "$$", "$" + VALUE):
            self.at_word_start = starts_word and self.at("\\\n")
            self.add(Kind.ESCAPE, self.offset + 2)
        elif top and self.at(top.closer) and (starts_word or kind is not Kind.CASE):
            self.offset += len(top.closer)
            self.stack.pop().end = self.offset
            self.at_word_start = top.is_command
        elif kind in (Kind.SINGLE_QUOTES, Kind.ANSI_QUOTES, Kind.BACKTICKS):
            self.skip()
        elif self.open_one_of(_EXPANSIONS):
            pass
        elif kind is Kind.DOUBLE_QUOTES:
            self.skip()
        elif self.open_one_of(_QUOTES):
            pass
        elif kind in (Kind.PARAMETER, Kind.OLD_ARITHMETIC):
            self.skip()
        elif self.is_inside(Kind.ARITHMETIC):
            self.step_in_arithmetic()
        else:
            self.step_in_code(starts_word)

    def step_in_arithmetic(self) -> None:
        if self.at("("):
            self.open("(", Kind.PARENTHESES, ")")
        elif self.at(")") and self.stack[-1].kind is Kind.ARITHMETIC:
            # The (( was two parentheses after all, as in ((a; b) | c). Like bash, go back and read it so.
            self.offset = self.stack.pop().start
            self.not_arithmetic.add(self.offset)
            while self.spans and self.spans[-1].start >= self.offset:
                self.spans.pop()
        else:
            self.skip()

    def step_in_code(self, starts_word: bool) -> None:
        if self.at("((") and self.offset not in self.not_arithmetic:
            self.open("((", Kind.ARITHMETIC, "))", starts_word)
        elif self.at("("):
            self.open("(", Kind.PARENTHESES, ")", starts_word)
        elif starts_word and self.at("#") and not self.is_after_regex_group():
            self.add(Kind.COMMENT, self.line_end(self.offset))
        elif starts_word and self.stack and self.at("case ", "case\t"):
            self.step_at_case()
        elif self.at("<<<"):
            self.offset += 3
        elif heredoc := _HEREDOC.match(self.text, self.offset):
            self.heredocs.append((re.sub(r"""['"\\]""", "", heredoc[2]), bool(heredoc[1])))
            self.add(Kind.HEREDOC_START, heredoc.end())
        elif self.at("\n") and self.heredocs:
            self.offset += 1
            self.skip_heredoc_bodies()
        else:
            self.at_word_start = self.at(" ", "\t", "\n", ";", "&", "|", ")")
            self.skip()

    def step_at_case(self) -> None:
        if self.nested_case is None and self.is_inside(Kind.SUBSTITUTION):
            self.nested_case = self.offset
        if re.search(_BEFORE_COMMAND, self.text[max(0, self.offset - 200) : self.offset]):
            self.open("case", Kind.CASE, "esac")
        else:
            self.skip()

    def skip_heredoc_bodies(self) -> None:
        end = self.offset
        while self.heredocs and end < len(self.text):
            delimiter, strips_tabs = self.heredocs[0]
            line = self.text[end : self.line_end(end)]
            end += len(line) + 1
            if (line.lstrip("\t") if strips_tabs else line) == delimiter:
                self.heredocs.pop(0)
        self.add(Kind.HEREDOC_BODY, end)
        self.at_word_start = True

    def is_after_regex_group(self) -> bool:
        """In `[[ $x =~ (a)#b ]]` the # is part of the regular expression."""
        line = self.text[self.text.rfind("\n", 0, self.offset) + 1 : self.offset]
        return line.endswith(")") and "=~" in line

    def is_inside(self, kind: Kind) -> bool:
        return any(span.kind is kind for span in self.stack)

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def skip(self) -> None:
        if not self.take(_ORDINARY):
            self.offset += 1

    def add(self, kind: Kind, end: int) -> None:
        """Record a span that starts here and contains no other, and move past it."""
        end = min(end, len(self.text))
        self.spans.append(Span(kind, self.offset, end))
        self.offset = end

    def open_one_of(self, openers: dict[str, tuple[Kind, str]]) -> bool:
        for opener, (kind, closer) in openers.items():
            if kind is Kind.ARITHMETIC and self.offset in self.not_arithmetic:
                continue
            if self.text.startswith(opener, self.offset):
                self.open(opener, kind, closer)
                return True
        return False

    def open(self, opener: str, kind: Kind, closer: str, is_command: bool = False) -> None:
        if len(self.stack) == MAX_DEPTH:
            raise ValueError(f"the shell text is nested more than {MAX_DEPTH} deep. Move it to a script.")
        span = Span(kind, self.offset, len(self.text), closer, is_command)
        self.spans.append(span)
        self.stack.append(span)
        self.offset += len(opener)
        self.at_word_start = opener.endswith("(")


def split_quotes(word: str) -> list[tuple[str, str]] | None:
    """Split a word into (quote character or "", text) pairs. Returns None if a quote is left open."""
    word = "_" + word  # It may be the end of a word, where # starts no comment.
    found = scan(word)
    pieces, done, outer_end = [], 1, 0
    for span in found.spans:
        if span.start >= outer_end and span.kind in (Kind.SINGLE_QUOTES, Kind.DOUBLE_QUOTES):
            pieces += [("", word[done : span.start]), (span.closer, word[span.start + 1 : span.end - 1])]
            done = span.end
        outer_end = max(outer_end, span.end)
    return [*pieces, ("", word[done:])] if found.is_complete else None


def without_single_quotes(text: str) -> str:
    """The text without its single-quoted parts, in which bash expands nothing."""
    pieces, done = [], 0
    for span in scan(text).spans:
        if span.kind in (Kind.SINGLE_QUOTES, Kind.ANSI_QUOTES):
            pieces.append(text[done : span.start])
            done = span.end
    return "".join(pieces) + text[done:]


def has_errexit(options: str, before: bool) -> bool:
    """Whether `set -e` holds after `set` is given these options."""
    signs = re.findall(r"(?:^| )([-+])(?:[a-zA-Z]*e|[a-zA-Z]*o errexit)", options)
    return signs[-1] == "-" if signs else before


def has_pipefail(options: str, before: bool) -> bool:
    signs = re.findall(r"([-+])[a-zA-Z]*o pipefail", options)
    return signs[-1] == "-" if signs else before


ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[[^]]*\])?\+?=", re.ASCII)
_BLANK = re.compile(r"(?:[ \t]|\\\n)+")
_REDIRECTION = re.compile(r"[0-9]?(?:<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|&>>?")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()]")
_CLOSERS = {
    "if": "fi",
    "case": "esac",
    "{": "}",
    **dict.fromkeys(("for", "while", "until", "select"), "done"),
}
_KEYWORDS = {*_CLOSERS, *_CLOSERS.values(), "then", "elif", "else", "do", "!", "time"}


class Word(NamedTuple):
    """A word as it is written, with its quotes."""

    text: str
    line: int
    offset: int = 0


@dataclass
class Command:
    """One command, with its leading NAME=value words apart and its redirections left out."""

    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    operator: str = ""  # The one that follows it, like && or |.
    is_condition: bool = False  # It follows `if`, `elif`, `while`, `until` or `!`.
    is_in_loop: bool = False

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0].text.strip("\"'")) if self.words else ""

    @property
    def all_words(self) -> list[Word]:
        return [*self.assignments, *self.words]

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.all_words)


@dataclass
class Statement:
    """The commands on one top-level line, or on all the lines that a compound command takes."""

    line: int
    last_line: int = 0
    commands: list[Command] = field(default_factory=list)
    is_simple: bool = True  # One command, with no keyword, operator or redirection.


class Shell(NamedTuple):
    """A parsed script. The commands inside a $( ) are not listed: it is part of a word."""

    statements: list[Statement]
    comments: dict[int, str]  # By line.

    @property
    def commands(self) -> list[Command]:
        return [command for statement in self.statements for command in statement.commands]

    @property
    def functions(self) -> set[str]:
        """The names of the functions that it defines."""
        names = set()
        for command in self.commands:
            if command.name == "function":
                names.update(command.texts[1:2])
            elif len(command.words) == 1 and command.operator == "(":
                names.add(command.name)
        return names


def parse_shell(text: str) -> Shell | None:
    """Returns None if the text is not valid bash, or uses syntax that the parser does not know."""
    try:
        return _Parser(text).parse()
    except ValueError:
        return None


class _Parser(_Cursor):
    """Knows the grammar, and leaves all quoting to `scan`. Raises ValueError where it cannot go on."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        found = scan(text)
        if not found.is_complete:
            raise ValueError("a quotation or a bracket is never closed")
        self.spans = {span.start: span for span in found.spans if span.kind is not Kind.CASE}
        self.newlines = [match.start() for match in re.finditer("\n", text)]
        self.awaited: list[str] = []  # The closers of the open compound commands, like `fi`.

    def parse(self) -> Shell:
        statements: list[Statement] = []
        statement, command, is_continued = None, Command(), False
        while self.offset < len(self.text):
            if self.take(_BLANK) or self.skip(Kind.COMMENT):
                continue
            if self.at("\n"):
                self.offset += 1
                self.skip(Kind.HEREDOC_BODY)
                if not self.awaits("]]"):
                    command = Command()
                if statement and not self.awaited and not is_continued:
                    statement.last_line, statement = self.line(self.offset - 1), None
                continue
            if not statement:
                statement = Statement(self.line(self.offset))
                statements.append(statement)
            is_continued = False
            if self.skip_redirection():
                statement.is_simple = False
            elif not self.at("((") and (operator := self.take(_OPERATOR)):
                statement.is_simple, is_continued = False, operator in ("&&", "||", "|", "|&")
                if not self.awaits("]]"):
                    self.end_command(command, operator)
                    command = Command(is_condition=command.is_condition and is_continued)
            else:
                command = self.add_word(self.read_word(), statement, command)
        if self.awaited or is_continued:
            raise ValueError("the last statement is unfinished")
        if statement:
            statement.last_line = self.line(self.offset - 1)
        comments = [span for span in self.spans.values() if span.kind is Kind.COMMENT]
        return Shell(
            statements, {self.line(span.start): self.text[span.start : span.end] for span in comments}
        )

    def line(self, offset: int) -> int:
        return bisect.bisect_left(self.newlines, offset) + 1

    def awaits(self, closer: str) -> bool:
        return self.awaited[-1:] == [closer]

    def close(self, closer: str) -> None:
        if not self.awaits(closer):
            raise ValueError(f"unexpected {closer}")
        self.awaited.pop()

    def skip(self, kind: Kind) -> bool:
        """Move past a span of this kind, if one starts here."""
        span = self.spans.get(self.offset)
        if not span or span.kind is not kind:
            return False
        self.offset = span.end
        return True

    def skip_redirection(self) -> bool:
        operator = self.take(_REDIRECTION).lstrip("0123456789")
        if operator in ("<<", "<<-"):
            self.offset -= len(operator)
            if not self.skip(Kind.HEREDOC_START):
                raise ValueError("a here-document has no delimiter")
        elif operator:
            self.take(_BLANK)
            self.read_word()
        return bool(operator)

    def end_command(self, command: Command, operator: str) -> None:
        command.operator = operator
        if operator == "(":
            self.awaited.append(")")
        elif operator == ")" and self.awaits("esac"):
            command.words.clear()  # They were a pattern.
        elif operator == ")":
            self.close(")")

    def add_word(self, word: Word, statement: Statement, command: Command) -> Command:
        """Returns the command that the next word belongs to."""
        text, is_first = word.text, not command.words and not command.assignments
        if text == "{" and command.name == "function":
            command, is_first = Command(), True
        if is_first and text in _KEYWORDS:
            statement.is_simple = False
            if text in _CLOSERS:
                self.awaited.append(_CLOSERS[text])
            elif text in _CLOSERS.values():
                self.close(text)
            command.is_condition |= text in ("if", "elif", "while", "until", "!")
            if text not in ("for", "select", "case"):
                return command
        if is_first:
            command.is_in_loop = "done" in self.awaited
            statement.commands.append(command)
        if is_first and text == "[[":
            self.awaited.append("]]")
        elif text == "]]" and self.awaits("]]"):
            self.awaited.pop()
        if not command.words and ASSIGNMENT.match(text):
            command.assignments.append(word)
        else:
            command.words.append(word)
        ends_header = text in ("in", "do") and (command.name, text) in (("case", "in"), ("for", "do"))
        return Command() if ends_header else command

    def read_word(self) -> Word:
        start = self.offset
        while self.offset < len(self.text) and not self.is_word_end(start):
            if span := self.spans.get(self.offset):
                self.offset = span.end
            elif not self.take(_ORDINARY):
                self.offset += 1
        if self.offset == start:
            raise ValueError("a word is missing")
        return Word(self.text[start : self.offset], self.line(start), start)

    def is_word_end(self, start: int) -> bool:
        if self.at("("):  # ((...)), NAME=(...), <(...) and patterns like @(a|b) are words.
            return self.offset > start and self.text[self.offset - 1] not in "=<>@!+*?"
        if self.at("#"):
            return self.offset in self.spans
        return self.text[self.offset] in " \t\n;&|)<>" and not self.at("<(", ">(")
