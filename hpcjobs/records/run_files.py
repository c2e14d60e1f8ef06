"""A run's own paths: what it reads, what it must write, and whether a finished run is still valid."""

import contextlib
import functools
import json
import os
import re
import stat
import string
from pathlib import Path
from typing import Any, Callable, Dict, Generic, List, Optional, Tuple, TypeVar, Union

from .advice import command_line
from .atomic import atomic_write, fsync
from .fingerprints import digest, has_changed, is_newer, stamp
from .formats import (
    AttemptEnd,
    AttemptStart,
    Failure,
    GroupSpec,
    InputSnapshot,
    load,
    upstream_runs,
)
from .layout import Layout, Run, run_label

CLEANED = ".hpcjobs-cleaned"
UNLIT = "its policy saw frames that were drawn in software, with most things unlit"
# Raise it when `outdated` learns a new cause, so that every done run is checked once more.
STAT_DIGEST_VERSION = 2
Value = TypeVar("Value")


def out_variable(job: str) -> str:
    return "HPCJOBS_OUT_" + re.sub(r"\W", "_", job).upper()


class lazy(Generic[Value]):
    """functools.cached_property, for Python 3.6."""

    def __init__(self, method: Callable[[Any], Value]) -> None:
        self.method = method

    def __get__(self, instance: Any, owner: Any) -> Value:
        value = instance.__dict__[self.method.__name__] = self.method(instance)
        return value


@functools.lru_cache(None)
def names_inside(outputs: Tuple[Optional[str], ...]) -> Optional[List[str]]:
    """The outputs' names in the run's folder. None unless they are all in it, and hold no variable."""
    matches = [re.fullmatch(r"\$\{HPCJOBS_OUT\}(/[^$]*)", name) for name in outputs if name]
    names = [match.group(1) for match in matches if match and ".." not in match.group(1)]
    return names if len(names) == len(matches) else None


@functools.lru_cache(4096)
def _cached_digest(*facts: Any) -> str:
    return digest((STAT_DIGEST_VERSION, facts))


