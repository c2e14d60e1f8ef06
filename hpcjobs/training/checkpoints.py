"""Rolling checkpoints that are complete or absent, each with a manifest and an optional upload."""

import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..records.atomic import fsync
from . import validation
from .preflight import Preflight
from .progress import describe, say, warn

_MANIFEST_NAME = "hpcjobs-checkpoint.json"
_MANIFEST_FORMAT = 1

_MANIFEST_TYPES = {"step": int, "count": int, "counted": bool, "kept": bool, "origin": str, "files": dict}

Hook = Callable[[Path], object] | str | Sequence[str]

_PLACEHOLDER = "{}"
_LOG_INTERVAL_S = 30.0

_STEP = re.compile(r"step_(0|[1-9][0-9]*)")


class Damaged(ValueError):
    """The folder is not a complete checkpoint."""


@dataclass(frozen=True)
class Manifest:
    """The sizes and hashes of a checkpoint's files, and what pruning needs to know about it."""

    step: int
    count: int
    """How many checkpoints have counted towards `keep_every`, up to this one."""
    counted: bool
    kept: bool
    origin: str
    """The path that the run was told to resume from, if any."""
    files: dict[str, dict[str, Any]]


def _write_manifest(folder: Path, *, step: int, count: int, counted: bool, kept: bool, origin: str) -> None:
    """List the folder's files in a manifest, and flush all of them to disk."""
    if (folder / _MANIFEST_NAME).exists():
        raise ValueError(f"write must not make a file called {_MANIFEST_NAME}")
    paths = sorted(folder.rglob("*"))
    listed = {
        path.relative_to(folder).as_posix(): {"size": path.stat().st_size, "sha256": file_sha256(path)}
        for path in paths
        if path.is_file()
    }
    if not listed:
        raise ValueError("write must put a file into the directory that it is given")
    record = {"format": _MANIFEST_FORMAT, **asdict(Manifest(step, count, counted, kept, origin, listed))}
    (folder / _MANIFEST_NAME).write_text(json.dumps(record, indent=1) + "\n")
    for path in (*paths, folder / _MANIFEST_NAME, folder):
        if path.is_file() or path.is_dir():
            fsync(path)


def _read_manifest(folder: Path) -> Manifest:
    try:
        record = json.loads((folder / _MANIFEST_NAME).read_bytes())
    except OSError as error:
        raise Damaged(f"{_MANIFEST_NAME}: {error.strerror}") from None
    except ValueError:
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise Damaged(f"{_MANIFEST_NAME} is garbled")
    if record["format"] > _MANIFEST_FORMAT:
        raise LaterFormat(f"{folder} has checkpoint format {record['format']}. Upgrade hpcjobs to read it.")
    if not all(isinstance(record.get(name), kind) for name, kind in _MANIFEST_TYPES.items()) or not all(
        isinstance(entry, dict) for entry in record["files"].values()
    ):
        raise Damaged(f"{_MANIFEST_NAME} is garbled")
    return Manifest(**{name: record[name] for name in _MANIFEST_TYPES})


