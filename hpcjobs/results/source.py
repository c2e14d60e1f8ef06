"""Where results come from: the project's runs, or files made elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

from ..config.project import Config
from ..errors import InputError
from ..status.select import Selection, states_of
from .external import Files, external_groups
from .groups import Group
from .recorded import recorded_groups

Source = Config | Files


def files_of(pattern: str | PathLike[str] | None, group_by: str | Sequence[str] | None) -> Files | None:
    if group_by and pattern is None:
        raise InputError(
            "--group-by is for --from. A project's runs are grouped by their parameters already."
        )
    names = [group_by] if isinstance(group_by, str) else group_by or []
    return None if pattern is None else Files(str(pattern), [*dict.fromkeys(names)])


def groups_of(source: Source, selection: Selection) -> list[Group]:
    if isinstance(source, Files):
        return external_groups(source, selection)
    return recorded_groups(source, states_of(source, selection))
