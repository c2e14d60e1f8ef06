"""Where results come from: the project's runs, or files made elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

from ..config.project import Config
from ..errors import InputError
from ..status.select import Selection, states_of
from .external import FileSource, external_groups
from .groups import ResultGroup
from .recorded import recorded_groups

Source = Config | FileSource


def file_source(
    pattern: str | PathLike[str] | None, group_by: str | Sequence[str] | None
) -> FileSource | None:
    """The source that `--from` and `--group-by` describe, or None if there is no pattern."""
    if group_by and pattern is None:
        raise InputError(
            "--group-by is for --from. A project's runs are grouped by their parameters already."
        )
    names = [group_by] if isinstance(group_by, str) else group_by or []
    return None if pattern is None else FileSource(str(pattern), [*dict.fromkeys(names)])


def groups_of(source: Source, selection: Selection) -> list[ResultGroup]:
    if isinstance(source, FileSource):
        return external_groups(source, selection)
    return recorded_groups(source, states_of(source, selection))
