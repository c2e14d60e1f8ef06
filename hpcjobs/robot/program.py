"""What the programs share: their errors, how they start and end, and how they write files."""

import difflib
import gc
import hashlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ..records.atomic import atomic_write
from ..rollout_names import install_advice
from ..training import signals
from ..training.checkpoints import file_sha256
from ..training.progress import say


class RobotError(Exception):
    """A failure that is reported as one `error:` line, without a traceback."""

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


@contextmanager
def importing(*packages: str) -> Iterator[None]:
    """Check that the packages are installed, and hide the block's imports from the garbage collector.

    It would otherwise scan those objects many times: while they load, whenever ManiSkill rebuilds a scene,
    and at exit.
    """
    if missing := [package for package in packages if importlib.util.find_spec(package) is None]:
        raise InputError(f"{sys.executable} has no {', '.join(missing)}. {install_advice(missing)}")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_users_module(name: str, setting: str) -> ModuleType:
    """Import from the working folder too. `setting` says where the user has named the module."""
    if os.getcwd() not in sys.path[:1]:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"{setting}: {first_line(error)}. Make it importable from {os.getcwd()}.") from error


def import_users_function(spec: str, flag: str, kind: str, arguments: Sequence[str]) -> Callable[..., Any]:
    """Import `module:name`, and check that it takes the arguments."""
    module_name, _, name = spec.partition(":")
    module = import_users_module(module_name, f"{flag} {spec}")
    known: dict[str, Callable[..., Any]] = {
        key: value for key, value in vars(module).items() if callable(value)
    }
    if name not in known:
        raise InputError(f'{flag} {spec}: {module.__file__} has no {kind} "{name}". {suggest(name, known)}')
    try:
        with suppress(ValueError):  # Compiled code may have no signature.
            inspect.signature(known[name]).bind(*arguments)
    except TypeError:
        taker = f"{name}.__init__" if inspect.isclass(known[name]) else name
        count = "one argument" if len(arguments) == 1 else "two arguments"
        raise InputError(f"{flag} {spec}: {taker} must take {count}: {' and '.join(arguments)}.") from None
    return known[name]


def run(main: Callable[[], None]) -> None:
    """Run a program's `main`, and turn stop signals and errors into exit statuses."""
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
    """Return a file's SHA-256. A folder may be huge, so only its files' names, sizes and times are hashed."""
    if not path.is_dir():
        return file_sha256(path)
    digest = hashlib.sha256()
    for file in filter(Path.is_file, sorted(path.rglob("*"))):
        digest.update(repr((str(file.relative_to(path)), file.stat().st_size, file.stat().st_mtime)).encode())
    return digest.hexdigest()
