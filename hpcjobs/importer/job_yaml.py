"""Build a job's keys and comments, write them as YAML, and insert that into hpcjobs.yaml.

PyYAML cannot write comments or keep a file's layout, so the text is put together here.
"""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..errors import InputError

Key = tuple[str, ...]
# Characters that YAML refuses or reads as line ends.
_SPECIAL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_YAML_KEYWORDS = ("null", "true", "false")
_KEY_ORDER = (
    "resources",
    "seeded",
    "average_seeds",
    "restarts",
    "signal",
    "modules",
    "secrets",
    "params",
    "container",
    "setup",
    "env",
)


@dataclass
class JobBuilder:
    """A job under construction, with a comment list for each key and notes for the user."""

    fields: dict[str, Any] = field(default_factory=dict)
    comments: dict[Key, list[str]] = field(default_factory=dict)
    notes: list[tuple[int, str]] = field(default_factory=list)  # Each with the script's line, or 0.

    def put(self, key: Key, value: object) -> None:
        parent = self.fields
        for name in key[:-1]:
            parent = parent.setdefault(name, {})
        parent[key[-1]] = value

    def add_comments(self, key: Key, comments: list[str]) -> None:
        self.comments.setdefault(key, []).extend(filter(None, comments))

    def as_yaml(self, name: str) -> list[str]:
        """The job's lines. Comments for a key that the job lacks go above the job."""
        order = [key for key in _KEY_ORDER if key in self.fields] + [
            k for k in self.fields if k not in _KEY_ORDER
        ]
        left = dict(self.comments)
        body = list(_mapping({key: self.fields[key] for key in order}, (), left))
        top = [_comment(text) for comments in left.values() for text in comments]
        return [*top, f"{_scalar(name)}:", *_indented(body)]


def escape(text: str) -> str:
    """Escape {{, so that hpcjobs finds no placeholder in the text."""
    return text.replace("{{", "{{ '{{' }}")


def _indented(lines: Iterable[str], width: int = 2) -> list[str]:
    return [" " * width + line if line else "" for line in lines]


def _comment(text: str) -> str:
    return _SPECIAL_CHARACTERS.sub(" ", text).rstrip()


def _mapping(fields: Mapping[str, Any], above: Key, comments: dict[Key, list[str]]) -> Iterator[str]:
    for name, value in fields.items():
        key = (*above, name)
        yield from map(_comment, comments.pop(key, []))
        start = f"{_scalar(name)}:"
        if isinstance(value, dict) and above == ("params",):
            yield f"{start} {_inline(value)}"
        elif key == ("resources",) and "sbatch" not in value and len(_inline(value)) <= 100:
            for option in value:
                yield from (
                    _comment(f"# {option}: {text.lstrip('# ')}") for text in comments.pop((*key, option), [])
                )
            yield f"{start} {_inline(value)}"
        elif isinstance(value, dict):
            yield start
            yield from _indented(_mapping(value, key, comments))
        elif isinstance(value, bool):
            yield f"{start} {str(value).lower()}"
        elif isinstance(value, list):
            yield f"{start} [{', '.join(_scalar(item, in_list=True) for item in value)}]"
        elif "\n" in value and not _SPECIAL_CHARACTERS.search(value):
            starts_indented = value.lstrip("\n").startswith((" ", "\t"))
            yield f"{start} |2" if starts_indented else f"{start} |"
            yield from _indented(value.split("\n"))
        elif key == ("command",) and len(value) > 90 and re.fullmatch(r"[!-~]+( [!-~]+)*", value):
            yield f"{start} >-"
            # Hide the spaces inside a placeholder, and between an option and its value, from the wrapping.
            pieces = re.sub(r"\{\{ (\w+) \}\}|(?<= --)(\S+) (?!-)", lambda m: m[0].replace(" ", "\0"), value)
            wrapped = textwrap.wrap(pieces, 96, break_long_words=False, break_on_hyphens=False)
            yield from ("  " + line.replace("\0", " ") for line in wrapped)
        else:
            yield f"{start} {_scalar(value)}"


def _inline(fields: Mapping[str, str | bool]) -> str:
    pairs = (
        f"{name}: {str(value).lower() if isinstance(value, bool) else _scalar(value, in_list=True)}"
        for name, value in fields.items()
    )
    return f"{{{', '.join(pairs)}}}"


def _scalar(text: str, in_list: bool = False) -> str:
    """Quote the text only if YAML would otherwise read something else."""
    is_plain = re.fullmatch(r"[\w/.$][ -~]*", text, re.ASCII) and not re.search(r": | #|[: ]$", text)
    if is_plain and not (in_list and re.search(r"[,\[\]{}?:]", text)) and text.lower() not in _YAML_KEYWORDS:
        return text
    if text.isprintable():
        return json.dumps(text, ensure_ascii=False)
    return yaml.safe_dump(text, default_style='"', width=1 << 30).rstrip("\n")


def insert_job(text: str, job: list[str], label: str) -> str:
    """Add a job's lines to the text of hpcjobs.yaml, and leave the rest of the text as it is."""
    end = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += end
    lines = re.split("(?<=\n)", text)[:-1]
    tree = yaml.compose(text, Loader=yaml.SafeLoader)
    pairs = tree.value if isinstance(tree, yaml.MappingNode) else []
    margin = pairs[0][0].start_mark.column if pairs else 0
    key, jobs = next(((k, v) for k, v in pairs if k.value == "jobs"), (None, None))
    if getattr(tree, "flow_style", False) or (getattr(jobs, "flow_style", False) and jobs and jobs.value):
        raise InputError(
            f"{label}:{key.start_mark.line + 1 if key else 1}: a job cannot be added inside {{ }}. "
            "Write each on its own lines, or copy it from --dry-run."
        )
    # The job goes at the end of `jobs`: before the next top-level key and its comments, if there is one.
    later = [k.start_mark.index for k, _ in pairs if key and k.start_mark.index > key.start_mark.index]
    row = text.count("\n", 0, min(later)) if later else len(lines)
    row = next((n for n, line in enumerate(lines[:row]) if line.rstrip() == "..."), row)
    indent = margin + 2
    if key is None or jobs is None:
        lines.insert(row, f"{' ' * margin}jobs:{end}")
        row += 1
    elif isinstance(jobs, yaml.MappingNode) and jobs.value:
        indent = jobs.value[0][0].start_mark.column
        while lines[row - 1].startswith(" " * margin + "#") or not lines[row - 1].strip():
            row -= 1
    else:
        row = text.count("\n", 0, key.start_mark.index) + 1
        lines[row - 1] = re.sub(r":[ \t]*(\{\s*\}|null|~)", ":", lines[row - 1], count=1)
    lines[row:row] = [line + end for line in _indented(job, indent)]
    return "".join(lines)
