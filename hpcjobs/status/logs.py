"""Read logs of any size and any encoding, a bounded piece at a time."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

TAIL_BYTES = 64 << 10
OWN_LINE = "[hpcjobs "


def read_end(path: str, start: int = 0, most: int = TAIL_BYTES) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        stream.seek(max(start if start <= size else 0, size - most))
        return stream.read(most)
    return b""


def log_tail(logs: Mapping[str, int]) -> str:
    """The end of one attempt's output, then the end of its errors."""
    return "".join(
        read_end(path, start).decode(errors="replace").rstrip("\n") + "\n" for path, start in logs.items()
    )


def last_lines(path: str, count: int, size: int) -> bytes:
    """Of the file's first `size` bytes, so that a follower knows where to go on."""
    most = min(size, max(TAIL_BYTES, 1000 * count))
    with open(path, "rb") as stream:
        stream.seek(size - most)
        return b"".join(stream.read(most).splitlines(keepends=True)[-count:]) if count else b""


def read_between(path: str, start: int, end: int) -> Iterator[bytes]:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
        stream.seek(start)
        while stream.tell() < end and (piece := stream.read(min(1 << 20, end - stream.tell()))):
            # Each piece ends with its line, so that no secret is cut in two.
            yield piece if piece.endswith(b"\n") else piece + stream.readline(TAIL_BYTES)
