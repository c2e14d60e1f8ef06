"""Read the files in which a program has left one run's results, in any of the formats that trainers write."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..records.columns import step_column
from ..records.event_records import is_event_file
from ..records.result_files import is_log_file
from ..records.tables import FileContent, Unreadable, check_one_log, is_json, join, parse_text
from .logs import NoPlainLog, open_bytes, read_events, read_long_log

LONG_LOG = 2 << 20  # From this size on, a log is read line by line.
MOST_TABLE_BYTES = 64 << 20  # What is read whole takes up to 50 times its size.
MOST_JSON_BYTES = 256 << 20
MOST_ARRAY_CELLS = 2_000_000
# Tried in order unless there is a byte order mark. Latin-1 accepts any bytes, so the result never depends on
# whether a detector such as chardet is installed.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def read_files(
    paths: Sequence[Path], metrics: Collection[str] = (), text_columns: Sequence[str] = ()
) -> FileContent:
    """One run's files, oldest first. Raises Unreadable.

    A long log is sure to keep only `metrics`. Cells in `text_columns` stay as written.
    """
    with naming_errors(paths[-1]):
        if pipes := [path for path in paths if path.is_fifo()]:  # Reading one would wait for ever.
            raise Unreadable(f"{pipes[0]} is a pipe. Save the results in a file")
        if all(map(is_event_file, paths)):
            return read_events(paths, metrics)
        check_one_log(paths)
        # A run that was killed at once may have left an empty file.
        paths = [path for path in paths if path.stat().st_size] or paths[-1:]
        if paths[-1].suffix.lower() == ".npz":
            return join([FileContent(read_arrays(path)) for path in paths])
        if sum(len(_head(path, LONG_LOG)) for path in paths) > LONG_LOG:
            with contextlib.suppress(NoPlainLog):
                return read_long_log(paths, metrics, text_columns)
        return join([_read_whole(path, text_columns) for path in paths])


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error) as error:
        raise Unreadable(f"{path} is cut off or damaged: {error}") from None
    except OSError as error:
        raise Unreadable(f"{error.filename or path}: {error.strerror or error}") from None


def _head(path: Path, most: int) -> bytes:
    """One byte more than `most`, if there are that many."""
    with open_bytes(path) as stream:
        return stream.read(most + 1)


def _read_whole(path: Path, text_columns: Sequence[str]) -> FileContent:
    from bs4.dammit import UnicodeDammit  # Slow to import, and JSON results do not need it.

    start = _head(path, 1024).decode(errors="ignore")
    is_document = is_json(path, start) and not is_log_file(Path(path.name.removesuffix(".gz")))
    most = MOST_JSON_BYTES if is_document else MOST_TABLE_BYTES
    if path.stat().st_size > most or len(data := _head(path, most)) > most:
        raise Unreadable(
            f"{path} has over {most >> 20} MiB, which only a log with a row for each step may have. "
            "Keep the rows that count in a smaller file"
        )
    if not data:
        raise Unreadable(f"{path} is empty")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    return parse_text(path, text, text_columns)


def read_arrays(path: Path) -> Any:
    """The arrays by name. A row of episodes for each step, as in evaluations.npz, becomes a table."""
    arrays = _load_arrays(path)
    step = step_column([name for name, array in arrays.items() if array.ndim == 1])
    count = len(arrays[step]) if step else -1
    tables = {name: array for name, array in arrays.items() if array.ndim == 2 and len(array) == count}
    if not step or len({array.shape for array in tables.values()}) != 1:
        return {name: array.tolist() for name, array in arrays.items() if array.ndim < 2}
    cells = {name: array.tolist() for name, array in tables.items()}
    return [
        {step: at, "episode": episode, **{name: own[row][episode] for name, own in cells.items()}}
        for row, at in enumerate(arrays[step].tolist())
        for episode in range(next(iter(tables.values())).shape[1])
    ]


def _load_arrays(path: Path) -> dict[str, Any]:
    """Those of numbers or text. One of Python objects is a pickle, which could run any code."""
    import numpy

    arrays, refused = {}, ""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                if member.file_size > 8 * MOST_ARRAY_CELLS:
                    refused = f"its array {name} has over {8 * MOST_ARRAY_CELLS >> 20} MiB"
                    continue
                try:
                    with archive.open(member) as stream:
                        arrays[name] = numpy.lib.format.read_array(stream, allow_pickle=False)
                except (ValueError, MemoryError):
                    refused = f"its array {name} is damaged, or is a pickle, which is never loaded"
                if sum(array.size for array in arrays.values()) > MOST_ARRAY_CELLS:
                    raise Unreadable(f"{path} has over {MOST_ARRAY_CELLS:,} numbers. Save the scores apart")
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise Unreadable(f"{path} is not a whole .npz file: {error}") from None
    plain = {name: array for name, array in arrays.items() if array.dtype.kind in "biufU"}
    if refused and not any(array.ndim < 3 and not step_column([name]) for name, array in plain.items()):
        raise Unreadable(f"{path}: {refused}. Save the scores as plain arrays of numbers")
    return plain
