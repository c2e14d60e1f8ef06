"""The records' formats, and how they are saved and loaded. Format 1 may only gain fields."""

import functools
import json
from pathlib import Path
from typing import (
    Any,
    Callable,
    Dict,
    List,
    NamedTuple,
    Optional,
    Tuple,
    Type,
    TypeVar,
    Union,
    get_type_hints,
)

from .atomic import atomic_write
from .layout import Run

FORMAT = 1
FAILED_AT_EXIT = "failed-at-exit"  # The cause of an end that `accept` can turn into a done one.
# Fields that format 1 stores under another name.
_STORED_NAMES = {"process_start_time": "born", "optional_upstream": "excusable"}
Record = TypeVar("Record")


class GroupSpec(NamedTuple):
    """What a group's runs share. Paths hold ${VARIABLES}. An upstream is (job, group, whether seeded).

    `gathered` are the seeds that an unseeded job, this one or one upstream, takes in.
    `optional_upstream` names the job whose failure makes the gate fall back, then those that depend on it.
    `awaited` are the `inputs` that `wait_for` names. `named_files` and `named_variables` are those that the
    command, `env` or `setup` names.
    """

    job: str
    group: str
    seeded: bool
    params: Dict[str, Any]
    values: Dict[str, str]
    overrides: Dict[str, str]
    upstream: List[Tuple[str, str, bool]]
    inputs: List[str]
    outputs: List[str]
    result: Optional[str]
    metric: Optional[str]
    gathered: List[int]
    awaited: List[str]
    optional_upstream: List[str]
    gate: Optional[Dict[str, Any]]
    paths: List[str]
    ignore: List[str] = []  # noqa: RUF012
    named_files: List[str] = []  # noqa: RUF012
    named_variables: List[str] = []  # noqa: RUF012


EMPTY_SPEC = GroupSpec("", "", True, {}, {}, {}, [], [], [], None, None, [], [], [], None, [])


class Submission(NamedTuple):
    """Written before `sbatch` is called. A row is [index, group, seed, attempts until then].

    A row's array task is its index divided by `pack`. `overrides` are by group: those that are no part of
    identity may differ in the next submission. `code` is the id of the project's code files as they were.
    `earlier_seeds` has each group's other seeds, so that they still count if a purge takes their records.
    `definition` has the job's command, its version and its parameters' names, to tell later what was edited.
    """

    token: str
    time: float
    user: str
    host: str
    pid: int
    process_start_time: str
    on_slurm: bool
    slurm_id: Optional[str]
    slurm_name: str
    rows: List[Tuple[int, str, Optional[int], int]]
    force: bool = False
    snapshot: Optional[str] = None
    command: Optional[List[str]] = None
    resources: Optional[Dict[str, str]] = None
    refusal: Optional[str] = None
    max_running: Optional[int] = None
    pack: int = 1
    overrides: Optional[Dict[str, Dict[str, str]]] = None
    code: Optional[str] = None
    earlier_seeds: Optional[Dict[str, List[int]]] = None
    definition: Optional[Dict[str, str]] = None
    on_recorded: bool = False  # It was made with --recorded.
    cluster: Optional[str] = None  # Slurm's name for it, where the records may be read on another.
    records: Optional[str] = None  # Where its jobs write, even if this record is copied or moved.
    shards: int = 0  # How many shards each of its runs merges.


class Notice(NamedTuple):
    """The runs that a notice will count, each as [job, group, seed]. It is removed once that is sent."""

    runs: List[Tuple[str, str, Optional[int]]]


class Aliases(NamedTuple):
    """What `accept` has kept of jobs that were edited. Both map from JOB/GROUP.

    `groups` leads from the name that today's definition gives to that of the recorded group.
    `definitions` has the definition that a recorded group was last accepted for.
    """

    groups: Dict[str, str]
    definitions: Dict[str, Dict[str, str]]


