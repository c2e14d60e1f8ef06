"""A job on its way from a script to YAML."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

Key = tuple[str, ...]
# YAML takes these for line ends, or refuses them.
_AWKWARD = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_WORDS = ("null", "true", "false")
_ORDER = (
    "resources",
    "seeded",
    "average_seeds",
    "restarts",
    "modules",
    "secrets",
    "params",
    "container",
    "setup",
    "env",
)


@dataclass
class Draft:
    """`fields` are the job's keys. `notes` are for the user: a line of the script, and what became of it."""

    fields: dict[str, Any] = field(default_factory=dict)
    comments: dict[Key, list[str]] = field(default_factory=dict)
    notes: list[tuple[int, str]] = field(default_factory=list)

    def put(self, key: Key, value: object) -> None:
        place = self.fields
        for name in key[:-1]:
            place = place.setdefault(name, {})
        place[key[-1]] = value

    def remark(self, key: Key, comments: list[str]) -> None:
        self.comments.setdefault(key, []).extend(filter(None, comments))

    def as_yaml(self, name: str) -> list[str]:
        """Comments on a key that is not there go to the top."""
        order = [key for key in _ORDER if key in self.fields] + [k for k in self.fields if k not in _ORDER]
        left = dict(self.comments)
        body = list(_mapping({key: self.fields[key] for key in order}, (), left))
        top = [_comment(text) for comments in left.values() for text in comments]
        return [*top, f"{_scalar(name)}:", *(line and f"  {line}" for line in body)]


def escape(text: str) -> str:
    """So that hpcjobs finds no placeholder in it."""
    return text.replace("{{", "{{ '{{' }}")


def _comment(text: str) -> str:
    return _AWKWARD.sub(" ", text).rstrip()


def _mapping(fields: Mapping[str, Any], above: Key, comments: dict[Key, list[str]]) -> Iterator[str]:
    for name, value in fields.items():
        key = (*above, name)
        yield from map(_comment, comments.pop(key, []))
        start = f"{_scalar(name)}:"
        if isinstance(value, dict):
            yield start
            yield from (line and f"  {line}" for line in _mapping(value, key, comments))
        elif isinstance(value, bool):
            yield f"{start} {str(value).lower()}"
        elif isinstance(value, list):
            yield f"{start} [{', '.join(_scalar(item, in_list=True) for item in value)}]"
        elif "\n" in value and not _AWKWARD.search(value):
            yield f"{start} |{'2' * value.lstrip(chr(10)).startswith((' ', chr(9)))}"
            yield from (line and f"  {line}" for line in value.split("\n"))
        elif key == ("command",) and len(value) > 90 and re.fullmatch(r"[!-~]+( [!-~]+)*", value):
            yield f"{start} >-"
            pieces = re.sub(r"\{\{ (\w+) \}\}|(?<= --)(\S+) (?!-)", lambda m: m[0].replace(" ", "\0"), value)
            wrapped = textwrap.wrap(pieces, 96, break_long_words=False, break_on_hyphens=False)
            yield from ("  " + line.replace("\0", " ") for line in wrapped)
        else:
            yield f"{start} {_scalar(value)}"


def _scalar(text: str, in_list: bool = False) -> str:
    """Bare where that reads back as the same text."""
    is_plain = re.fullmatch(r"[\w/.$][ -~]*", text, re.ASCII) and not re.search(r": | #|[: ]$", text)
    if is_plain and not (in_list and re.search(r"[,\[\]{}?:]", text)) and text.lower() not in _WORDS:
        return text
    if text.isprintable():
        return json.dumps(text, ensure_ascii=False)
    return yaml.safe_dump(text, default_style='"', width=1 << 30).rstrip("\n")
