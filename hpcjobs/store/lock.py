"""One `submit` or `clean` at a time. This avoids duplicate jobs. Safety comes from the node's claim."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..records.atomic import NO_SPACE, temporary_name
from ..records.claims import create_claim
from ..records.formats import load
from ..records.layout import Layout
from ..records.processes import is_alive, this_process

log = logging.getLogger("hpcjobs")
SECONDS_UNTIL_ABANDONED = 120


class Holder(NamedTuple):
    time: float
    user: str
    host: str
    pid: int
    process_start_time: str


def submit_lock(layout: Layout, frees_space: bool = False) -> contextlib.AbstractContextManager[None]:
    """One that `frees_space` waits its turn, but goes on without the lock if there is no room for one."""
    return folder_lock(layout.records, layout.make_folders, frees_space)


@contextlib.contextmanager
def folder_lock(
    locked: Path, prepare: Callable[[], None] = lambda: None, frees_space: bool = False
) -> Iterator[None]:
    folder, me = locked / ".lock", Holder(**this_process())

    def may_go_on() -> bool:
        try:
            prepare()
            return create_claim(folder, "holder.json", me)
        except OSError as error:
            if not frees_space or error.errno not in NO_SPACE:
                raise
            return not folder.exists() or _is_abandoned(folder, load(Holder, folder / "holder.json"))

    announce_at = time.monotonic() + 3
    while not may_go_on():
        holder = load(Holder, folder / "holder.json")
        if _is_abandoned(folder, holder):
            _release(folder, holder)
        elif holder and time.monotonic() > announce_at:
            log.info("Waiting for another hpcjobs (process %s on %s) to finish.", holder.pid, holder.host)
            announce_at = float("inf")
        time.sleep(0.1)
    released = threading.Event()
    threading.Thread(target=_keep_fresh, args=(folder, released), daemon=True).start()
    try:
        yield
    finally:
        released.set()
        _release(folder, me)


def _keep_fresh(folder: Path, released: threading.Event) -> None:
    while not released.wait(SECONDS_UNTIL_ABANDONED / 8):
        with contextlib.suppress(OSError):
            os.utime(folder)


def _is_abandoned(folder: Path, holder: Holder | None) -> bool:
    alive = is_alive(holder.host, holder.pid, holder.process_start_time) if holder else None
    if alive is not None:
        return not alive
    try:
        return time.time() - folder.stat().st_mtime > (SECONDS_UNTIL_ABANDONED if holder else 2)
    except OSError:
        return False


def _release(folder: Path, holder: Holder | None) -> None:
    if load(Holder, folder / "holder.json") == holder:
        aside = temporary_name(folder)
        with contextlib.suppress(FileNotFoundError):
            folder.rename(aside)
        shutil.rmtree(aside, ignore_errors=True)