class ExperimentList(NamedTuple):
    """`groups` maps from JOB/GROUP to its `number`, `name` and `note`, each of which may be absent.

    `removed` has a digest for each submission of a group that `rm` took, so that `pull` can tell a purge.
    """

    groups: Dict[str, Dict[str, Any]]
    last_number: int
    removed: List[str] = []  # noqa: RUF012


class RootOwner(NamedTuple):
    """The records that describe the run folders under a root. `root` tells a copy of it from the original."""

    root: str
    records: str
    project: str


class CodeList(NamedTuple):
    """The hash of each of the project's code and settings files, and the git commit, if there is one."""

    hashes: Dict[str, str]
    commit: Optional[str]


class Received(NamedTuple):
    """received.json, in a folder that `--on` has filled. `name` is the remote's.

    `tree` is a digest of the files that were sent last. It is empty while they are being put in place.
    `commit` and `changes` are those of the sender's checkout, and `withheld` the files that it did not send.
    """

    name: str
    tree: str
    commit: Optional[str] = None
    changes: Optional[str] = None
    withheld: List[str] = []  # noqa: RUF012


class SentFiles(NamedTuple):
    """files.json, beside it: the version in which each file was sent. It has two while it is replaced."""

    versions: Dict[str, List[str]]


class AttemptStart(NamedTuple):
    """start.json: who runs an attempt.

    `logs` has each log's size when the attempt began. `restarts` counts the earlier restarts of this
    submission, by kind, and `asked` has the resources that it got.
    """

    token: str
    time: float
    user: str
    host: str
    pid: int
    process_start_time: str
    slurm_id: Optional[str]
    slurm_name: str
    logs: Dict[str, int]
    restarts: Dict[str, int]
    asked: Dict[str, Any]
    cluster: Optional[str] = None


class AttemptEnd(NamedTuple):
    """end.json: how an attempt ended. `interrupted` means that the same submission may start the run again.

    `file_time` is the end of a done run by the clock of its folder's file server, which may differ.
    `content` is a digest of all that a done run made but its logs, if there was time to hash that.
    `manifests` has the id of each output outside the run's folder. `may_have_saved` is false if the command
    took no warning and wrote little but its log.
    """

    state: str
    cause: Optional[str]
    detail: str
    time: float
    peak_mb: int = 0
    outputs: Optional[Dict[str, str]] = None
    file_time: float = 0
    content: str = ""
    manifests: Optional[Dict[str, str]] = None
    may_have_saved: bool = True


class InputSnapshot(NamedTuple):
    """basis.json: what a run's folder was built on, from attempt `first` onwards.

    `upstream` has the number of each upstream run's attempt, `began` the time of its start, and `made` the
    `content` of its end. `manifests` has the id of each input's manifest. Version 0.1.0 wrote `inputs`
    instead: a stamp, and a digest of the content if that was small. `before` has the stamps that outputs
    outside the folder had before the run. Paths are as they were declared.
    """

    first: int
    time: float
    result: Optional[str]
    upstream: Dict[str, int]
    began: Dict[str, float]
    inputs: Dict[str, Tuple[str, str]]
    before: Dict[str, str]
    manifests: Optional[Dict[str, str]] = None
    made: Optional[Dict[str, str]] = None


class Usage(NamedTuple):
    """used.json: what a run has used, in this attempt and those that it resumes from. See `usage` for keys.

    `earlier` has other versions that the run used too, and `submitted` the version at submission where the
    run used another. `assumed` has all the project's code, where no program reported what it read. `written`
    has the files that the run wrote itself. `places` has the folder of each package, and the image's path.
    `environment` is the venv or conda environment. `commit` is where git has the submitted files.
    """

    versions: Dict[str, str]
    earlier: Dict[str, List[str]]
    submitted: Dict[str, str]
    assumed: Dict[str, str]
    written: List[str]
    places: Dict[str, str]
    environment: Optional[str] = None
    commit: Optional[str] = None


class Acceptances(NamedTuple):
    """accepted.json. An entry has `user`, `date`, `note`, `attempt`, `what` in words, and `versions`."""

    entries: List[Dict[str, Any]]


