"""Failures that one line explains better than a traceback."""

import difflib
from collections.abc import Iterable


class RobotError(Exception):
    exit_status = 1


class InputError(RobotError):
    """The same command would fail again: the user has to change something."""

    exit_status = 2


def suggest(name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    closest = difflib.get_close_matches(name, choices, n=1)
    return f'Did you mean "{closest[0]}"?' if closest else f"Choose from {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
