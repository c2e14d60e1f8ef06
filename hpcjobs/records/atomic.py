"""Writes that leave a file whole or absent, after a kill or a power cut, on any file system."""

import contextlib
import errno
import os
from pathlib import Path
from typing import Iterator

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def atomic_path(path: Path, single_writer: bool = False, replace: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write. When the block ends, that file takes the place of `path`.

    With `single_writer` the temporary name is fixed, so that the next attempt overwrites what a killed one
    left, and it keeps the suffix, by which ffmpeg picks a format. Without `replace`, an existing file stays.
    """
    draft = path.with_name(f".{path.stem}.draft{path.suffix}") if single_writer else temporary_name(path)
    try:
        yield draft
        fsync(draft)
        if not replace:
            # A link never replaces a file. On file systems without links, the test below has to do.
            with contextlib.suppress(OSError):
                os.link(draft, path)
        if replace or not path.exists():
            os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            draft.unlink()
    with contextlib.suppress(OSError):
        fsync(path.parent)


def atomic_write(path: Path, data: bytes, single_writer: bool = False, replace: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path, single_writer, replace) as draft:
        draft.write_bytes(data)
