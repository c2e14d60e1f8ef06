"""Find files by a path with holes, such as `runs/{method}/seed_{seed}/result.json`."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

_HOLE = re.compile(r"\{([A-Za-z_][\w.-]*)\}|\*")


@dataclass(frozen=True)
class Match:
    """`path` does not exist where a run made its folder and left no result."""

    path: Path
    values: dict[str, str]


def find(pattern: str) -> list[Match]:
    if re.search(r"[{}\0]", _HOLE.sub("", pattern)):
        raise InputError(f"--from {pattern}: only a name goes between braces, like seed_{{seed}}.")
    if "**" in pattern:
        raise InputError(f"--from {pattern}: ** does not search subfolders. Write */ for each level.")
    parts = Path(os.path.expanduser(pattern)).parts
    named = [i for i, part in enumerate(parts) if "{" in part]
    depth = named[-1] + 1 if named else len(parts)
    tail = "/".join(parts[depth:])
    matches = []
    for folder, values in _matching(str(Path(*parts[:depth]))):
        if not tail:
            matches.append(Match(folder, values))
        elif folder.is_dir():
            paths = [folder / name for name in sorted(glob.glob(_wildcards(tail), root_dir=folder))]
            matches += [Match(path, values) for path in paths or [folder / tail]]
    if not any(match.path.is_file() for match in matches):
        raise InputError(
            f"no file matches {pattern}. Give the path of one result file from this folder, in quotes, "
            "with {seed} and {NAME} for the parts that vary."
        )
    return matches


def _wildcards(pattern: str) -> str:
    return "*".join(map(glob.escape, _HOLE.split(pattern)[::2]))


def _matching(pattern: str) -> list[tuple[Path, dict[str, str]]]:
    names: list[str] = []
    pieces = _HOLE.split(pattern)
    expression = re.escape(pieces[0])
    for name, literal in zip(pieces[1::2], pieces[2::2], strict=True):
        if name is None:
            expression += "[^/]*"
        elif name in names:
            expression += f"(?P=n{names.index(name)})"
        else:
            expression += f"(?P<n{len(names)}>{'[0-9]{1,20}' if name == 'seed' else '[^/]+?'})"
            names.append(name)
        expression += re.escape(literal)
    found = (re.fullmatch(expression, path) for path in sorted(glob.glob(_wildcards(pattern))))
    return [(Path(match[0]), dict(zip(names, match.groups(), strict=True))) for match in found if match]
