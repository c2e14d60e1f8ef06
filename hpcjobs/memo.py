"""The last table of a project whose runs are all done, and the files that it rests on.

While `stat` gives the same for each of those, a bare `hpcjobs status` prints the table again and imports
nothing more. It is a cache: one that is missing, damaged or old only means the usual way.
"""

import hashlib
import marshal
import os
import sys
import time

FORMAT = 2
MOST_AGE = 3600  # The warning of a purge depends on the date.
# A file system's clock may tick in whole seconds, so a file that changed lately could change again unseen.
SECONDS_AT_REST = 2


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hpcjobs")


def _path() -> str:
    return os.path.join(cache_folder(), "status")


def _circumstances() -> bytes:
    """Any variable may stand in a path. They may hold secrets, so only a digest is kept."""
    variables = sorted(item for item in os.environ.items() if item[0] not in ("_", "OLDPWD", "HPCJOBS_UMASK"))
    width = os.get_terminal_size(1).columns if os.isatty(1) else 0
    return hashlib.sha256(
        ascii([FORMAT, sys.version, __file__, os.getcwd(), width, variables]).encode()
    ).digest()


def _sign(path: str) -> tuple[int, int] | None:
    """Writing or touching a file moves its change time. A link may be turned to a file with the same."""
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ctime_ns, info.st_ino


def recall() -> bytes | None:
    try:
        with open(_path(), "rb") as stream:
            data = stream.read()
        if data[:32] != hashlib.sha256(_circumstances() + data[32:]).digest():
            return None
        began, table, paths, signs = marshal.loads(data[32:])
    except OSError:
        return None
    is_fresh = 0 <= time.time() - began < MOST_AGE
    return table if is_fresh and [*map(_sign, paths)] == signs else None


def remember(table: bytes, began: float, present: list[str], others: list[str]) -> None:
    """`began` is a time before any of the files was read. `others` may be absent."""
    paths = [*present, *others, __file__]
    signs = [*map(_sign, paths)]
    if not all(signs[: len(present)]) or max(filter(None, signs))[0] / 1e9 > began - SECONDS_AT_REST:
        return
    data, draft = marshal.dumps((began, table, paths, signs)), f"{_path()}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(draft), 0o700, exist_ok=True)
        with open(draft, "wb") as stream:
            stream.write(hashlib.sha256(_circumstances() + data).digest() + data)
        os.replace(draft, _path())
    except OSError:
        if os.path.exists(draft):
            os.unlink(draft)
