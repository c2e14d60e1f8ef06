"""What the command lines share: kinds of flags, and how a program starts and ends."""

import argparse
import gc
import importlib.util
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from hpcjobs.robot.errors import InputError, RobotError, suggest
from hpcjobs.training import signals
from hpcjobs.training.progress import say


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
