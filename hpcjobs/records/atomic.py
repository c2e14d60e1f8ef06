"""."""

import contextlib
import os
from pathlib import Path


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def atomic_write(path: Path, data: bytes, replace: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_name(path)
    try:
        with open(draft, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if not replace:
            # A link never replaces a file. Where there are no links, the test below has to do.
            with contextlib.suppress(OSError):
                os.link(draft, path)
        if replace or not path.exists():
            os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            draft.unlink()
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        fsync(path.parent)
