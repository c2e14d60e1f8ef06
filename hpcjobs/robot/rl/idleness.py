"""Measures how much of its time a thread waits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Idleness:
    """Counts from the start of the first wait. Another thread may read it during a wait."""

    def __init__(self) -> None:
        self._began: float | None = None
        # One value, so that a reader never sees half of a change: seconds waited, and since when it waits.
        self._waits: tuple[float, float | None] = (0.0, None)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        waited, since = self._waits[0], time.monotonic()
        self._began = self._began or since
        self._waits = waited, since
        try:
            yield
        finally:
            self._waits = waited + time.monotonic() - since, None

    def share(self) -> float:
        (waited, since), now = self._waits, time.monotonic()
        if self._began is None or now <= self._began:
            return 0.0
        return min(1.0, (waited + (0 if since is None else now - since)) / (now - self._began))