def _verify(folder: Path) -> Manifest:
    manifest = _read_manifest(folder)
    for name, entry in manifest.files.items():
        try:
            if (size := os.path.getsize(folder / name)) != entry.get("size"):
                raise Damaged(f"{name} has {size} bytes, not {entry.get('size')}")
            if file_sha256(folder / name) != entry.get("sha256"):
                raise Damaged(f"{name} has changed")
        except OSError as error:
            raise Damaged(f"{name}: {error.strerror}") from None
    return manifest


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class Push:
    """Sends each new checkpoint elsewhere. A failure or a time-out only logs a warning."""

    def __init__(self, hook: Hook, timeout: float) -> None:
        self._hook = hook if callable(hook) else _parse_command(hook)
        self._timeout = validation.positive("push_timeout", timeout)

    def __call__(self, checkpoint: Path) -> None:
        if callable(self._hook):
            problem = self._call(self._hook, checkpoint)
        else:
            problem = self._run(self._hook, checkpoint)
        if problem:
            warn(f"{checkpoint} was not pushed ({problem}); training goes on")

    def _call(self, function: Callable[[Path], object], checkpoint: Path) -> str | None:
        problems = []

        def call() -> None:
            try:
                function(checkpoint)
            except BaseException as error:
                problems.append(describe(error))

        if not self._finishes_in_time(call, checkpoint):
            return f"no end after {self._timeout:g} s"
        return problems[0] if problems else None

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
            finished = self._finishes_in_time(process.wait, checkpoint)
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        # The arguments are not repeated, since a URL among them may hold a token.
        if not finished:
            return f"{words[0]} was ended after {self._timeout:g} s"
        return f"{words[0]} exited with status {process.returncode}" if process.returncode else None

    def _finishes_in_time(self, work: Callable[[], object], checkpoint: Path) -> bool:
        # A thread cannot be ended. As a daemon, a stuck one at least lets the program exit.
        thread = threading.Thread(target=work, name="hpcjobs-push", daemon=True)
        thread.start()
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            thread.join(min(left, _LOG_INTERVAL_S))
            if not thread.is_alive():
                return True
            if left > _LOG_INTERVAL_S:
                # Otherwise the watchdog would take a slow upload for a hang.
                say(f"still pushing {checkpoint}")
        return not thread.is_alive()


