"""What the command lines share: kinds of flags, and how a program starts and ends."""

import argparse
import difflib
import gc
import hashlib
import importlib.util
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from hpcjobs.training import signals
from hpcjobs.training.checkpoints import file_sha256
from hpcjobs.training.progress import say

from ..records.atomic import atomic_write


class Parser(argparse.ArgumentParser):
    def __init__(self, module: str, description: str | None) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(
            prog=f"python -m hpcjobs.robot.{module}", description=description, allow_abbrev=False
        )
        self._flags: list[str] = []

    def required(self, flag: str, kind: Callable[[str], object], metavar: str, text: str) -> None:
        self._flags.append(flag)
        self.add_argument(flag, type=kind, metavar=metavar, required=True, help=text)

    def optional(
        self, flag: str, kind: Callable[[str], object], default: str | None, text: str, bare: object = None
    ) -> None:
        """`bare` is the value of a flag that may be given without one."""
        self._flags.append(flag)
        text += "" if default is None else f" (default: {default})"
        self.add_argument(
            flag, type=kind, default=default, help=text, nargs="?" if bare else None, const=bare
        )

    def switch(self, flag: str, text: str) -> None:
        self._flags.append(flag)
        self.add_argument(flag, action="store_true", help=text)

    def switch_off(self, flag: str, text: str) -> None:
        """For what is on by default: `flag` changes nothing, and `--no-...` turns it off."""
        self._flags += [flag, "--no-" + flag.removeprefix("--")]
        self.add_argument(flag, action=argparse.BooleanOptionalAction, default=True, help=text)

    def values(self) -> argparse.Namespace:
        values, unknown = self.parse_known_args()
        if unknown:
            flag = unknown[0].partition("=")[0]
            raise InputError(f'unknown flag "{flag}". {suggest(flag, self._flags)}')
        return values

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and least <= int(text) <= most:
            return int(text)
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number {span}')

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number above 0')
    return float(text)


def names(text: str) -> tuple[str, ...]:
    if found := tuple(name.strip() for name in text.split(",") if name.strip()):
        return found
    raise argparse.ArgumentTypeError("expected one name or more, separated by commas")


@contextmanager
def importing(*packages: str) -> Iterator[None]:
    """Check that these packages are installed, and hide what the block imports from the garbage collector.

    Otherwise it scans those objects many times while they load, whenever ManiSkill rebuilds a scene, and
    at exit.
    """
    if missing := [package for package in packages if importlib.util.find_spec(package) is None]:
        raise InputError(
            f"{sys.executable} has no {', '.join(missing)}. In hpcjobs' checkout: pip install '.[robot]'"
        )
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run(main: Callable[[], None]) -> None:
    signals.exit_on_signals()
    try:
        main()
    except RobotError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        say("interrupted; run the same command to continue")
        sys.exit(130)
    finally:
        signals.ignore_signals()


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


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder ({error.strerror}). Change --out.") from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder}: cannot write in this folder. Change --out.")


def write_text(path: Path, text: str) -> None:
    atomic_write(path, text.encode(), single_writer=True)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def fingerprint(path: Path) -> str:
    """Of a file, its SHA-256. A folder may hold a huge model, so its files count by name, size and time."""
    if not path.is_dir():
        return file_sha256(path)
    digest = hashlib.sha256()
    for file in filter(Path.is_file, sorted(path.rglob("*"))):
        digest.update(repr((str(file.relative_to(path)), file.stat().st_size, file.stat().st_mtime)).encode())
    return digest.hexdigest()
