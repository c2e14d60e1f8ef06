"""Finds the user's code that `rl` and `eval-rollout` name, such as `reward=lab.rewards:shaped`.

Nothing is imported, since that could load torch or a simulator on the login node.
"""

from __future__ import annotations

import importlib.util
import symtable
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

from ..config.text import as_written
from ..errors import InputError, suggest
from ..plan.groups import Group
from ..rollout_names import FUNCTION_NAME, SIMULATOR_PACKAGES, is_own_policy, simulator_of


def check_named_code(groups: Iterable[Group], project: Path, is_this_python: bool) -> None:
    """Another Python may have a module that the project and this Python lack."""
    for where, module, function in dict.fromkeys(named for group in groups for named in _named(group)):
        package = module.partition(".")[0]
        if not PathFinder.find_spec(package, [str(project)]):
            if is_this_python and not importlib.util.find_spec(package):
                near = [file.stem for file in project.glob("*.py")]
                hint = suggest(package, near) if near else "Install it."
                raise InputError(
                    f'{where}: neither {project} nor this Python has a module "{package}". {hint}'
                )
            continue
        file = project / f"{module.replace('.', '/')}.py"
        if function and (known := _names_in(file)) is not None and function not in known:
            raise InputError(f'{where}: {file} has no "{function}". {suggest(function, known)}')


def _named(group: Group) -> Iterator[tuple[str, str, str]]:
    """Yield where each module is named, the module, and the function if there is one."""
    for name in ("policy", "reward", "imports", "tasks"):
        if not (value := group.values.get(name)):
            continue
        for text in as_written(value.text).split(","):
            module, _, function = text.partition(":")
            if not all(map(str.isidentifier, module.split("."))):
                continue
            if name == "imports" or (name == "tasks" and simulator_of(text) not in SIMULATOR_PACKAGES):
                yield value.where, module, ""
            elif name != "tasks" and FUNCTION_NAME.fullmatch(text) and is_own_policy(text):
                yield value.where, module, function


def _names_in(file: Path) -> list[str] | None:
    """None if only running the file would tell. The job's Python may know syntax that this one does not."""
    try:
        source = SourceFileLoader("", str(file)).get_source("") or ""
        names = symtable.symtable(source, str(file), "exec").get_identifiers()
    except (ImportError, SyntaxError, ValueError):
        return None
    return None if any(sign in source for sign in ("import *", "global", "setattr(")) else list(names)