def _parse_command(command: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (TypeError, ValueError) as error:
        raise ValueError(f"push must be a function, a command or a list of words: {error}") from None
    if not words:
        raise ValueError("push must name a program")
    return words if any(_PLACEHOLDER in word for word in words) else [*words, _PLACEHOLDER]


class LaterFormat(RuntimeError):
    """A later release wrote the file. It is not damaged, so it must not be skipped or replaced."""


def unused_path(folder: Path, pattern: str) -> Path:
    """Return the first path that does not exist, where `{}` in `pattern` counts from 1."""
    return next(path for n in itertools.count(1) if not os.path.lexists(path := folder / pattern.format(n)))


class Checkpoints:
    """The checkpoints of one run, stored as `step_N` in `folder`. Only one process may write them.

    The newest `keep_last` are kept, and so is every `keep_every`th one saved, unless that is 0. `push` is a
    function or a command that gets each new checkpoint's path, in place of `{}` or at the end.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        keep_last: int = 2,
        keep_every: int = 0,
        push: Hook | None = None,
        push_timeout: float = 600.0,
    ) -> None:
        self._folder = Path(folder).absolute()
        self._keep_last = validation.integer("keep_last", keep_last, 1)
        self._keep_every = validation.integer("keep_every", keep_every, 0)
        self._push = Push(push, push_timeout) if push else None
        self._origin = ""

    def save(self, step: int, write: Callable[[Path], object], *, counts: bool = True) -> Path:
        """Call `write` to fill a folder, which then becomes `step_N`. If it fails, nothing changes.

        Pass `counts=False` for an unscheduled save, so that an interruption does not shift which checkpoints
        `keep_every` keeps.
        """
        step = validation.integer("step", step, 0)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._clean_up()
        count, counted, kept = self._rank(step, bool(counts))
        draft, path = self._folder / f".draft_step_{step}", self._folder / f"step_{step}"
        draft.mkdir()
        try:
            write(draft)
            _write_manifest(draft, step=step, count=count, counted=counted, kept=kept, origin=self._origin)
            self._set_aside([later for number, later in self._saved().items() if number > step])
            if path.exists():
                # A rename cannot replace a folder. After a kill between the two, _clean_up restores it.
                path.rename(self._folder / f".replaced_step_{step}")
            draft.rename(path)
            fsync(self._folder)
        finally:
            self._clean_up()
        self._prune()
        # A preflight's few steps must not overwrite what a real run has pushed.
        if self._push and not Preflight():
            self._push(path)
        return path

    def resume(self, mode: str | os.PathLike[str], read: Callable[[Path], object]) -> int | None:
        """Call `read` on a checkpoint and return its step, or return None for a fresh start.

        `mode` is `auto`, `disable` or a checkpoint's path. Checkpoints that the run does not continue from
        are moved to `set_aside_K`, and never deleted.
        """
        given = isinstance(mode, str | os.PathLike) and mode != ""
        validation.require(given, "resume", mode, "'auto', 'disable' or a checkpoint's path")
        self._clean_up()
        self._origin = ""
        if mode == "auto":
            return self._resume_newest(read)
        if mode == "disable":
            self._set_aside(list(self._saved().values()))
            return None
        return self._resume_path(Path(mode).expanduser().resolve(), read)

    def _resume_newest(self, read: Callable[[Path], object]) -> int | None:
        skipped: list[Path] = []
        failure = None
        for path in reversed(self._saved().values()):
            try:
                found = _verify(path)
            except Damaged as error:
                warn(f"passing over {path}, which is damaged: {error}")
            else:
                try:
                    read(path)
                except Exception as error:
                    warn(f"passing over {path}, which cannot be read: {describe(error)}")
                    failure = failure or error
                else:
                    self._set_aside(skipped)
                    return self._resumed_from(path, found)
            skipped.insert(0, path)
        if failure:
            # The files are intact, so the program is at fault, and `read` may have loaded half a state.
            raise failure
        if skipped:
            warn(f"{self._folder} has no complete checkpoint; starting afresh")
        self._set_aside(skipped)
        return None

    def _resume_path(self, path: Path, read: Callable[[Path], object]) -> int | None:
        # A job restarts with the same arguments. If it went back to `path` each time, it might never end.
        restarted = os.environ.get("HPCJOBS_ATTEMPT", "1") != "1"
        if restarted and any(found.origin == str(path) for found in self._manifests().values()):
            step = self._resume_newest(read)
            if step is not None:
                return step
        try:
            found = _verify(path)
        except Damaged as error:
            raise ValueError(
                f"resume must be 'auto', 'disable' or a complete step_N folder, which {path} is not: {error}"
            ) from None
        read(path)
        own = path.parent == self._folder.resolve()
        self._set_aside([other for step, other in self._saved().items() if not own or step > found.step])
        self._resumed_from(path, found)
        self._origin = str(path)
        return found.step

    def _resumed_from(self, path: Path, found: Manifest) -> int:
        say(f"resuming from {path}")
        self._origin = found.origin
        return found.step

    def _saved(self) -> dict[int, Path]:
        """Return the checkpoints' folders by step, oldest first."""
        matches = ((_STEP.fullmatch(path.name), path) for path in self._folder.glob("step_*"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def _manifests(self) -> dict[Path, Manifest]:
        readable = {}
        for path in self._saved().values():
            try:
                readable[path] = _read_manifest(path)
            except Damaged:
                continue
        return readable

    def _rank(self, step: int, counts: bool) -> tuple[int, bool, bool]:
        """Return the manifest's `count`, `counted` and `kept` for a new checkpoint at `step`."""
        earlier = [found for found in self._manifests().values() if found.step <= step]
        if earlier and earlier[-1].step == step and earlier[-1].counted:
            return earlier[-1].count, True, earlier[-1].kept
        count = earlier[-1].count if earlier else 0
        if not counts:
            return count, False, False
        count += 1
        return count, True, self._keep_every > 0 and count % self._keep_every == 0

    def _prune(self) -> None:
        for path, found in list(self._manifests().items())[: -self._keep_last]:
            if not found.kept:
                try:
                    # Renamed first, so that a kill leaves no half of a checkpoint under its name.
                    path.rename(self._folder / f".deleted_{path.name}")
                except OSError as error:
                    warn(f"{path} cannot be removed: {error.strerror}")
        self._clean_up()

    def _set_aside(self, paths: Sequence[Path]) -> None:
        if not paths:
            return
        aside = unused_path(self._folder, "set_aside_{}")
        aside.mkdir()
        for path in paths:
            path.rename(aside / path.name)
        fsync(self._folder)
        say(f"moved {', '.join(path.name for path in paths)} to {aside}")

    def _clean_up(self) -> None:
        """Finish or undo a save or a deletion that a kill or an error interrupted."""
        for replaced in self._folder.glob(".replaced_step_*"):
            path = self._folder / replaced.name.removeprefix(".replaced_")
            replaced.rename(self._folder / f".deleted{replaced.name}" if path.exists() else path)
        for leftover in (*self._folder.glob(".draft_step_*"), *self._folder.glob(".deleted*_step_*")):
            shutil.rmtree(leftover, ignore_errors=True)
