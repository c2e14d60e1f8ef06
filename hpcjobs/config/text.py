"""Strings that contain placeholders and variables, held as tuples of parts.

A `Template` is what the user wrote, with `{{ placeholders }}`. Planning fills those in, which gives a `Text`.
A `Text` may still contain environment variables, which only the compute node can expand.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

# Linux takes 128 KiB for one argument or variable. This leaves room for a name.
MAX_VALUE_BYTES = 128_000
_PLACEHOLDER = re.compile(
    r"""\{\{[\s\xa0]*(?:([A-Za-z_][\w-]*(?:\.[A-Za-z_][\w-]*)?)|(["'])\{\{\2)[\s\xa0]*\}\}""", re.ASCII
)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|\$)", re.ASCII)


class Placeholder(NamedTuple):
    name: str


class Variable(NamedTuple):
    """An environment variable, and how the user writes it. An optional one adds no word when it is unset."""

    name: str
    spelling: str
    is_optional: bool = False


Template = tuple[str | Placeholder | Variable, ...]
Text = tuple[str | Variable, ...]
Part = TypeVar("Part", Variable, Placeholder | Variable)

SEED = Variable("HPCJOBS_SEED", "{{ seed }}")
OUT = Variable("HPCJOBS_OUT", "{{ out }}")
PYTHON = Variable("HPCJOBS_PYTHON", "{{ python }}")
PORT = Variable("HPCJOBS_PORT", "{{ port }}")


def parse_template(source: str, *, is_path: bool = False, strict: bool = False) -> Template:
    """With `strict`, a `{{` that starts no placeholder is an error. Otherwise it is text, as in JSON."""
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
    """Find `~`, `$NAME` and `${NAME}` in a path. `$$` is a literal dollar sign."""
    parts: list[str | Variable] = []
    if at_start and re.match(r"~(/|$)", source):
        source = "${HOME}" + source[1:]
    pieces = _VARIABLE.split(source)
    for position in range(0, len(pieces) - 1, 3):
        name = pieces[position + 1] or pieces[position + 2]
        parts += [pieces[position], Variable(name, f"${{{name}}}") if name else "$"]
    return join([*parts, pieces[-1]])


def join(parts: Iterable[str | Part]) -> tuple[str | Part, ...]:
    """Merge neighbouring strings, and drop empty ones."""
    merged: list[str | Part] = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        elif part != "":
            merged.append(part)
    return tuple(merged)


def as_written(text: Text) -> str:
    """The text as the user would write it."""
    if len(text) == 1 and isinstance(text[0], str):
        return text[0]
    return "".join([part if isinstance(part, str) else part.spelling for part in text])


def spelling(template: Template) -> str:
    """The template as the user would write it."""
    return "".join(
        f"{{{{ {p.name} }}}}" if isinstance(p, Placeholder) else as_written((p,)) for p in template
    )


def to_string_template(text: Text) -> str:
    """The text in the syntax of `string.Template`, which the supervisor expands on the node."""
    return "".join([p.replace("$", "$$") if isinstance(p, str) else f"${{{p.name}}}" for p in text])


def expand(text: Text, variables: Mapping[str, str] = os.environ) -> str:
    """Replace the variables with their values. Raises ValueError if one is not set."""
    for part in text:
        if isinstance(part, Variable) and not variables.get(part.name):
            raise ValueError(
                f"{as_written(text)} needs ${part.name}, which is not set. Export it, or write the path out."
            )
    return "".join(part if isinstance(part, str) else variables[part.name] for part in text)
