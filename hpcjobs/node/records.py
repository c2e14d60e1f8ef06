"""The stored formats, and writes that are whole or absent on any file system."""

import contextlib
import functools
import json
import os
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

from .layout import Run

FORMAT = 1
Record = TypeVar("Record")


class Spec(NamedTuple):
    """What a group's runs share. Paths hold ${VARIABLES}. An upstream is (job, group, whether seeded).

    `gathered` are the seeds that an unseeded job, this one or one upstream, takes in. `excusable` names
    the job whose failure makes the gate fall back, then those that rest on it. `awaited` are among `inputs`.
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
    excusable: List[str]
    gate: Optional[Dict[str, Any]]
    paths: List[str]


class Submission(NamedTuple):
    """Written before `sbatch` is called. A row is [index, group, seed, attempts until then].

    A row's array task is its index divided by `pack`. `overrides` are by group: those that are no part of
    identity may differ in the next submission.
    """

    token: str
    time: float
    user: str
    host: str
    pid: int
    born: str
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


class Start(NamedTuple):
    """Who holds an attempt. `logs` maps each log to its size when the attempt began."""

    token: str
    time: float
    user: str
    host: str
    pid: int
    born: str
    slurm_id: Optional[str]
    slurm_name: str
    logs: Dict[str, int]
    restarts: Dict[str, int]
    asked: Dict[str, Any]


class End(NamedTuple):
    """How an attempt ended. `interrupted` means that the same submission may start the run again.

    `file_time` is the end of a done run by the clock of its folder's file server, which may differ.
    """

    state: str
    cause: Optional[str]
    detail: str
    time: float
    peak_mb: int = 0
    outputs: Optional[Dict[str, str]] = None
    file_time: float = 0


class Basis(NamedTuple):
    """What a run's folder was built on, from attempt `first` onwards. Paths are as they were declared.

    `upstream` has the number of each upstream run's attempt, and `began` the time of its start.
    """

    first: int
    time: float
    result: Optional[str]
    upstream: Dict[str, int]
    began: Dict[str, float]
    inputs: Dict[str, Tuple[str, str]]
    before: Dict[str, str]


class Writer(NamedTuple):
    """The attempt that has claimed an output outside its run's folder."""

    job: str
    group: str
    seed: Optional[int]
    attempt: int


class Verdict(NamedTuple):
    """What became of a submission where no attempt could say. `passed`: there was nothing to do."""

    state: str
    cause: Optional[str]
    detail: str
    logs: Optional[Dict[str, int]] = None


class Waiting(NamedTuple):
    """What a submission's task is waiting for, before any attempt."""

    since: float
    detail: str
    is_timed: bool


class Failure(Exception):
    def __init__(self, cause: str, detail: str, state: str = "failed") -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail
        self.state = state


class NewerFormat(Exception):
    """A later release wrote this file."""


def upstream_runs(spec: Spec, seed: Optional[int]) -> List[Run]:
    seeds: List[Any] = [seed] if spec.seeded else spec.gathered
    return [Run(job, group, s) for job, group, seeded in spec.upstream for s in (seeds if seeded else [None])]


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(path: Path, data: bytes, replace: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_name(path)
    try:
        with open(draft, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if not replace:
            # A link never replaces a file. Where there are no links, the test below has to do.
            with contextlib.suppress(OSError):
                os.link(draft, path)
        if replace or not path.exists():
            os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            draft.unlink()
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        sync(path.parent)


def save(path: Path, record: Any, replace: bool = True) -> None:
    fields = record if isinstance(record, dict) else record._asdict()
    publish(path, json.dumps(dict(fields, format=FORMAT)).encode() + b"\n", replace)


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
    return fields


def checker(kind: Any) -> Callable[[Any], bool]:
    """Tells whether a value from JSON has the type that a record declares for it."""
    origin, inner = getattr(kind, "__origin__", None), getattr(kind, "__args__", [])
    if origin in (tuple, Tuple):  # Of plain values. A submission has thousands.
        types = [plain_types(item) for item in inner]
        return lambda value: (
            type(value) is list and len(value) == len(types) and all(map(isinstance, value, types))
        )
    checks = [checker(item) for item in inner]
    if origin is Union:
        return lambda value: any(check(value) for check in checks)
    if origin in (list, List):
        return lambda value: type(value) is list and all(map(checks[0], value))
    if origin in (dict, Dict):
        return lambda value: type(value) is dict and all(map(checks[1], value.values()))
    return lambda value: kind is Any or isinstance(value, plain_types(kind))


def plain_types(kind: Any) -> Tuple[type, ...]:
    return (int, float) if kind is float else getattr(kind, "__args__", (kind,))


@functools.lru_cache(None)
def field_checkers(kind: Any) -> Dict[str, Callable[[Any], bool]]:
    return {name: checker(field) for name, field in get_type_hints(kind).items()}


def load(kind: Type[Record], path: Path) -> Optional[Record]:
    checks = field_checkers(kind)  # type: ignore[arg-type]
    fields = {key: value for key, value in load_fields(path).items() if key in checks}
    try:
        return kind(**fields) if all(checks[key](value) for key, value in fields.items()) else None
    except TypeError:
        return None
