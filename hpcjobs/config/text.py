"""Text with holes: `{{ placeholders }}`, filled when planning, and variables, filled on the node."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

_PLACEHOLDER = re.compile(
    r"""\{\{[\s\xa0]*(?:([A-Za-z_][\w-]*(?:\.[A-Za-z_][\w-]*)?)|(["'])\{\{\2)[\s\xa0]*\}\}""", re.ASCII
)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|\$)", re.ASCII)


@dataclass(frozen=True)
class Placeholder:
    name: str


@dataclass(frozen=True)
class Variable:
    """A variable of the job's environment, and how the user writes it. An optional one may be no word."""

    name: str
    spelling: str
    is_optional: bool = False


Template = tuple[str | Placeholder | Variable, ...]
Text = tuple[str | Variable, ...]
Hole = TypeVar("Hole", Variable, Placeholder | Variable)

SEED = Variable("HPCJOBS_SEED", "{{ seed }}")
OUT = Variable("HPCJOBS_OUT", "{{ out }}")
PYTHON = Variable("HPCJOBS_PYTHON", "{{ python }}")


def parse_template(source: str, *, is_path: bool = False, strict: bool = False) -> Template:
    """`strict` refuses a `{{` that starts no placeholder. Otherwise that is text, as in a JSON value."""
    parts: list[str | Placeholder | Variable] = []
    pieces = _PLACEHOLDER.split(source)
    for position in range(0, len(pieces), 3):
        literal = pieces[position]
        if strict and "{{" in literal:
            raise ValueError(
                f'"{literal[literal.index("{{") :][:30]}" is not a placeholder. Only a name goes between the '
                "braces; compute in the shell, like $(( {{ seed }} + 1 )), "
                "and write {{ '{{' }} for the braces."
            )
        parts.extend(parse_path(literal, at_start=position == 0) if is_path else [literal])
        if position + 1 < len(pieces):
            parts.append(Placeholder(pieces[position + 1]) if pieces[position + 1] else "{{")
    return tuple(part for part in parts if part != "")


def placeholder_names(template: Template) -> list[str]:
    return [part.name for part in template if isinstance(part, Placeholder)]


def parse_path(source: str, at_start: bool = True) -> Text:
    parts: list[str | Variable] = []
    if at_start and re.match(r"~(/|$)", source):
        source = "${HOME}" + source[1:]
    pieces = _VARIABLE.split(source)
    for position in range(0, len(pieces) - 1, 3):
        name = pieces[position + 1] or pieces[position + 2]
        parts += [pieces[position], Variable(name, f"${{{name}}}") if name else "$"]
    return join([*parts, pieces[-1]])


def join(parts: Iterable[str | Hole]) -> tuple[str | Hole, ...]:
    merged: list[str | Hole] = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        elif part != "":
            merged.append(part)
    return tuple(merged)


def spell(text: Text) -> str:
    return "".join(part if isinstance(part, str) else part.spelling for part in text)


def for_node(text: Text) -> str:
    """In the syntax of `string.Template`."""
    return "".join(p.replace("$", "$$") if isinstance(p, str) else f"${{{p.name}}}" for p in text)


def expand(text: Text, variables: Mapping[str, str] = os.environ) -> str:
    for part in text:
        if isinstance(part, Variable) and not variables.get(part.name):
            raise ValueError(
                f"{spell(text)} needs ${part.name}, which is not set. Export it, or write the path out."
            )
    return "".join(part if isinstance(part, str) else variables[part.name] for part in text)
