"""Where results come from: the project's runs, or files made elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

from ..config.project import Config
from ..errors import InputError
from ..status.select import Selection, states_of
from ..store.catalog import HASHING_FOR_RESULTS
from ..store.combined import open_catalog
from .external import FileSource, external_groups
from .groups import ResultGroup
from .recorded import MADE_WITH, recorded_groups

Source = Config | FileSource


def file_source(
    pattern: str | PathLike[str] | Sequence[str] | None, group_by: str | Sequence[str] | None
) -> FileSource | None:
    """The source that `--from` and `--group-by` describe, or None if there is no pattern."""
    if group_by and pattern is None:
        raise InputError(
            "--group-by is for --from. A project's runs are grouped by their parameters already."
        )
    names = [group_by] if isinstance(group_by, str) else group_by or []
    if pattern is None:
        return None
    patterns = [str(pattern)] if isinstance(pattern, str | PathLike) else map(str, pattern)
    return FileSource([*dict.fromkeys(patterns)], [*dict.fromkeys(names)])


def groups_of(
    source: Source, selection: Selection, metrics: Sequence[str], with_stale: bool = False
) -> list[ResultGroup]:
    """Of a long log, only `metrics` are kept, or else those that may be the default."""
    if isinstance(source, FileSource):
        return external_groups(source, selection, metrics)
    catalog, params = open_catalog(source.layout, HASHING_FOR_RESULTS), dict(selection.params)
    label = params.pop(MADE_WITH, None)
    states = states_of(source, catalog, selection._replace(params=params))
    groups = recorded_groups(source, catalog, states, metrics, with_stale)
    groups.sort(key=lambda group: selection.place(group.job, group.name.rpartition("/")[2]))
    return [group for group in groups if label in (None, group.params.get(MADE_WITH))]
