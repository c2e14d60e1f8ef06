"""A run's own paths: what it reads, and what it must write."""

import functools
import glob
import os
import re
import shutil
import stat
import string
from pathlib import Path
from typing import Any, Callable, Dict, Generic, List, Optional, Tuple, TypeVar, Union

from .advice import command_line
from .atomic import atomic_path, atomic_write, fsync
from .contents import Contents, Ignored
from .fingerprints import has_stamp, stamp
from .formats import (
    AttemptEnd,
    AttemptStart,
    Failure,
    GroupSpec,
    InputSnapshot,
    load,
    upstream_runs,
)
from .layout import Layout, Run, files_and_links, run_label
from .result_files import (
    KEPT_JSON,
    KEPT_LOGS,
    fixed_part,
    in_natural_order,
    is_log_file,
    keep_result,
    matching_files,
)

CLEANED = ".hpcjobs-cleaned"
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
        """By their declared names. One with a `*` stands for what matches it now, if anything does."""
        found: Dict[str, Path] = {}
        for name in self.spec.inputs:
            found.update(self.matches(name) or {name: self.layout.project / self.expand(name)})
        return found

    def matches(self, name: str) -> Dict[str, Path]:
        if "*" not in name or name in self.spec.awaited:
            return {}
        pieces = [glob.escape(self.expand(piece)) for piece in name.split("*")]
        pattern = os.path.join(glob.escape(str(self.layout.project)), "*".join(pieces))
        paths = sorted(filter(os.path.exists, glob.glob(pattern)))
        return {self.layout.name_of(path): Path(path) for path in paths}

    def outputs(self) -> Dict[str, Path]:
        """The outputs and the result, by their declared names, which stay valid if the project moves."""
        names = [*self.spec.outputs, fixed_part(self.spec.result)]
        return {name: self.resolve(name) for name in names if name}

    def result_paths(self) -> List[Path]:
        """The files of the result as they are now, oldest first."""
        name = self.spec.result or ""
        fixed = fixed_part(name)
        return matching_files(self.resolve(fixed), self.expand(name[len(fixed) + 1 :])) if fixed else []

    def result_stamp(self) -> str:
        return "".join(map(stamp, self.result_paths()))

    def kept_logs(self, attempt: int) -> List[Path]:
        """The logs that are a finished attempt's result: its copies, or else those in the run's folder."""
        folder = self.layout.attempt(self.run, attempt)
        if (folder / KEPT_LOGS).is_dir():
            return in_natural_order(list(files_and_links(folder / KEPT_LOGS)))
        is_inside = (self.spec.result or "").startswith("${HPCJOBS_OUT}")
        if not is_inside or (folder / KEPT_JSON).exists():
            return []
        return list(filter(is_log_file, self.result_paths()))

    def resolve(self, name: str) -> Path:
        return Path(os.path.normpath(self.layout.project / self.expand(name)))

    def outside_outputs(self) -> Dict[str, Path]:
        """The outputs that are outside the run's folder."""
        if names_inside((*self.spec.outputs, self.spec.result)) is not None:
            return {}
        outputs = self.outputs().items()
        return {name: path for name, path in outputs if self.out not in (path, *path.parents)}

    @property
    def ignore_patterns(self) -> Tuple[str, ...]:
        configured = self.layout.ignore_of(self.run.job)
        return tuple(self.spec.ignore if configured is None else configured)

    @lazy
    def ignored(self) -> Ignored:
        """What to leave out of an input folder. It may also hold what runs write."""
        paths = (self.layout.root, self.layout.records, *self.outside_outputs().values())
        return Ignored(tuple(map(str, paths)), self.ignore_patterns)

    def command(self, verb: str) -> str:
        """The hpcjobs command, such as `retry`, that picks this run."""
        return command_line(verb, self.spec, [self.run.seed])

    def input_snapshot(self) -> Optional[InputSnapshot]:
        return load(InputSnapshot, self.layout.record(self.run) / "basis.json")

    def end(self, attempt: int) -> Optional[AttemptEnd]:
        return load(AttemptEnd, self.layout.attempt(self.run, attempt) / "end.json")

    def last_word(self, attempt: int) -> Optional[AttemptEnd]:
        """Its end or, if it was killed while the program saved, why Slurm had told it to stop."""
        return self.end(attempt) or load(AttemptEnd, self.layout.attempt(self.run, attempt) / "stopping.json")

    def upstream_start_times(self, upstream: Dict[str, int]) -> Dict[str, float]:
        """When each upstream attempt started. A run whose records are removed counts from 1 again."""
        folders = {run_label(up): self.layout.attempt(up, upstream[run_label(up)]) for up in self.upstream}
        starts = {label: load(AttemptStart, folder / "start.json") for label, folder in folders.items()}
        return {label: start.time for label, start in starts.items() if start}

    def is_cleaned(self) -> bool:
        """Its result is kept, but files that a later job might read are gone."""
        return os.path.lexists(self.out / CLEANED)

    def missing_outputs(self, end: AttemptEnd, contents: Contents) -> List[Path]:
        """Outputs that have been removed or, outside the run's folder, replaced by other content."""
        missing = [] if self.out.is_dir() else [self.out]
        for name, old_stamp in (end.outputs or {}).items():
            path, manifest = self.resolve(name), (end.manifests or {}).get(name)
            if not is_written(path):
                missing.append(path)
            elif old_stamp and not has_stamp(path, old_stamp):
                found = contents.since(manifest, path, Ignored()) if manifest else None
                if found is None or any(found):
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
            if name in outside and built_on and has_stamp(path, built_on.before.get(name)):
                raise Failure("missing-output", f"the command exited 0 but {path} is from before this run")
            fsync(path)
            if name not in outside or name != self.spec.result:
                kept[name] = stamp(path) if name in outside else ""
        if self.spec.result:
            self._keep_result(self.spec.result, attempt, leftover, secrets)
        return kept, file_time

    def _keep_result(self, name: str, attempt: int, leftover: str, secrets: List[str]) -> None:
        paths, declared, folder = (
            self.result_paths(),
            self.resolve(name),
            self.layout.attempt(self.run, attempt),
        )
        if not paths:
            what = f"an event file in {declared}" if declared.is_dir() else declared
            raise Failure("missing-output", f"the command exited 0 but did not write {what}")
        if self.result_stamp() == leftover:
            raise Failure("missing-output", f"the command exited 0 but {paths[-1]} is a failed attempt's")
        is_elsewhere = name in self.outside_outputs()
        keep_result(paths, self.resolve(fixed_part(name) or name), folder, secrets, is_safe=not is_elsewhere)
        if is_elsewhere and (folder / KEPT_JSON).exists():
            with atomic_path(self.out / declared.name) as draft:
                shutil.copyfile(folder / KEPT_JSON, draft)


def is_written(path: Union[Path, str]) -> bool:
    """An empty folder does not count, because a purge removes files and may leave their folders."""
    try:
        return not stat.S_ISDIR(os.stat(path).st_mode) or bool(os.listdir(path))
    except OSError:
        return False


SCORE_VARIABLE = "HPCJOBS_GATE_score"


def gate_variable(name: str) -> str:
    return "HPCJOBS_GATE_" + re.sub(r"\W", "_", name)
