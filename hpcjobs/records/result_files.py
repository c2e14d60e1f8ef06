"""The files that a job's `result` names, and the copy of them that is kept with the records."""

import glob
import gzip
import json
import os
import re
import shutil
import zlib
from pathlib import Path
from typing import Any, Iterator, List, Optional, Sequence

from .atomic import atomic_path
from .event_records import HEADER, BrokenRecord, is_event_file, small_records
from .fingerprints import CURVES
from .formats import Failure
from .json_stream import PIECE_LENGTH, checked_pieces
from .layout import files_and_links
from .restarts import lasting_name

KEPT_JSON = "result.json"
KEPT_LOGS = "result"
MOST_BYTES_KEPT = 32 << 20  # Of logs in the run's folder. Larger ones are read where they are.


def is_table_file(path: Path) -> bool:
    """CSV or JSON Lines. Stable-Baselines3 writes the latter to progress.json."""
    return path.suffix.lower() in (".jsonl", ".ndjson", ".csv", ".tsv") or path.name == "progress.json"


def is_log_file(path: Path) -> bool:
    """Any other result must be whole JSON, whatever its name."""
    return is_event_file(path) or is_table_file(path) or path.suffix.lower() in (".npz", ".gz")


def is_curve_file(path: Path) -> bool:
    """Whether a trainer is known to log to a file of this name."""
    names = (CURVES, "metrics.csv", "progress.csv", "progress.json", "evaluations.npz")
    return path.name in names or path.name.endswith("monitor.csv") or is_event_file(path)


def fixed_part(name: Optional[str]) -> Optional[str]:
    """A result's path up to the first name with a `*`. That folder is the output that the run must write."""
    is_pattern = name and "*" in name and name.startswith("${HPCJOBS_OUT}/")
    return re.sub(r"/[^/]*\*.*", "", name or "") if is_pattern else name


def in_natural_order(paths: Sequence[Path]) -> List[Path]:
    """Oldest first, for names with a time or a counter in them."""

    def key(path: Path) -> List[Any]:
        return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]

    return sorted(paths, key=key)


def files_at(path: Path) -> List[Path]:
    """The file itself, or the event files below a folder."""
    if path.is_dir():
        return [found for found in files_and_links(path) if is_event_file(found) and found.is_file()]
    return [path] if path.exists() else []


def matching_files(top: Path, rest: str) -> List[Path]:
    """The files of a result whose fixed part is at `top`."""
    pattern = "*".join(map(glob.escape, rest.split("*")))
    matches = map(Path, glob.glob(os.path.join(glob.escape(str(top)), pattern))) if pattern else [top]
    found = [file for match in matches for file in files_at(match)]
    # As in `runs/*`, which also matches the checkpoints beside the event files.
    is_vague = rest.endswith("*") and any(map(is_event_file, found))
    return in_natural_order(list(filter(is_event_file, found)) if is_vague else found)


def keep_result(
    paths: Sequence[Path], top: Path, attempt: Path, secrets: Sequence[str], is_safe: bool
) -> None:
    """Copy the result into the attempt's folder, without secrets. No file is ever held whole.

    `is_safe` says that it lies in the run's own folder, where no other run will replace it.
    """
    # Programs often save their settings with the result. A short or numeric secret could match a score.
    masked = [json.dumps(s)[1:-1] for s in secrets if len(s) >= 8 and not re.fullmatch(r"[\d.e-]+", s)]
    if not is_log_file(paths[-1]):
        if len(set(map(lasting_name, paths))) > 1:
            raise Failure("bad-result", f"`result` matches both {paths[0]} and {paths[-1]}")
        try:
            _write(attempt / KEPT_JSON, _masked(checked_pieces(paths[-1]), masked))
        except ValueError as error:
            raise Failure("bad-result", f"{paths[-1]} is not whole JSON: {error}") from None
        return
    size = sum(path.stat().st_size for path in paths)
    if not size:
        raise Failure("bad-result", f"{paths[-1]} is empty")
    if is_safe and size > MOST_BYTES_KEPT:
        return
    draft = attempt / f".{KEPT_LOGS}"
    for path in paths:
        _copy_log(path, draft / (path.name if path == top else path.relative_to(top)), masked)
    shutil.rmtree(attempt / KEPT_LOGS, ignore_errors=True)
    draft.rename(attempt / KEPT_LOGS)


def _copy_log(path: Path, copy: Path, secrets: Sequence[str]) -> None:
    if is_event_file(path):
        _write(copy, _events_without(path, secrets))
    elif path.suffix.lower() == ".npz":
        with path.open("rb") as arrays:
            _write(copy, iter(lambda: arrays.read(PIECE_LENGTH), b""))
    else:
        is_packed = path.suffix.lower() == ".gz"
        try:
            with gzip.open(str(path), "rb") if is_packed else path.open("rb") as stream:
                pieces = iter(lambda: stream.read(PIECE_LENGTH) + stream.readline(PIECE_LENGTH), b"")
                texts = (piece.decode("latin-1") for piece in pieces)
                plain = _masked(texts, secrets, "latin-1")
                _write(copy, map(gzip.compress, plain) if is_packed else plain)
        except (EOFError, zlib.error, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise Failure("bad-result", f"{path} is not a whole gzip file: {error}") from None


def _masked(pieces: Iterator[str], secrets: Sequence[str], encoding: str = "utf-8") -> Iterator[bytes]:
    for piece in pieces:
        for secret in secrets:
            piece = piece.replace(secret, "...")
        yield piece.encode(encoding, errors="surrogatepass")


def _events_without(path: Path, secrets: Sequence[str]) -> Iterator[bytes]:
    """Its records, without the large ones and those with a secret. A broken end stays broken."""
    try:
        for record in small_records(path):
            if len(record) > HEADER and not any(secret.encode() in record for secret in secrets):
                yield record
    except BrokenRecord as broken:
        yield broken.header


def _write(path: Path, pieces: Iterator[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as draft, draft.open("wb") as stream:
        stream.writelines(pieces)
