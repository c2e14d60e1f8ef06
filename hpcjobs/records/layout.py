"""The paths of runs, logs and records, and small functions on folders."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import Callable, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple, Union

SUPERVISOR_FOLDER = ".hpcjobs"  # In the project. It holds the zipapps that checked-in scripts name.
TRANSFERS = SUPERVISOR_FOLDER + "/transfers"  # In the project, at both ends of `--on`. Git ignores it.
RECEIVED = TRANSFERS + "/received.json"
SENT_FILES = TRANSFERS + "/files.json"


class Run(NamedTuple):
    job: str
    group: str
    seed: Optional[int]


def run_name(seed: Optional[int]) -> str:
    return "shared" if seed is None else f"seed_{seed}"


def run_label(run: Run) -> str:
    label = run.job if run.seed is None else f"{run.job} seed {run.seed}"
    return f"{label} {shard_label(run.group)}" if shard_of(run.group) else label


def shard_name(group: str, number: int, count: int) -> str:
    """A shard is a run of a group of its own. Any other group's name ends in a hash."""
    return f"{group}.shard{number}of{count}"


def shard_of(group: str) -> Optional[Tuple[int, int]]:
    """The shard's number, from 1, and how many there are. None for a group that is no shard."""
    match = re.search(r"\.shard(\d+)of(\d+)$", group) if ".shard" in group else None
    return (int(match.group(1)), int(match.group(2))) if match else None


def shard_label(group: str) -> str:
    return "shard {} of {}".format(*shard_of(group) or (1, 1))


def shard_runs(run: Run, count: int) -> List[Run]:
    return [run._replace(group=shard_name(run.group, number, count)) for number in range(1, count + 1)]


def whole_run(run: Run) -> Run:
    """The run that a shard is part of. Any other run is its own."""
    return run._replace(group=run.group.rpartition(".")[0]) if shard_of(run.group) else run


def format_seeds(seeds: Iterable[Optional[int]]) -> str:
    spans: List[List[int]] = []
    for seed in sorted({seed for seed in seeds if seed is not None}):
        if spans and spans[-1][1] == seed - 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def names_in(folder: Path) -> List[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_and_links(folder: Path) -> Iterator[Path]:
    """Every file and link below a folder. Links are not followed."""
    for parent, subfolders, names in os.walk(folder):
        links = [name for name in subfolders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in sorted(names + links))


class Layout:
    """Programs write under `root`. The state of each run is kept under `records`.

    Methods that end in _text give a str, which costs far less than a Path for each of 10,000 runs.
    `ignore_of` gives a job's patterns as they are configured now. They also apply to runs that have ended.
    With `is_linked`, the records are kept off scratch, and scripts find them by a link in the root.
    """

    def __init__(
        self,
        project: Path,
        root: Path,
        records: Path,
        ignore_of: Callable[[str], Optional[Sequence[str]]] = lambda job: None,
        is_linked: bool = False,
        contents: Optional[Path] = None,
    ) -> None:
        self.ignore_of = ignore_of
        self.is_linked = is_linked
        self.project = project
        self.root = root
        self.records = records
        self.runs = root / "runs"
        self.logs = root / "logs"
        self.snapshots = root / "snapshots"
        self.diagnostics = root / "diagnostics"
        self.remotes = root / "remotes"
        self.contents = contents or records / ".contents"
        self.texts = self.contents / "texts"
        self.aliases = records / ".aliases.json"
        self.experiments = records / ".experiments.json"

    def name_of(self, path: Union[Path, str]) -> str:
        """A path inside the project is stored without the project's own, so that the project can move."""
        text, prefix = os.path.normpath(path), os.path.join(self.project, "")
        return text[len(prefix) :] if text.startswith(prefix) else text

    def manifest(self, name: str) -> Path:
        return self.contents / "manifests" / f"{name}.json"

    def notice(self, token: str) -> Path:
        return self.records / ".notices" / f"{token}.json"

    def known_hashes(self, name: str) -> Path:
        return self.contents / "hashes" / f"{name}.json"

    def out(self, run: Run) -> Path:
        return Path(self.out_text(run))

    def out_text(self, run: Run) -> str:
        return f"{self.runs}/{run.job}/{run.group}/{run_name(run.seed)}"

    def work(self, run: Run) -> Path:
        """The working folder of a run of a job with `snapshot`."""
        return self.runs / run.job / run.group / "work" / run_name(run.seed)

    def archive(self, run: Run) -> Path:
        return self.runs / run.job / run.group / "archive" / run_name(run.seed)

    def log(self, job: str, array: str, index: object, stream: str) -> Path:
        return Path(self.log_text(job, array, index, stream))

    def log_text(self, job: str, array: str, index: object, stream: str) -> str:
        return f"{self.logs}/{job}_{array}_{index}.{stream}"

    def index(self, job: str) -> Path:
        return self.records / job / "index"

    def index_entry(
        self, run: Run, attempt: int, state: str, stat_digest: str = "", summary: str = "@"
    ) -> Path:
        """An empty file, whose name holds the data. `summary` is from `staleness.index_summary`."""
        return (
            self.index(run.job)
            / f"{run.group}@{run_name(run.seed)}@{attempt}@{state}@{stat_digest}@{summary}"
        )

    def scripts(self, job: str) -> Path:
        """Copies of the job's scripts, and of the supervisors that they name."""
        return self.records / job / "scripts"

    def script(self, job: str, digest: str) -> Path:
        return self.scripts(job) / f"{digest}.sbatch"

    def submissions(self, job: str) -> Path:
        return self.records / job / "submissions"

    def submission(self, job: str, token: str) -> Path:
        return self.submissions(job) / f"{token}.json"

    def spec(self, job: str, group: str) -> Path:
        return self.records / job / group / "group.json"

    def accepted(self, run: Run) -> Path:
        return self.record(run) / "accepted.json"

    def record(self, run: Run) -> Path:
        return Path(f"{self.records}/{run.job}/{run.group}/{run_name(run.seed)}")

    def attempt(self, run: Run, number: int) -> Path:
        return Path(self.attempt_text(run, number))

    def attempt_text(self, run: Run, number: int) -> str:
        return f"{self.records}/{run.job}/{run.group}/{run_name(run.seed)}/attempt_{number}"

    def outcome(self, run: Run, attempts: int, token: str) -> Path:
        return self.record(run) / f"after_{attempts}_{token}.json"

    def waiting(self, run: Run, token: str) -> Path:
        return self.record(run) / f"waiting.{token}"

    def path_claims(self, digest: str) -> Path:
        return self.records / ".paths" / digest

    def attempts(self, run: Run) -> int:
        """The number of the run's last attempt; 0 if it never started."""
        parts = (name.partition("_") for name in names_in(self.record(run)))
        return max((int(n) for kind, _, n in parts if kind == "attempt" and n.isdecimal()), default=0)

    def make_folders(self) -> None:
        for folder in (self.runs, self.records, self.logs):
            keep_out_of_git(folder)
        if self.is_linked:
            with contextlib.suppress(FileExistsError):
                (self.root / "records").symlink_to(self.records)


def keep_out_of_git(folder: Path, rules: str = "*\n") -> None:
    """Make a folder that git ignores. One that already exists is the user's, and is left as it is."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return
    (folder / ".gitignore").write_text(rules)


ELSEWHERE = "elsewhere"  # In an archive, the folder of what lay outside the run's own.
WORKING_FOLDER = "working_folder"  # In an archive, what the run had in `Layout.work`.


def remove_tree(folder: str) -> None:
    """An image that Apptainer unpacked holds read-only folders."""
    for parent, subfolders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in subfolders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
