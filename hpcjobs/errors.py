"""The errors that users see. Each says what is wrong, where, and what to do."""

import contextlib
from collections.abc import Iterable, Iterator


class Error(Exception):
    """Something could not be done. The command line exits with `exit_status`."""

    exit_status = 1


class InputError(Error):
    """The request is wrong, and nothing was submitted."""

    exit_status = 2


class OutdatedError(InputError):
    """Runs used something that has changed since, and nothing was submitted.

    `runs` has their job, group and seed. With `may_use_recorded`, all are done and lie upstream.
    """

    def __init__(
        self, message: str, runs: Iterable[tuple[str, str, int | None]], may_use_recorded: bool
    ) -> None:
        super().__init__(message)
        self.runs = list(runs)
        self.may_use_recorded = may_use_recorded


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn trouble with files into an `Error`."""
    from .records.formats import NewerFormat

    try:
        yield
    except NewerFormat as error:
        raise Error(str(error)) from None
    except UnicodeEncodeError as error:
        raise Error(
            f"{error.object!a} cannot be written in {error.encoding}. Export LC_ALL=C.UTF-8."
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise Error(
            f"{place}{error.strerror or error}. Check the folder's permissions and free space."
        ) from None


def spelt_out(text: str, keep: str = "\n\t") -> str:
    """Escape the control characters in a user's text, so that a terminal shows them."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def suggest(word: str, choices: Iterable[str]) -> str:
    import difflib

    known = sorted(choices)
    close = [name for name in known if name.lower() == word.lower().strip()] or difflib.get_close_matches(
        word, known
    )
    if close:
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(known)}." if known else "There are none."
