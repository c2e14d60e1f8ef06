"""Turn the warning of a time limit or a preemption into a chance to save."""

import os
import signal
from types import FrameType

from .messages import say


class Interruption:
    """Inside its `with` block, it becomes true on SIGUSR1 or SIGTERM: save, and leave the block.

    The block's end then exits with status 75, so that the code after it runs only when the work is complete.
    """

    def __init__(self) -> None:
        self._noted = False

    def __bool__(self) -> bool:
        return self._noted

    def __enter__(self) -> "Interruption":
        self._pid = os.getpid()
        self._earlier = {
            number: signal.signal(number, self._note) for number in (signal.SIGUSR1, signal.SIGTERM)
        }
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._noted and kind is None:
            # The handlers stay, because a second signal must not cut short the closing of files.
            say("stopped by a signal; run the same command to continue")
            raise SystemExit(os.EX_TEMPFAIL)
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self._noted = True
        if number == signal.SIGTERM and os.getpid() != self._pid:
            # A forked worker inherits this handler, and its pool would wait for ever for it to terminate.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
