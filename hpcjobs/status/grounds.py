"""Every file and folder whose change could alter what `status` says of runs that are all done."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ..config.project import FILE, LOCAL_FILE, Config
from ..records.fingerprints import MOST_FILES, files_under
from ..records.layout import names_in
from ..records.run_files import names_inside
from .state import RunState


def grounds(config: Config, states: Sequence[RunState]) -> tuple[list[str], list[str]]:
    """Those that must be there, and those that need not. A folder's time tells what enters or leaves."""
    layout, here = config.layout, Path.cwd()
    present, trees = [str(layout.records)], set[Path]()
    others = [folder / name for folder in (here, *here.parents) for name in (FILE, LOCAL_FILE)]
    others += filter(None, [config.site.file])
    for job in {*names_in(layout.records)} - {".gitignore"}:
        others += [layout.records / job, layout.index(job), layout.submissions(job)]
        others += [layout.submissions(job) / name for name in names_in(layout.submissions(job))]
    for job, group in {state.record.run[:2] for state in states}:
        others += [layout.spec(job, group), layout.spec(job, group).parent]
    for files in (state.record.files for state in states):
        out, inside = layout.out_text(files.run), names_inside((*files.spec.outputs, files.spec.result))
        if inside:
            present += [out + name for name in inside]
        else:
            present += [out, *map(str, files.outputs().values())]
            trees.update(files.elsewhere().values())
        trees.update(files.inputs().values() if files.spec.inputs else ())
    ours = (layout.root, layout.records)
    return present, [*map(str, others), *(path for tree in trees for path in _all_under(tree, ours))]


def _all_under(tree: Path, ignore: Collection[Path]) -> Iterator[str]:
    """Of a large folder, as much as its fingerprint covers."""
    yield str(tree)
    folders: list[str] = []
    yield from map(str, itertools.islice(files_under(tree, ignore, folders), MOST_FILES))
    yield from folders
