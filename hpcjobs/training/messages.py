"""What the library tells the job's log."""

import os
import re
import sys
from contextlib import suppress

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8


def say(message: str) -> None:
    # The log can be on the very disk that is full.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def describe(error: BaseException) -> str:
    """One line, without the environment's secrets, which a failed request tends to quote."""
    text = str(error)
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${name}")
    return ": ".join(filter(None, [type(error).__name__, " ".join(text.split())]))