class RunFiles:
    """The login node makes one for each of many thousand runs, so paths are made only when asked for."""

    def __init__(self, layout: Layout, spec: GroupSpec, seed: Optional[int]) -> None:
        self.layout = layout
        self.spec = spec
        self.run = Run(spec.job, spec.group, seed)
        self.upstream = upstream_runs(spec, seed) if spec.upstream else []

    @lazy
    def out(self) -> Path:
        return self.layout.out(self.run)

    @lazy
    def variables(self) -> Dict[str, str]:
        layout, seed = self.layout, self.run.seed
        found = {out_variable(up.job): layout.out_text(up) for up in self.upstream}
        for job, group, seeded in self.spec.upstream:
            if seeded and not self.spec.seeded:  # It gathers them, from the folder that holds every seed's.
                found[out_variable(job)] = str(layout.out(Run(job, group, 0)).parent)
        return dict(
            found, HPCJOBS_OUT=layout.out_text(self.run), HPCJOBS_SEED="" if seed is None else str(seed)
        )

    def expand(self, text: str) -> str:
        try:
            return string.Template(text).substitute(os.environ, **self.variables)
        except KeyError as error:
            raise Failure("missing-input", f"${error.args[0]} is not set, and {text} needs it") from None

    def inputs(self) -> Dict[str, Path]:
        return {name: self.layout.project / self.expand(name) for name in self.spec.inputs}

    def outputs(self) -> Dict[str, Path]:
        """The outputs and the result, by their declared names, which stay valid if the project moves."""
        names = self.spec.outputs + ([self.spec.result] if self.spec.result else [])
        return {name: self.resolve(name) for name in names}

    def resolve(self, name: str) -> Path:
        return Path(os.path.normpath(self.layout.project / self.expand(name)))

    def outside_outputs(self) -> Dict[str, Path]:
        """The outputs that are outside the run's folder."""
        if names_inside((*self.spec.outputs, self.spec.result)) is not None:
            return {}
        outputs = self.outputs().items()
        return {name: path for name, path in outputs if self.out not in (path, *path.parents)}

    def ignored_in_inputs(self) -> List[Path]:
        """What to leave out of an input folder's fingerprint: it may also hold what runs write."""
        return [self.layout.root, self.layout.records, *self.outside_outputs().values()]

    def command(self, verb: str) -> str:
        """The hpcjobs command, such as `retry`, that picks this run."""
        return command_line(verb, self.spec, [self.run.seed])

    def input_snapshot(self) -> Optional[InputSnapshot]:
        return load(InputSnapshot, self.layout.record(self.run) / "basis.json")

    def end(self, attempt: int) -> Optional[AttemptEnd]:
        return load(AttemptEnd, self.layout.attempt(self.run, attempt) / "end.json")

    def stat_digest(self, upstream: Dict[str, int], stamp_of: Callable[..., str] = stamp) -> str:
        """A digest of the upstream attempts, and of `stat` on the inputs and outputs. It opens no file.

        While it stays the same, a done run needs no further check.
        """
        inputs: List[str] = []
        if self.spec.inputs:
            ignore = tuple(self.ignored_in_inputs())
            inputs = [stamp_of(path, ignore) for path in self.inputs().values()]
        out, inside = self.layout.out_text(self.run), names_inside((*self.spec.outputs, self.spec.result))
        if inside:
            outputs: List[Any] = [is_written(out + name) for name in inside]
        else:
            outside = self.outside_outputs()
            outputs = [stamp(p) if n in outside else is_written(p) for n, p in self.outputs().items()]
        has_folder = bool(inside and outputs[0]) or os.path.isdir(out)
        return _cached_digest(
            *sorted(upstream.items()), tuple(inputs), tuple(outputs), self.spec.result, has_folder
        )

    def upstream_start_times(self, upstream: Dict[str, int]) -> Dict[str, float]:
        """When each upstream attempt started. A run whose records are removed counts from 1 again."""
        folders = {run_label(up): self.layout.attempt(up, upstream[run_label(up)]) for up in self.upstream}
        starts = {label: load(AttemptStart, folder / "start.json") for label, folder in folders.items()}
        return {label: start.time for label, start in starts.items() if start}

    def outdated(self, upstream: Dict[str, int]) -> Optional[Tuple[str, str]]:
        """The cause and its detail, if the folder was built on something that has changed since."""
        built_on = self.input_snapshot()
        if built_on is None:
            return "damaged-record", f"{self.layout.record(self.run)}/basis.json cannot be read"
        began = self.upstream_start_times(upstream)
        for label, attempt in upstream.items():
            is_another = label in began and built_on.began.get(label, began[label]) != began[label]
            if built_on.upstream.get(label) != attempt or is_another:
                return "upstream-redone", f"{label} has run again since"
        if built_on.result and self.spec.result not in (None, built_on.result):
            return "result-changed", "the job now names another file as its result"
        ignore = self.ignored_in_inputs()
        for name, path in self.inputs().items():
            old = built_on.inputs.get(name)  # There is none for an input that was declared later.
            if has_changed(path, old, ignore) if old else is_newer(path, built_on.time, ignore):
                return "input-changed", f"{self.expand(name)} has changed since"
        return ("unlit-frames", UNLIT) if saw_unlit_frames(self.last_result(built_on)) else None

    def last_result(self, built_on: InputSnapshot) -> Any:
        """The latest result that an attempt has recorded since `built_on` was taken, or None."""
        result, number = None, built_on.first
        while self.layout.attempt(self.run, number).exists():
            with contextlib.suppress(OSError, ValueError, RecursionError):
                result = json.loads((self.layout.attempt(self.run, number) / "result.json").read_bytes())
            number += 1
        return result

    def is_cleaned(self) -> bool:
        """Its result is kept, but files that a later job might read are gone."""
        return (self.out / CLEANED).exists()

    def missing_outputs(self, end: AttemptEnd) -> List[Path]:
        """Outputs that have been removed or, outside the run's folder, replaced."""
        missing = [] if self.out.is_dir() else [self.out]
        for name, old_stamp in (end.outputs or {}).items():
            path = self.resolve(name)
            if not is_written(path) or (old_stamp and stamp(path) != old_stamp):
                missing.append(path)
        return missing

    def finish(self, attempt: int, leftover: str, secrets: List[str]) -> Tuple[Dict[str, str], float]:
        """Check that the outputs are written and safe, and keep the result.

        `leftover` is the stamp of a failed attempt's result. Returns `outputs` and `file_time` for end.json.
        """
        built_on, outside, kept = self.input_snapshot(), self.outside_outputs(), {}
        # A program may swallow a failed write and still exit 0.
        probe = self.out / ".hpcjobs-probe"
        atomic_write(probe, bytes(4096))
        file_time = probe.stat().st_mtime
        probe.unlink()
        for name, path in self.outputs().items():
            if not is_written(path):
                raise Failure("missing-output", f"the command exited 0 but did not write {path}")
            if name in outside and built_on and stamp(path) == built_on.before.get(name):
                raise Failure("missing-output", f"the command exited 0 but {path} is from before this run")
            if name == self.spec.result and stamp(path) == leftover:
                raise Failure("missing-output", f"the command exited 0 but {path} is a failed attempt's")
            fsync(path)
            if name not in outside or name != self.spec.result:
                kept[name] = stamp(path) if name in outside else ""
        if self.spec.result:
            self.keep_result(self.resolve(self.spec.result), attempt, self.spec.result in outside, secrets)
        return kept, file_time

    def keep_result(self, path: Path, attempt: int, is_elsewhere: bool, secrets: List[str]) -> None:
        try:
            data = path.read_bytes()
            json.loads(data)
        except (ValueError, IsADirectoryError) as error:
            raise Failure("bad-result", f"{path} is not whole JSON: {error}") from None
        # Programs often save their settings with the result. A short or numeric secret could match a score.
        for value in (value for value in secrets if len(value) >= 8 and not re.fullmatch(r"[\d.e-]+", value)):
            data = data.replace(json.dumps(value)[1:-1].encode(), b"...")
        atomic_write(self.layout.attempt(self.run, attempt) / "result.json", data)
        if is_elsewhere:
            atomic_write(self.out / path.name, data)


