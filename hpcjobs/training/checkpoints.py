"""Rolling checkpoints, each of which is there whole or not at all."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from . import files, manifest, settings
from .manifest import Damaged, Manifest
from .messages import describe, say, warn
from .preflight import Preflight
from .push import Hook, Push

_STEP = re.compile(r"step_(0|[1-9][0-9]*)")


class Checkpoints:
    """The checkpoints of one run, as `step_N` in `folder`, with one process to write them.

    The newest `keep_last` stay. So does every `keep_every`th that was saved, unless that is 0.
    `push` is a function or a command that gets each new checkpoint's path, in place of `{}` or at the end.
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
        self._keep_last = settings.whole("keep_last", keep_last, 1)
        self._keep_every = settings.whole("keep_every", keep_every, 0)
        self._push = Push(push, push_timeout) if push else None
        self._origin = ""

    def save(self, step: int, write: Callable[[Path], object], *, counts: bool = True) -> Path:
        """Have `write` fill a directory, which then becomes `step_N`. If that fails, all else is as before.

        Give `counts=False` for a save out of turn, so that an interruption does not shift which are kept.
        """
        step = settings.whole("step", step, 0)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._tidy()
        count, counted, kept = self._rank(step, bool(counts))
        draft, path = self._folder / f".draft_step_{step}", self._folder / f"step_{step}"
        draft.mkdir()
        try:
            write(draft)
            manifest.seal(draft, step=step, count=count, counted=counted, kept=kept, origin=self._origin)
            self._set_aside([later for number, later in self._saved().items() if number > step])
            if path.exists():
                # A rename cannot replace a folder. After a kill between the two, _tidy brings this one back.
                path.rename(self._folder / f".replaced_step_{step}")
            draft.rename(path)
            files.sync(self._folder)
        finally:
            self._tidy()
        self._roll()
        # A preflight's few steps must not overwrite what a real run has pushed.
        if self._push and not Preflight():
            self._push(path)
        return path

    def resume(self, mode: str | os.PathLike[str], read: Callable[[Path], object]) -> int | None:
        """Have `read` load a checkpoint and return its step, or None for a fresh start.

        `mode` is `auto`, `disable` or a checkpoint's path. Checkpoints that this run does not go on from are
        moved to `set_aside_K`, and never deleted.
        """
        given = isinstance(mode, str | os.PathLike) and mode != ""
        settings.require(given, "resume", mode, "'auto', 'disable' or a checkpoint's path")
        self._tidy()
        self._origin = ""
        if mode == "auto":
            return self._resume_newest(read)
        if mode == "disable":
            self._set_aside(list(self._saved().values()))
            return None
        return self._resume_path(Path(mode).expanduser().resolve(), read)

    def _resume_newest(self, read: Callable[[Path], object]) -> int | None:
        passed_over: list[Path] = []
        failure = None
        for path in reversed(self._saved().values()):
            try:
                found = manifest.verify(path)
            except Damaged as error:
                warn(f"passing over {path}, which is damaged: {error}")
            else:
                try:
                    read(path)
                except Exception as error:
                    warn(f"passing over {path}, which cannot be read: {describe(error)}")
                    failure = failure or error
                else:
                    self._set_aside(passed_over)
                    return self._go_on_from(path, found)
            passed_over.insert(0, path)
        if failure:
            # Sound files that cannot be read point to the program, and `read` may have loaded half of one.
            raise failure
        if passed_over:
            warn(f"{self._folder} has no complete checkpoint; starting afresh")
        self._set_aside(passed_over)
        return None

    def _resume_path(self, path: Path, read: Callable[[Path], object]) -> int | None:
        # A job restarts with the same arguments. Sent back to `path` each time, a long one would never end.
        restarted = os.environ.get("HPCJOBS_ATTEMPT", "1") != "1"
        if restarted and any(found.origin == str(path) for found in self._manifests().values()):
            step = self._resume_newest(read)
            if step is not None:
                return step
        try:
            found = manifest.verify(path)
        except Damaged as error:
            raise ValueError(
                f"resume must be 'auto', 'disable' or a complete step_N folder, which {path} is not: {error}"
            ) from None
        read(path)
        own = path.parent == self._folder.resolve()
        self._set_aside([other for step, other in self._saved().items() if not own or step > found.step])
        self._go_on_from(path, found)
        self._origin = str(path)
        return found.step

    def _go_on_from(self, path: Path, found: Manifest) -> int:
        say(f"resuming from {path}")
        self._origin = found.origin
        return found.step

    def _saved(self) -> dict[int, Path]:
        """By step, oldest first."""
        matches = ((_STEP.fullmatch(path.name), path) for path in self._folder.glob("step_*"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def _manifests(self) -> dict[Path, Manifest]:
        readable = {}
        for path in self._saved().values():
            try:
                readable[path] = manifest.read(path)
            except Damaged:
                continue
        return readable

    def _rank(self, step: int, counts: bool) -> tuple[int, bool, bool]:
        """The count of a checkpoint at `step`, whether it adds to that, and whether it is kept for good."""
        earlier = [found for found in self._manifests().values() if found.step <= step]
        if earlier and earlier[-1].step == step and earlier[-1].counted:
            return earlier[-1].count, True, earlier[-1].kept
        count = (earlier[-1].count if earlier else 0) + counts
        return count, counts, counts and self._keep_every > 0 and count % self._keep_every == 0

    def _roll(self) -> None:
        for path, found in list(self._manifests().items())[: -self._keep_last]:
            if not found.kept:
                try:
                    # Renamed first, so that a kill leaves no half of a checkpoint under its name.
                    path.rename(self._folder / f".deleted_{path.name}")
                except OSError as error:
                    warn(f"{path} cannot be removed: {error.strerror}")
        self._tidy()

    def _set_aside(self, paths: Sequence[Path]) -> None:
        if not paths:
            return
        aside = files.unused(self._folder, "set_aside_{}")
        aside.mkdir()
        for path in paths:
            path.rename(aside / path.name)
        files.sync(self._folder)
        say(f"moved {', '.join(path.name for path in paths)} to {aside}")

    def _tidy(self) -> None:
        """Finish what a kill or an error cut short."""
        for replaced in self._folder.glob(".replaced_step_*"):
            path = self._folder / replaced.name.removeprefix(".replaced_")
            replaced.rename(self._folder / f".deleted{replaced.name}" if path.exists() else path)
        for leftover in (*self._folder.glob(".draft_step_*"), *self._folder.glob(".deleted*_step_*")):
            shutil.rmtree(leftover, ignore_errors=True)
