"""Enough of bash's grammar to find statements, commands, words and comments. Nothing is expanded."""

from __future__ import annotations

import bisect
import os
import re
from dataclasses import dataclass, field

MOST_DEPTH = 50
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[[^]]*\])?\+?=", re.ASCII)
_BLANK = re.compile(r"(?:[ \t]|\\\n)+")
_REDIRECTION = re.compile(r"[0-9]?(?:<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|&>>?")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()]")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"`$\\]+""")
_SINGLE = re.compile(r"\$'(?:\\.|[^'\\])*'|'[^']*'|`(?:\\.|[^`\\])*`", re.DOTALL)
_CLOSERS = {
    "if": "fi",
    "case": "esac",
    "{": "}",
    **dict.fromkeys(("for", "while", "until", "select"), "done"),
}
_KEYWORDS = {*_CLOSERS, *_CLOSERS.values(), "then", "elif", "else", "do", "!", "time"}


@dataclass(frozen=True)
class Word:
    """As it is written, quotes and all."""

    text: str
    line: int
    place: int = 0


@dataclass
class Command:
    """`operator` is the one that follows it. A condition stands after if, while, until or !."""

    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    operator: str = ""
    is_condition: bool = False
    is_in_loop: bool = False

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0].text.strip("\"'")) if self.words else ""

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def text(self) -> str:
        """With its assignments, and without redirections."""
        return " ".join(word.text for word in (*self.assignments, *self.words))


@dataclass
class Statement:
    """Whole lines at the top level. A simple one is one command, with no operator and no redirection."""

    line: int
    last_line: int = 0
    commands: list[Command] = field(default_factory=list)
    is_simple: bool = True


@dataclass(frozen=True)
class Shell:
    statements: list[Statement]
    comments: dict[int, str]

    @property
    def commands(self) -> list[Command]:
        return [command for statement in self.statements for command in statement.commands]


def has_errexit(options: str, before: bool) -> bool:
    """Whether `set -e` holds after `set` is given these options."""
    signs = re.findall(r"(?:^| )([-+])(?:[a-zA-Z]*e|[a-zA-Z]*o errexit)", options)
    return signs[-1] == "-" if signs else before


class _Lost(Exception):
    pass


