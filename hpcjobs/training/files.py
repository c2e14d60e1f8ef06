"""Changes to files that survive a kill or a power cut."""

import errno
import itertools
import os
from pathlib import Path


class LaterFormat(RuntimeError):
    """A later release wrote the file. That is no damage, so nothing may pass over it or replace it."""


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(content)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def unused(folder: Path, pattern: str) -> Path:
    """The first free name, where `{}` in the pattern counts from 1."""
    return next(path for n in itertools.count(1) if not os.path.lexists(path := folder / pattern.format(n)))
