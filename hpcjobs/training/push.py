"""Send a checkpoint elsewhere. Whatever comes of it, training goes on."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from . import settings
from .messages import describe, say, warn

Hook = Callable[[Path], object] | str | Sequence[str]

_PLACEHOLDER = "{}"
_SIGN_OF_LIFE_S = 30.0


class Push:
    def __init__(self, hook: Hook, timeout: float) -> None:
        self._hook = hook if callable(hook) else _words(hook)
        self._timeout = settings.positive("push_timeout", timeout)

    def __call__(self, checkpoint: Path) -> None:
        if callable(self._hook):
            trouble = self._call(self._hook, checkpoint)
        else:
            trouble = self._run(self._hook, checkpoint)
        if trouble:
            warn(f"{checkpoint} was not pushed ({trouble}); training goes on")

    def _call(self, function: Callable[[Path], object], checkpoint: Path) -> str | None:
        troubles = []

        def call() -> None:
            try:
                function(checkpoint)
            except BaseException as error:
                troubles.append(describe(error))

        if not self._finishes(call, checkpoint):
            return f"no end after {self._timeout:g} s"
        return troubles[0] if troubles else None

    def _run(self, words: Sequence[str], checkpoint: Path) -> str | None:
        try:
            # A group of its own, so that a time-out also ends what the command started.
            process = subprocess.Popen(
                [word.replace(_PLACEHOLDER, str(checkpoint)) for word in words],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return describe(error)
        try:
            finished = self._finishes(process.wait, checkpoint)
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        # The arguments are not repeated, since a URL among them may hold a token.
        if not finished:
            return f"{words[0]} was ended after {self._timeout:g} s"
        return f"{words[0]} exited with status {process.returncode}" if process.returncode else None

    def _finishes(self, work: Callable[[], object], checkpoint: Path) -> bool:
        # A thread cannot be ended. As a daemon, a stuck one at least lets the program exit.
        thread = threading.Thread(target=work, name="hpcjobs-push", daemon=True)
        thread.start()
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            thread.join(min(left, _SIGN_OF_LIFE_S))
            if not thread.is_alive():
                return True
            if left > _SIGN_OF_LIFE_S:
                # Otherwise the watchdog would take a slow upload for a hang.
                say(f"still pushing {checkpoint}")
        return not thread.is_alive()


def _words(command: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (TypeError, ValueError) as error:
        raise ValueError(f"push must be a function, a command or a list of words: {error}") from None
    if not words:
        raise ValueError("push must name a program")
    return words if any(_PLACEHOLDER in word for word in words) else [*words, _PLACEHOLDER]