def parse_shell(text: str) -> Shell | None:
    parser = _Parser(text)
    try:
        return Shell(parser.statements(0), parser.comments)
    except _Lost:
        return None


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.place = 0
        self.breaks = [match.start() for match in re.finditer("\n", text)]
        self.comments: dict[int, str] = {}
        self.heredocs: list[tuple[bool, str]] = []

    def line(self, back: int = 0) -> int:
        return bisect.bisect_left(self.breaks, self.place - back) + 1

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.place)
        self.place = match.end() if match else self.place
        return match[0] if match else ""

    def at(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.place)

    def rest_of_line(self) -> str:
        start, end = self.place, self.text.find("\n", self.place)
        self.place = len(self.text) if end < 0 else end
        return self.text[start : self.place]

    def note_comment(self) -> None:
        line = self.line()
        self.comments[line] = self.rest_of_line()

    def statements(self, depth: int) -> list[Statement]:
        """To the end of the text or, below the top, to the ) that closes a $( )."""
        found: list[Statement] = []
        awaited: list[str] = []
        statement, command, goes_on = None, Command(), False
        while self.take(_BLANK) or self.place < len(self.text):
            if self.place >= len(self.text):
                break
            if self.at("#"):
                self.note_comment()
                continue
            if self.at("\n"):
                self.place += 1
                self.skip_heredocs()
                command = command if awaited[-1:] == ["]]"] else Command()
                if statement and not awaited and not goes_on:
                    statement.last_line, statement = self.line(back=1), None
                continue
            if not statement:
                found.append(statement := Statement(self.line()))
            goes_on = False
            if redirection := self.take(_REDIRECTION):
                statement.is_simple = False
                self.redirect(redirection, depth)
            elif not self.at("((") and (operator := self.take(_OPERATOR)):
                statement.is_simple, goes_on = False, operator in ("&&", "||", "|", "|&")
                if awaited[-1:] == ["]]"]:
                    continue
                if operator == ")" and not awaited and depth:
                    return found
                self.nest(operator, command, awaited)
                command.operator = operator
                command = Command(is_condition=command.is_condition and goes_on)
            else:
                command = self.add_word(Word(*self.word(depth)), statement, command, awaited)
        if awaited or depth or goes_on:
            raise _Lost
        if statement:
            statement.last_line = self.line(back=1)
        return found

    def nest(self, operator: str, before: Command, awaited: list[str]) -> None:
        if operator == "(":
            awaited.append(")")
        elif operator == ")" and awaited[-1:] == ["esac"]:
            before.words.clear()  # A pattern.
        elif operator == ")" and (not awaited or awaited.pop() != ")"):
            raise _Lost

    def add_word(self, word: Word, statement: Statement, command: Command, awaited: list[str]) -> Command:
        text, is_first = word.text, not command.words and not command.assignments
        if text == "{" and command.name == "function":
            command, is_first = Command(), True
        if is_first and text in _KEYWORDS:
            statement.is_simple = False
            if text in _CLOSERS:
                awaited.append(_CLOSERS[text])
            elif text in _CLOSERS.values() and (not awaited or awaited.pop() != text):
                raise _Lost
            command.is_condition |= text in ("if", "elif", "while", "until", "!")
            if text not in ("for", "select", "case"):
                return command
        if is_first:
            command.is_in_loop = "done" in awaited
            statement.commands.append(command)
        if is_first and text == "[[":
            awaited.append("]]")
        elif text == "]]" and awaited[-1:] == ["]]"]:
            awaited.pop()
        (command.assignments if not command.words and ASSIGNMENT.match(text) else command.words).append(word)
        is_head = (command.name, text) == ("case", "in") or (command.name, text) == ("for", "do")
        return Command() if is_head else command

    def redirect(self, operator: str, depth: int) -> None:
        self.take(_BLANK)
        target = self.word(depth)[0]
        if operator.lstrip("0123456789") in ("<<", "<<-"):
            self.heredocs.append((operator.endswith("-"), re.sub(r"""['"\\]""", "", target)))

    def skip_heredocs(self) -> None:
        for strips_tabs, end in self.heredocs:
            while True:
                if self.place >= len(self.text):
                    raise _Lost
                line = self.rest_of_line()
                self.place = min(self.place + 1, len(self.text))
                if (line.lstrip("\t") if strips_tabs else line) == end:
                    break
        self.heredocs.clear()

    def word(self, depth: int) -> tuple[str, int, int]:
        start, line = self.place, self.line()
        while self.place < len(self.text):
            if self.take(_PLAIN):
                continue
            if self.at("<(", ">("):
                self.place += 2
                self.deeper(depth, "$(")
            elif self.at("(") and (self.place == start or self.text[self.place - 1] in "=@!+*?"):
                self.place += 1
                self.deeper(depth, "(")
            elif self.text[self.place] in " \t\n;&|()<>":
                break
            else:
                self.step(depth, is_quoted=False)
        if self.place == start:
            raise _Lost
        return self.text[start : self.place], line, start

    def step(self, depth: int, is_quoted: bool) -> None:
        """Past one character, or one whole quotation or expansion."""
        if self.at("`") or (not is_quoted and self.at("'", "$'")):
            if not self.take(_SINGLE):
                raise _Lost
        elif self.at("$(("):
            self.place += 2
            self.deeper(depth, "(")
        elif self.at("$(", "${", '"'):
            opener = '"' if self.at('"') else self.text[self.place : self.place + 2]
            self.place += len(opener)
            self.deeper(depth, opener)
        else:
            self.place = min(self.place + (2 if self.at("\\", "$$") else 1), len(self.text))

    def deeper(self, depth: int, opener: str) -> None:
        if depth >= MOST_DEPTH:
            raise _Lost
        if opener == "$(":
            waiting, self.heredocs = self.heredocs, []
            self.statements(depth + 1)
            self.heredocs = waiting
            return
        while not self.at({"(": ")", "${": "}", '"': '"'}[opener]):
            if self.place >= len(self.text):
                raise _Lost
            if opener == "(" and self.at("("):
                self.place += 1
                self.deeper(depth + 1, "(")
            elif opener == "(" and self.at("#") and self.text[self.place - 1] in " \t\n":
                self.note_comment()
            else:
                self.step(depth + 1, is_quoted=opener == '"')
        self.place += 1