def saw_unlit_frames(result: Any) -> bool:
    """Whether this is a score of eval-rollout from before it repaired the lighting and recorded `render`."""
    meta = result.get("_meta") if isinstance(result, dict) else None
    if not isinstance(meta, dict) or "policy_digest" not in meta or "render" in meta:
        return False
    return meta.get("render_backend") == "cpu" and meta.get("obs_mode") in ("rgb", "state+rgb")


def is_written(path: Union[Path, str]) -> bool:
    """An empty folder does not count, because a purge removes files and may leave their folders."""
    try:
        return not stat.S_ISDIR(os.stat(path).st_mode) or bool(os.listdir(path))
    except OSError:
        return False


def index_summary(seconds: float, provenance: Dict[str, Any]) -> str:
    """The end of a done run's index entry: its duration, and a digest of its code, image and settings."""
    gate = provenance.get("gate")
    traits = [provenance.get(key) for key in ("code", "image_stamp", "setting")]
    branch = [gate.get("passed")] if isinstance(gate, dict) else False
    return f"{max(0, round(seconds))}@{digest([traits, branch])[:10]}"


SCORE_VARIABLE = "HPCJOBS_GATE_score"


def gate_variable(name: str) -> str:
    return "HPCJOBS_GATE_" + re.sub(r"\W", "_", name)