class PathClaim(NamedTuple):
    """The attempt that has claimed an output outside its run's folder."""

    job: str
    group: str
    seed: Optional[int]
    attempt: int


class Outcome(NamedTuple):
    """How a submission ended for one run, where no end.json records that.

    The state `passed` means that there was nothing to do.
    """

    state: str
    cause: Optional[str]
    detail: str
    logs: Optional[Dict[str, int]] = None


class WaitReason(NamedTuple):
    """What a submission's task is waiting for, before any attempt."""

    since: float
    detail: str
    is_timed: bool


class Failure(Exception):
    """Ends an attempt, or keeps one from starting. `cause` is a name from the table in `causes`."""

    def __init__(self, cause: str, detail: str, state: str = "failed") -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail
        self.state = state


class NewerFormat(Exception):
    """A later release wrote this file."""


def upstream_runs(spec: GroupSpec, seed: Optional[int]) -> List[Run]:
    seeds: List[Any] = [seed] if spec.seeded else spec.gathered
    return [Run(job, group, s) for job, group, seeded in spec.upstream for s in (seeds if seeded else [None])]


def save(path: Path, record: Any, replace: bool = True) -> None:
    fields: Dict[str, Any] = record if isinstance(record, dict) else record._asdict()
    stored = {_STORED_NAMES.get(name, name): value for name, value in fields.items()}
    atomic_write(path, json.dumps(dict(stored, format=FORMAT)).encode() + b"\n", replace=replace)


def load_fields(path: Path) -> Dict[str, Any]:
    """A record's fields; none if the file is missing or damaged."""
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        return {}
    if fields["format"] > FORMAT:
        raise NewerFormat(f"{path} was written by a later hpcjobs. Upgrade, and render scripts again.")
    for name, stored in _STORED_NAMES.items():
        if stored in fields:
            fields[name] = fields.pop(stored)
    return fields


def _type_check(kind: Any) -> Callable[[Any], bool]:
    """Tells whether a value from JSON has the type that a record declares for it."""
    origin, inner = getattr(kind, "__origin__", None), getattr(kind, "__args__", [])
    if origin in (tuple, Tuple):  # Only of plain values, and fast: a submission has thousands.
        types = [_plain_types(item) for item in inner]
        return lambda value: (
            type(value) is list and len(value) == len(types) and all(map(isinstance, value, types))
        )
    checks = [_type_check(item) for item in inner]
    if origin is Union:
        return lambda value: any(check(value) for check in checks)
    if origin in (list, List):
        return lambda value: type(value) is list and all(map(checks[0], value))
    if origin in (dict, Dict):
        return lambda value: type(value) is dict and all(map(checks[1], value.values()))
    allowed = object if kind is Any else _plain_types(kind)
    return lambda value: isinstance(value, allowed)


def _plain_types(kind: Any) -> Tuple[type, ...]:
    return (int, float) if kind is float else getattr(kind, "__args__", (kind,))


@functools.lru_cache(None)
def _field_checks(kind: Any) -> Dict[str, Callable[[Any], bool]]:
    return {name: _type_check(field) for name, field in get_type_hints(kind).items()}


def load(kind: Type[Record], path: Path) -> Optional[Record]:
    """None if the file is missing or damaged."""
    checks = _field_checks(kind)  # type: ignore[arg-type]
    fields = {key: value for key, value in load_fields(path).items() if key in checks}
    try:
        return kind(**fields) if all(checks[key](value) for key, value in fields.items()) else None
    except TypeError:
        return None


class Gate(NamedTuple):
    """With no `otherwise`, a score that misses the threshold stops the run."""

    job: str
    metric: str
    threshold: str
    at_least: bool
    then: Dict[str, str]
    otherwise: Optional[Dict[str, str]]
    if_failed: Optional[str]


class GateDecision(NamedTuple):
    """gate.json. `chosen` has the values of the branch that was taken."""

    job: str
    metric: str
    value: Optional[float]
    threshold: Optional[float]
    passed: bool
    why: str
    chosen: Dict[str, str]
