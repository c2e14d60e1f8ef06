#!/usr/bin/env bash
# eval_h16_rollout, rendered by hpcjobs. From the project's folder, run it with sbatch, or with bash.
#SBATCH --job-name=eval_h16_rollout
#SBATCH --account=def-lab_gpu
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=02:00:00
#SBATCH --gpus=nvidia_h100_80gb_hbm3_1g.10gb:1
#SBATCH --array=0-2
#SBATCH --output=outputs/hpc/logs/%x_%A_%a.out
#SBATCH --error=outputs/hpc/logs/%x_%A_%a.err
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
# shellcheck disable=SC1003,SC1090,SC1091,SC2016,SC2153
set -euo pipefail
[[ $0 == /* ]] && script=$0 || script=$PWD/$0
while [[ ${1:-} == --set ]]; do export "${2?}" && shift 2; done  # Some sites pass on no environment.
cd "${PROJECT_DIR:-${SLURM_SUBMIT_DIR:-.}}"

export HPCJOBS_ROOT=${HPCJOBS_ROOT:-outputs/hpc}
export HPCJOBS_IMAGE=${HPCJOBS_IMAGE:-"/scratch/${USER}/containers/pytorch.sif"}
export HPCJOBS_CONTAINER_PYTHON=${HPCJOBS_CONTAINER_PYTHON:-"/scratch/${USER}/envs/maniskill/bin/python"}
export HPCJOBS_RENDER_LIBS=${HPCJOBS_RENDER_LIBS:-"/scratch/${USER}/render-libs"}
export HPCJOBS_NATIVE_LIBS=${HPCJOBS_NATIVE_LIBS:-"/scratch/${USER}/native-libs"}
export HPCJOBS_CA_BUNDLE=${HPCJOBS_CA_BUNDLE:-"/scratch/${USER}/ca-bundle.crt"}

# The supervisor below calls this for each run, with HPCJOBS_SEED, HPCJOBS_OUT and HPCJOBS_TMP set.
# HPCJOBS_TMP is on the node, and is removed when the run ends.
job() {
  set +u
  if [[ -n $SLURM_JOB_ID ]] || type module >/dev/null 2>&1; then
    module load StdEnv/2023 apptainer/1.4.5
  fi
  unset PYTHONPATH PYTHONHOME
  set -u

  options=(--nv --no-eval --pwd "$HPCJOBS_CODE" --bind "$HPCJOBS_CA_BUNDLE")
  # The folders of the project, the runs, the venv and every path in the config.
  export APPTAINER_MOUNT=$HPCJOBS_MOUNTS APPTAINER_TMPDIR=$HPCJOBS_TMP
  type apptainer >/dev/null 2>&1 || apptainer() { as_singularity "$@"; }
  export HPCJOBS_PYTHON=$HPCJOBS_CONTAINER_PYTHON
  [[ $HPCJOBS_PYTHON != */* ]] || export APPTAINERENV_PREPEND_PATH=${HPCJOBS_PYTHON%/*}
  export APPTAINERENV_PYTHONNOUSERSITE=1  # Or the host's ~/.local would come before the image's packages.
  export APPTAINERENV_LD_LIBRARY_PATH=$HPCJOBS_RENDER_LIBS/lib:$HPCJOBS_NATIVE_LIBS:/.singularity.d/libs
  export APPTAINERENV_SSL_CERT_FILE=$HPCJOBS_CA_BUNDLE
  export APPTAINERENV_REQUESTS_CA_BUNDLE=$HPCJOBS_CA_BUNDLE
  # A MIG slice has no graphics API, so frames are drawn on the CPU.
  icd=$HPCJOBS_RENDER_LIBS/share/vulkan/icd.d/lvp_icd.x86_64.json
  mkdir -m 700 "$HPCJOBS_TMP/xdg" "$HPCJOBS_TMP/mesa"
  export APPTAINERENV_HPCJOBS_RENDER=software
  export APPTAINERENV_VK_ICD_FILENAMES=$icd
  export APPTAINERENV_VK_DRIVER_FILES=$icd
  export APPTAINERENV_LIBGL_ALWAYS_SOFTWARE=1
  export APPTAINERENV_LP_NUM_THREADS=1
  export APPTAINERENV_XDG_RUNTIME_DIR=$HPCJOBS_TMP/xdg
  export APPTAINERENV_MESA_SHADER_CACHE_DIR=$HPCJOBS_TMP/mesa
  export APPTAINERENV_OMP_NUM_THREADS=1
  export APPTAINERENV_OPENBLAS_NUM_THREADS=1
  export APPTAINERENV_MKL_NUM_THREADS=1
  unset SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_MAX SLURM_ARRAY_TASK_STEP SLURM_ARRAY_TASK_ID SLURM_ARRAY_JOB_ID  # A program might take them for its share of the work.
  hooks=$HPCJOBS_TMP/hooks
  mkdir "$hooks" && sitecustomize_program >"$hooks/sitecustomize.py"

  # lavapipe would draw most things unlit. Repaired shaders are mounted over those of the job's SAPIEN,
  # and any other Python that the command starts gets them through sitecustomize.
  lighting_program >"$hooks/after_sapien.py"
  prepare='printf %s "$PYTHONPATH" >"$1/path"; ! command -v "$0" >/dev/null || "$0" "$1/after_sapien.py" "$1/mount"'
  apptainer exec "${options[@]}" "$HPCJOBS_IMAGE" /bin/sh -c "$prepare" "$HPCJOBS_PYTHON" "$hooks" </dev/null
  [[ ! -e $hooks/mount ]] || APPTAINER_MOUNT+=$'\n'$(<"$hooks/mount")
  [[ -e $hooks/path ]] || apptainer exec "${options[@]}" "$HPCJOBS_IMAGE" /bin/sh -c 'printf %s "$PYTHONPATH"' >"$hooks/path" </dev/null
  python_path=$(<"$hooks/path")
  export APPTAINERENV_PYTHONPATH=$hooks${python_path:+:$python_path}

  echo "seed: $HPCJOBS_SEED"
  printf 'runs: %s\n' runs/h16
  printf 'checkpoint: %s\n' "runs/h16/seed_${HPCJOBS_SEED}/best.pt"
  printf 'dataset: %s\n' six_task_h16_collection
  printf 'result: %s\n' "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"
  # Slurm sends TERM to every process. This shell absorbs the second one that Apptainer passes on.
  outlast=(/bin/sh -c 'trap : TERM INT; "$@"; exit' sh)
  apptainer exec "${options[@]}" "$HPCJOBS_IMAGE" "${outlast[@]}" "${HPCJOBS_PYTHON}" online_rollout.py \
    --checkpoint "runs/h16/seed_${HPCJOBS_SEED}/best.pt" \
    --dataset six_task_h16_collection \
    --out "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json" \
    --device cuda \
    --max-groups 700 \
    --group-batch-size 16 \
    --sim-backend physx_cuda:0 \
    --render-backend cpu
  printf 'result: %s\n' "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"
}

# Before 3.10 Singularity has no --no-eval, and reads a variable as a shell would between double quotes.
as_singularity() {
  local name value word evaluates=1 words=()
  type singularity >/dev/null 2>&1 || { echo "apptainer: command not found" >&2; return 127; }
  [[ $(singularity exec --help) != *--no-eval* ]] || evaluates=
  for name in "${!APPTAINER@}"; do
    value=${!name}
    if [[ $evaluates && $name == APPTAINERENV_* ]]; then
      value=${value//'\'/'\\'} && value=${value//'$'/'\$'} && value=${value//'`'/'\`'}
    fi
    export "SINGULARITY${name#APPTAINER}=$value"
  done
  for word; do
    if [[ $evaluates && $word == --no-eval ]]; then evaluates=; else words+=("$word"); fi
  done
  singularity "${words[@]}"
}

lighting_program() {
  cat <<'HPCJOBS_PROGRAM'
"""Repairs SAPIEN's shaders for lavapipe, which otherwise draws the robot, the objects and the floor unlit.

The shaders get a normal by multiplying the tangent frame by (0, 0, 1). That is the frame's third column,
unless the other two hold NaN, as they can for a mesh without tangents. The repair takes the column directly.

Rendered scripts carry this file, and run it with the job's own Python: standard library only, Python 3.6.
"""

import hashlib
import importlib.util
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Optional

_NORMAL = re.compile(rb"(\w*Tbn)\s*\*\s*vec3\(\s*0[.0]*\s*,\s*0[.0]*\s*,\s*1[.0]*\s*\)")


def repaired_copy(installed: Path) -> Optional[Path]:
    """A repaired copy of SAPIEN's shader folder, or None if it needs no repair."""
    files = sorted(path for path in installed.rglob("*") if path.is_file())
    shaders = {path.relative_to(installed): path.read_bytes() for path in files}
    repaired = {name: _NORMAL.sub(rb"\1[2]", text) for name, text in shaders.items()}
    if repaired == shaders:
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hpcjobs")
    parent = Path(os.environ.get("HPCJOBS_TMP") or cache)
    copy = parent / ("shaders-" + hashlib.sha256(repr(repaired).encode()).hexdigest()[:16])
    if not copy.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            draft = Path(folder, "shaders")
            for name, text in repaired.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(text)
            try:
                draft.rename(copy)
            except OSError:
                if not copy.exists():  # If it does, another process was quicker.
                    raise
    return copy


def repair(sapien: Any) -> None:
    """Make the cameras that this process creates from now on use the repaired shaders."""
    copy = repaired_copy(Path(sapien.__file__).with_name("vulkan_shader"))
    if copy:
        sapien.pysapien.render._internal_set_shader_search_path(str(copy))
        # SAPIEN looked these two up when it was imported.
        sapien.render.set_camera_shader_dir("default")
        sapien.render.set_viewer_shader_dir("default")


def draw_test_frame(sapien: Any, device: Any) -> str:
    """Draw a box under a lamp with ManiSkill's default shaders. Returns "lit", "unlit" or "blank"."""
    sapien.render.set_camera_shader_dir("minimal")
    sapien.render.set_picture_format("Color", "r8g8b8a8unorm")
    scene = sapien.Scene([sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(device)])
    scene.set_ambient_light([0.5, 0, 0])
    scene.add_directional_light([1, 0, 0], [0, 1, 0])
    builder = scene.create_actor_builder()
    builder.add_box_visual(sapien.Pose([2, 0, 0]), [0.3, 0.3, 0.3], [1, 1, 1])
    builder.build_static()
    camera = scene.add_camera("test", 32, 32, 1.0, 0.1, 10)
    scene.update_render()
    camera.take_picture()
    ambient, lamp = camera.get_picture("Color")[16, 16, :2]
    if ambient < 64:
        return "blank"
    return "lit" if lamp >= 64 else "unlit"


def _write_mount(file: Path) -> None:
    """Write the line for APPTAINER_MOUNT that lays the repaired shaders over this Python's own."""
    spec = importlib.util.find_spec("sapien")
    installed = Path(spec.origin).with_name("vulkan_shader") if spec and spec.origin else None
    copy = repaired_copy(installed) if installed else None
    if copy:
        source, target = (str(path).replace('"', '""') for path in (copy, installed))
        # Apptainer wants the same fields in every line, and the supervisor's have these three.
        file.write_bytes(os.fsencode(f'type=bind,"src={source}","dst={target}"'))


def after_import(sapien: Any) -> None:
    """For a command that starts another Python than the job's, as `uv run` does."""
    if hasattr(sapien, "pysapien"):  # SAPIEN 2 has no search path to set.
        repair(sapien)


if __name__ == "__main__":
    _write_mount(Path(sys.argv[1]))
HPCJOBS_PROGRAM
}

sitecustomize_program() {
  cat <<'HPCJOBS_PROGRAM'
"""In every Python that the command starts, a hook beside this file runs once its module is imported."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

FOLDER = os.path.dirname(__file__)


def load(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Hooks:
    def __init__(self) -> None:
        self.files = os.listdir(FOLDER)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        hook = "after_" + name.replace(".", "_")
        spec: Any = (
            importlib.machinery.PathFinder.find_spec(name, path) if hook + ".py" in self.files else None
        )
        if not spec or not spec.has_location:
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module: Any) -> None:
            execute(module)
            load(importlib.machinery.PathFinder.find_spec(hook, [FOLDER])).after_import(module)

        spec.loader.exec_module = execute_and_hook
        return spec


sys.meta_path.insert(0, Hooks())
# Python imports only the first sitecustomize, and this one may stand in front of the site's own.
hidden = importlib.machinery.PathFinder.find_spec(
    "sitecustomize", [path for path in sys.path if path != FOLDER]
)
if hidden and hidden.loader:
    sys.modules["sitecustomize"] = load(hidden)
HPCJOBS_PROGRAM
}

if [[ ${1:-} == --job ]]; then
  umask "${HPCJOBS_UMASK:-$(umask)}" && unset HPCJOBS_UMASK
  job
  [[ ! -s $HPCJOBS_TMP/failed ]] || exit "$(tail -n 1 "$HPCJOBS_TMP/failed")"
  exit
fi

# The run table: the groups, how they are supervised, and rows of [array index, group, seed].
export PWD
exec 4<&0 3<<'HPCJOBS_TABLE'
{
  "groups": [
    {"job": "eval_h16_rollout", "group": "2c06d0ce45f7", "seeded": true, "params": {"runs": "runs/h16", "checkpoint": "runs/h16/seed_{{ seed }}/best.pt", "dataset": "six_task_h16_collection", "result": "runs/h16/seed_{{ seed }}/online_rollout.json"}, "values": {"runs": "runs/h16", "checkpoint": "runs/h16/seed_{{ seed }}/best.pt", "dataset": "six_task_h16_collection", "result": "runs/h16/seed_{{ seed }}/online_rollout.json"}, "overrides": {}, "upstream": [], "inputs": ["runs/h16/seed_${HPCJOBS_SEED}/best.pt", "six_task_h16_collection"], "outputs": [], "result": "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json", "metric": "_held_out.pass1", "gathered": [], "awaited": [], "excusable": [], "gate": null, "paths": ["runs/h16", "runs/h16/seed_${HPCJOBS_SEED}/best.pt", "six_task_h16_collection", "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"]}
  ],
  "policy": {"cpus": 4, "gpus": 1, "seconds": 7200, "grace": 120, "max_mem_mb": 131072, "watchdog": null, "restarts": 5, "retries": 0, "secrets": [], "secrets_file": null, "container": true, "wait_seconds": 0, "setting": "75dcab7c110cb0cd", "nodes": 1, "launcher": null, "pack": 1, "at_once": 1, "resumes": true, "shared": false},
  "rows": [[0, 0, 0], [1, 0, 1], [2, 0, 2]]
}
HPCJOBS_TABLE
# ---- hpcjobs supervisor, version 3. It is the same in every script; do not edit it. ----
exec python3 -I -S - "$script" "$@" <<'HPCJOBS_SUPERVISOR'
"""Where everything is kept. The login node reads through this module too."""

import os
from pathlib import Path
from typing import Iterable, Iterator, List, NamedTuple, Optional


class Run(NamedTuple):
    job: str
    group: str
    seed: Optional[int]


def run_name(seed: Optional[int]) -> str:
    return "shared" if seed is None else f"seed_{seed}"


def run_label(run: Run) -> str:
    return run.job if run.seed is None else f"{run.job} seed {run.seed}"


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
    """All below a folder. No link in it is followed."""
    for parent, subfolders, names in os.walk(folder):
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(names + links))


class Layout:
    """Programs write under `root`. What became of each run is kept under `records`."""

    def __init__(self, project: Path, root: Path, records: Path) -> None:
        self.project = project
        self.root = root
        self.records = records
        self.runs = root / "runs"
        self.logs = root / "logs"
        self.snapshots = root / "snapshots"
        self.visits = root / "visits"

    def out(self, run: Run) -> Path:
        return Path(self.out_text(run))

    def out_text(self, run: Run) -> str:
        return f"{self.runs}/{run.job}/{run.group}/{run_name(run.seed)}"

    def archive(self, run: Run) -> Path:
        return self.runs / run.job / run.group / "archive" / run_name(run.seed)

    def log(self, job: str, array: str, index: object, stream: str) -> Path:
        return Path(self.log_text(job, array, index, stream))

    def log_text(self, job: str, array: str, index: object, stream: str) -> str:
        return f"{self.logs}/{job}_{array}_{index}.{stream}"

    def index(self, job: str) -> Path:
        return self.records / job / "index"

    def marker(self, run: Run, attempt: int, state: str, seal: str = "", note: str = "@") -> Path:
        return self.index(run.job) / f"{run.group}@{run_name(run.seed)}@{attempt}@{state}@{seal}@{note}"

    def script(self, job: str, digest: str) -> Path:
        return self.records / job / "scripts" / f"{digest}.sbatch"

    def submissions(self, job: str) -> Path:
        return self.records / job / "submissions"

    def submission(self, job: str, token: str) -> Path:
        return self.submissions(job) / f"{token}.json"

    def spec(self, job: str, group: str) -> Path:
        return self.records / job / group / "group.json"

    def record(self, run: Run) -> Path:
        return Path(f"{self.records}/{run.job}/{run.group}/{run_name(run.seed)}")

    def attempt(self, run: Run, number: int) -> Path:
        return Path(self.attempt_text(run, number))

    def attempt_text(self, run: Run, number: int) -> str:
        return f"{self.records}/{run.job}/{run.group}/{run_name(run.seed)}/attempt_{number}"

    def verdict(self, run: Run, attempts: int, token: str) -> Path:
        return self.record(run) / f"after_{attempts}_{token}.json"

    def waiting(self, run: Run, token: str) -> Path:
        return self.record(run) / f"waiting.{token}"

    def path_claims(self, digest: str) -> Path:
        return self.records / ".paths" / digest

    def attempts(self, run: Run) -> int:
        """The number of the run's last attempt; 0 if it never started."""
        parts = (name.partition("_") for name in names_in(self.record(run)))
        return max((int(n) for kind, _, n in parts if kind == "attempt" and n.isdecimal()), default=0)

    def prepare(self) -> None:
        for folder in (self.runs, self.records, self.logs):
            keep_out_of_git(folder)


def keep_out_of_git(folder: Path, rules: str = "*\n") -> None:
    """Make a folder that git ignores. One that already exists is the user's, and is left as it is."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return
    (folder / ".gitignore").write_text(rules)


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


"""How a script's runs are supervised. None of it is part of their identity."""

import os
from typing import List, NamedTuple, Optional


class Policy(NamedTuple):
    """`launcher` is `ray`, `torchrun` or none. `seconds` is 0 where the time is left to Slurm."""

    cpus: int
    gpus: int
    seconds: int
    grace: int
    max_mem_mb: Optional[int]
    watchdog: Optional[int]
    restarts: int
    retries: int
    secrets: List[str]
    secrets_file: Optional[str]
    container: bool
    wait_seconds: int
    setting: str
    nodes: int
    launcher: Optional[str]
    pack: int
    at_once: int
    resumes: bool
    shared: bool


def allotted_cpus(policy: Policy) -> int:
    given = os.environ.get("HPCJOBS_CPUS") or os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(given) if given.isdecimal() else policy.cpus


"""Commands that a message tells the user to type."""

import os
import re
import shlex
from typing import Dict, Iterable, Mapping, Optional



def shell_word(text: str) -> str:
    """A control character is spelt out, so that a terminal shows it and the shell still reads it back."""
    if text.isprintable():
        return shlex.quote(text)
    pieces = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}" for b in os.fsencode(text))
    return "$'" + "".join(pieces) + "'"


def command_line(
    verb: str, spec: Spec, seeds: Iterable[Optional[int]], params: Optional[Mapping[str, str]] = None
) -> str:
    """What to type for these runs of a group. `params` replace the group's own, and may be `JOB.NAME`."""
    if params is None:
        params = spec.overrides if verb == "submit" else identifying(spec)
    # Other seeds would be gathered into another run.
    job, listed = spec.job, format_seeds(spec.gathered if verb == "submit" and spec.gathered else seeds)
    words = ["hpcjobs", verb, job, *(["--seeds", listed] if listed else [])]
    for key, text in params.items():
        would_sweep = verb == "submit" and not re.search(r"""[\s'"`(\[{]""", text)
        name = key[len(job) + 1 :] if key.startswith(job + ".") else key
        words.append(name + "=" + (text.replace(",", "\\,") if would_sweep else text))
    return " ".join(map(shell_word, words))


def identifying(spec: Spec) -> Dict[str, str]:
    """The overrides that pick a group. Those that are no part of identity are only its last submission's."""
    return {
        key: text
        for key, text in spec.overrides.items()
        if key in spec.params or (key.startswith(spec.job + ".") and key.partition(".")[2] in spec.params)
    }


"""Keep what hpcjobs writes from those who cannot read the project. The root may be on shared scratch."""

import contextlib
import os
import stat
from pathlib import Path
from typing import Iterator

# Holds the user's own umask, which the job's program gets back.
UMASK = "HPCJOBS_UMASK"


def outsiders(project: Path, records: Path) -> int:
    """The umask that shuts out the group, the others, or both, if they cannot read the project."""
    project = project.resolve()
    nearest = next(folder for folder in (records, *records.parents) if os.path.exists(folder)).stat()
    group = nearest.st_gid if nearest.st_mode & stat.S_ISGID else os.getegid()
    mask = 0
    for path in filter(os.path.exists, [project / "hpcjobs.yaml", project, *project.parents]):
        info = path.stat()
        needed = stat.S_IXOTH if stat.S_ISDIR(info.st_mode) else stat.S_IROTH
        if not info.st_mode & needed:
            mask |= 0o007 if info.st_gid == group and info.st_mode & needed << 3 else 0o077
    if os.path.exists(records):  # Whoever may write there is a labmate, and must see the runs.
        mask &= 0 if nearest.st_mode & stat.S_IWOTH else 0o007 if nearest.st_mode & stat.S_IWGRP else 0o077
    return mask


@contextlib.contextmanager
def as_private_as(project: Path, records: Path, is_shared: bool) -> Iterator[int]:
    """Sets this process's umask, and gives it."""
    inherited, given = os.umask(0o077), os.environ.get(UMASK)
    own = (int(given, 8) if given else inherited) & (0o727 if is_shared else 0o777)
    try:
        mask = own if is_shared else own | outsiders(project, records)
        os.umask(mask)
        os.environ[UMASK] = f"{own:03o}"
        yield mask
    finally:
        os.umask(inherited)
        os.environ.pop(UMASK, None)
        os.environ.update({UMASK: given} if given else {})


def restrict_logs(mask: int) -> None:
    """Under bare sbatch, Slurm has made them with the user's own umask."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISREG(mode):
                os.fchmod(descriptor, stat.S_IMODE(mode) & ~mask)


"""Keys, tokens and passwords: read a job's own, find those that are written out, and mask both."""

import functools
import os
import re
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Mapping, Optional, Pattern, Tuple


CARRIER = "HPCJOBS_SECRET_"  # Starts the variables that hold the secrets of a script that runs as it is.
_SURE = re.compile(
    r"(?:API_?KEY|ACCESS_KEY|SECRET(?:_KEY)?|PASSW(?:OR)?D|(?:WANDB|OPENAI|COMET|LICENSE)_KEY"
    r"|(?:HF|HUB|FACE|GH|GITLAB|AUTH|API|ACCESS|BOT|SLACK|SESSION)_TOKEN)$"
)
_VALUE = re.compile(r"""'([^'\n]{1,4096})'|"([^"$`\n]{1,4096})"|([^\s'"$`;&|()<>,\\]{1,4096})""")
_NAMED = re.compile(
    r"(?<![\w-])(?:(?P<flag>--[\w-]{1,60})(?:=|[ \t]{1,20}(?!-))"
    r"""|(?P<name>[A-Za-z_]\w{0,80})(?:=(?:"?\$\{\w{1,80}:?[-=])?|["']\] ?= ?| = (?=["'])))"""
)
_SHAPES = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|AKIA[A-Z0-9]{16}"
    r"|sk-(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]{32,})|hooks\.slack\.com/services/([\w/]{20,})"
    r"""|\bwandb login(?: --[\w-]{1,20}){0,3} ["']?(\w{32,})"""
    r"|://[\w.-]{1,80}:([^\s/@$]{1,200})@(?!sha256:)"
    r"|\bBearer ([\w.~+/-]{16,})"
)
# As programs print their settings, and as they stand in an address.
_PRINTED = re.compile(r"""(?<![\w-])(?P<name>[A-Za-z_][\w-]{0,80})["']?: (?=\S)""")
_IN_URL = re.compile(r"[?&](?:\w{0,20}token|key|sig|signature)=([\w.~%+/=-]{6,})", re.IGNORECASE)
# A path, a model's own token, a dotted name, a file, or the name of a variable.
_INNOCENT = re.compile(
    r"(/|\.\.?/|[~<{*$]).*|\[\w+\]|[a-z_]+(\.[a-z_]+)+|[\w./-]+\.(json|ya?ml|txt|env|toml|pem|key)"
    r"|[A-Z_]+_(KEY|TOKEN)"
)


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    name = name.replace("-", "_").lstrip("_").upper()
    return bool(_SURE.search(name)) and not name.startswith(("NO_", "HAS_", "USE_"))


def is_secret(name: str, value: str) -> bool:
    if _INNOCENT.fullmatch(value) or value.lower() in ("true", "false", "none"):
        return False
    if is_secret_name(name):
        return len(value) >= (4 if "PASS" in name.upper() else 8)
    # Any other token may be a language model's, so its value must look the part.
    looks_random = len(value) >= 16 and re.search("[0-9]", value) and "special_token" not in value
    return name.upper().endswith("TOKEN") and bool(looks_random)


def _named_secrets(text: str, naming: Pattern[str]) -> Iterator[Tuple[int, int]]:
    end = 0
    for match in naming.finditer(text):
        name = match["name"] or match["flag"]
        is_suspect = match.end() >= end and (is_secret_name(name) or name.upper().endswith("TOKEN"))
        found = _VALUE.match(text, match.end()) if is_suspect else None
        if found:
            start, end = found.span(found.lastindex or 0)
            last = end - (text[end - 1] == "}")
            if is_secret(name, text[start:last]):
                yield start, last


def written_secrets(text: str) -> Iterator[Tuple[int, int]]:
    """Where each starts and ends."""
    yield from _named_secrets(text, _NAMED)
    for match in _SHAPES.finditer(text):
        yield match.span(match.lastindex or 0)


def redact(text: str, known: Collection[str] = ()) -> str:
    """Masks the `known` values, and whatever looks like a secret in a script or a log."""
    for value in known:
        text = text.replace(value, "...")
    spans = [*written_secrets(text), *_named_secrets(text, _PRINTED)]
    pieces, place = [], 0
    for start, end in sorted(spans + [match.span(1) for match in _IN_URL.finditer(text)]):
        pieces += [text[place:start], "..."] if start >= place else []
        place = max(place, end)
    return "".join([*pieces, text[place:]])


def secret_values(variables: Mapping[str, str], declared: Collection[str]) -> List[str]:
    """Longest first, since one may hold another. A very short one would mask ordinary numbers and words."""
    values = {
        value
        for name, value in variables.items()
        if name in declared or name.startswith(CARRIER) or is_secret(name, value)
        if len(value) >= (8 if value.isdigit() else 4)
    }
    return sorted(values, key=len, reverse=True)


def declared_in(secrets: Mapping[str, str], names: Collection[str]) -> List[str]:
    """With no `names` the job gets a whole file, which may also hold settings like WANDB_MODE=offline."""
    return [n for n, value in secrets.items() if n in names or re.fullmatch(r"(?=.*\d)[\w+=-]{16,}", value)]


def parse_secrets(text: str, file: str) -> Dict[str, str]:
    """NAME=value lines. An error never quotes a line, and no value is ever evaluated."""
    found = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        match = re.fullmatch(r"(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)\s*=(.*)", line)
        value = secret_value(match.group(2)) if match and "\0" not in line else None
        if not match or value is None:
            raise Failure("missing-secret", f"{file}:{number}: write NAME=value, on one line")
        found[match.group(1)] = value
    return found


def secret_value(text: str) -> Optional[str]:
    """Quoted as in a shell. None for a quote that is not closed."""
    quoted = re.fullmatch(r"""\s*(?:'([^']*)'|"((?:[^"\\]|\\.)*)")(?:\s+#.*)?""", text)
    if quoted:
        return quoted.group(1) or re.sub(r'\\(["\\$`])', r"\1", quoted.group(2) or "")
    return None if text.lstrip().startswith(("'", '"')) else re.split(r"\s#", text)[0].strip()


def read_secrets(names: List[str], file: Optional[Path]) -> Dict[str, str]:
    """The named secrets, from the environment or else the file. With no names, all that the file holds."""
    found = {name: os.environ[name] for name in names if os.environ.get(name)}
    if file and (not names or len(found) < len(names)):
        try:
            data = file.read_bytes()
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise Failure("missing-secret", f"cannot read the secrets file {file}: {reason}") from None
        stored = parse_secrets(text, str(file))
        found = dict({n: v for n, v in stored.items() if n in names or not names}, **found)
    for name in names:
        if not found.get(name):
            place = f", or add it to {file}" if file else ""
            raise Failure("missing-secret", f"the secret {name} is not set. Export it{place}")
    return found


"""Tell whether a file or a folder is still what a run saw."""

import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any, Collection, Iterator, List, Optional, Tuple

MOST_FILES = 2000
MOST_HASHED_BYTES = 64 << 20


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def files_under(
    path: Path, ignore: Collection[Path] = (), folders: Optional[List[str]] = None
) -> Iterator[Path]:
    """`folders` is given those that were looked into."""
    if not path.is_dir():
        yield path
    visited = set()
    for folder, subfolders, files in os.walk(path, followlinks=True):
        here, real = Path(folder), os.path.realpath(folder)
        if real in visited:
            subfolders[:], files = [], []
        visited.add(real)
        if folders is not None:
            folders.append(folder)
        subfolders[:] = sorted(n for n in subfolders if n != "__pycache__" and here / n not in ignore)
        yield from (here / name for name in sorted(files) if here / name not in ignore)


def listing(path: Path, ignore: Collection[Path]) -> List[Tuple[str, int, int]]:
    found = []
    for file in itertools.islice(files_under(path, ignore), MOST_FILES):
        try:
            info = file.stat()
        except OSError:
            continue
        found.append((str(file.relative_to(path)), info.st_size, info.st_mtime_ns))
    return found


def stamp(path: Path, ignore: Collection[Path] = ()) -> str:
    """A digest of names, sizes and times; empty if nothing is there."""
    files = listing(path, ignore)
    return digest(files) if files else ""


def content(path: Path, ignore: Collection[Path] = ()) -> str:
    """A digest of the bytes, so that a touched or copied file is the same. Empty if that costs too much."""
    files = listing(path, ignore)
    if not files or sum(size for _, size, _ in files) > MOST_HASHED_BYTES:
        return ""
    try:
        return digest([(name, digest((path / name).read_bytes())) for name, _, _ in files])
    except OSError:
        return ""


def has_changed(path: Path, old: Tuple[str, str], ignore: Collection[Path]) -> bool:
    """Against a stamp and a content digest. What is gone has not changed: scratch gets purged."""
    return stamp(path, ignore) not in ("", old[0]) and not (old[1] and content(path, ignore) == old[1])


def is_newer(path: Path, moment: float, ignore: Collection[Path]) -> bool:
    return any(changed > moment * 1e9 for _, _, changed in listing(path, ignore))


"""Which of a project's files are its code, and which version of it this is."""

import hashlib
import itertools
import os
import subprocess
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Optional, Tuple


VERSION_FILE = ".hpcjobs-version.json"
CODE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".h", ".jl", ".R", ".rs")
# Programs also write files of these kinds, so they count only when git tracks them.
SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".xml", ".urdf")


def output_of(command: List[str], folder: Optional[Path] = None) -> Optional[str]:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


def git_files(project: Path, *options: str) -> List[str]:
    return (output_of(["git", "ls-files", "-z", *options], project) or "").split("\0")[:-1]


def blob_id(path: Path) -> str:
    """Git's name for a file's bytes, so that a commit alone changes no fingerprint."""
    try:
        data = path.read_bytes()
    except OSError:
        return ""
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def walk_code(
    project: Path, ignore: Collection[Path], suffixes: Tuple[str, ...] = CODE_SUFFIXES
) -> Iterator[str]:
    for folder, subfolders, files in itertools.islice(os.walk(project), MOST_FILES):
        here = Path(folder)
        is_environment = "pyvenv.cfg" in files or "conda-meta" in subfolders
        if is_environment and here != project:
            subfolders[:], files = [], []
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and here / n not in ignore)
        yield from (str((here / n).relative_to(project)) for n in files if n.endswith(suffixes))


def code_files(project: Path, ignore: Collection[Path]) -> Dict[str, str]:
    """Each code file's name and blob id. In a git checkout only the changed files are read."""
    tracked = git_files(project, "--stage")
    if not tracked:
        return {name: blob_id(project / name) for name in walk_code(project, ignore)}
    files = {}
    for entry in tracked:
        fields, name = entry.split("\t", 1)
        mode, blob, _ = fields.split()
        is_code = mode == "100755" or name.endswith(CODE_SUFFIXES + SETTINGS_SUFFIXES)
        if mode == "160000" and (project / name).is_dir():
            files.update({f"{name}/{n}": b for n, b in code_files(project / name, ignore).items()})
        elif is_code and os.path.basename(name) != "hpcjobs.yaml" and not name.endswith(".sbatch"):
            files[name] = blob
    for name in git_files(project, "--modified", "--others", "--exclude-standard"):
        ours = any(folder in ignore for folder in (project / name).parents)
        if name in files or (name.endswith(CODE_SUFFIXES) and not ours):
            files[name] = blob_id(project / name)
    return {name: blob for name, blob in files.items() if blob}


def code_version(project: Path, files: Dict[str, str]) -> Dict[str, Optional[str]]:
    commit = (output_of(["git", "rev-parse", "HEAD"], project) or "").strip()
    changes = None
    if commit:
        diff = output_of(["git", "diff", "--no-ext-diff", "HEAD", "--", "."], project)
        new = {n: files[n] for n in git_files(project, "--others", "--exclude-standard") if n in files}
        changes = digest([diff, new]) if diff or new else None
    return {"code": digest(files), "commit": commit or None, "changes": changes}


"""Find, signal and end the processes of an attempt."""

import contextlib
import getpass
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Callable, Container, Dict, Iterable, List, NamedTuple, Optional


RUNTIME_NAMES = (
    "apptainer",
    "singularity",
    "starter",
    "starter-suid",
    "Apptainer",
    "Singularity",
    "appinit",
    "sinit",
)
FUSE_NAMES = ("squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs")


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    born: str
    memory: int


def proc_file(pid: int, name: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def process(pid: int) -> Optional[Process]:
    head, _, tail = proc_file(pid, "stat").rpartition(")")
    fields = tail.split()
    # The state is the main thread's. While another thread lives, the process still has its children.
    if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
        return None
    memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return Process(pid, int(fields[1]), head.partition("(")[2], fields[19], memory)


def all_processes() -> List[Process]:
    if sys.platform != "linux":
        rows = (output_of(["ps", "-axo", "pid=,ppid=,rss=,state=,ucomm="]) or "").splitlines()
        fields = [row.split(None, 4) for row in rows]
        live = [f for f in fields if len(f) == 5 and f[3][0] != "Z" and f[4].strip() != "ps"]
        return [Process(int(f[0]), int(f[1]), f[4].strip(), "", int(f[2]) << 10) for f in live]
    found = (process(int(name)) for name in names_in(Path("/proc")) if name.isdecimal())
    return [entry for entry in found if entry]


def birth(pid: int) -> str:
    """With the pid, this names one process for good."""
    entry = process(pid)
    return entry.born if entry else ""


def this_process() -> Dict[str, Any]:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    pid = os.getpid()
    return {"time": time.time(), "user": user, "host": os.uname().nodename, "pid": pid, "born": birth(pid)}


def is_alive(host: str, pid: int, born: str) -> Optional[bool]:
    """None for a process on another machine."""
    if host != os.uname().nodename:
        return None
    return birth(pid) == born if born else any(entry.pid == pid for entry in all_processes())


def has_children() -> bool:
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants(without: Container[int] = ()) -> List[Process]:
    """Parents come before their children. `without` names children to leave out, with all below them."""
    if not has_children():  # A busy node has thousands of processes to read.
        return []
    # Reading takes a moment, and a parent that ends in it hides its children. By the next, they are ours.
    return below_us(without) or below_us(without)


def below_us(without: Container[int]) -> List[Process]:
    children: Dict[int, List[Process]] = {}
    for entry in all_processes():
        children.setdefault(entry.parent, []).append(entry)
    found = [entry for entry in children.pop(os.getpid(), []) if entry.pid not in without]
    for entry in found:
        found.extend(children.pop(entry.pid, []))
    return found


def carrying(variable: str) -> List[Process]:
    return [entry for entry in all_processes() if variable in proc_file(entry.pid, "environ").split("\0")]


def adopt_orphans() -> None:
    """Keep a program's daemons in our tree, so that they end with it."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def send(entries: Iterable[Process], number: int) -> None:
    for entry in entries:
        with contextlib.suppress(OSError):
            os.kill(entry.pid, number)


def programs(entries: List[Process]) -> List[Process]:
    """Without the container's own processes, which must outlast the program while it saves."""
    return [entry for entry in entries if entry.name not in RUNTIME_NAMES + FUSE_NAMES]


def catches(entry: Process, number: int) -> bool:
    """On purpose. Programs in Go, and a shell with an EXIT trap, catch every signal, even SIGVTALRM."""
    for line in proc_file(entry.pid, "status").splitlines():
        if line.startswith("SigCgt:"):
            caught = int(line.split()[1], 16)
            return bool(caught & 1 << (number - 1)) and not caught & 1 << (signal.SIGVTALRM - 1)
    return False


def listeners(tree: List[Process], number: int) -> List[Process]:
    """The topmost processes that handle a signal. It would kill the others, and workers follow a parent."""
    found, covered = [], set()
    for entry in tree:
        if entry.parent in covered:
            covered.add(entry.pid)
        elif catches(entry, number):
            covered.add(entry.pid)
            found.append(entry)
    return found


def wait_for_none(find: Callable[[], List[Process]], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while find():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def end_all(find: Callable[[], List[Process]], patience: float) -> None:
    send(programs(find()), signal.SIGTERM)
    if not wait_for_none(find, patience):
        kill_all(find)


def kill_all(find: Callable[[], List[Process]]) -> None:
    for _ in range(20):
        send(find(), signal.SIGKILL)
        if wait_for_none(find, 0.25):
            return


"""What a running task asks of Slurm."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import List, Optional, Tuple


WAITING_STATES = ("PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT")
ENDED_STATES = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"),
)


def ask_slurm(*command: str) -> Tuple[bool, str]:
    env = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SINFO_"))}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=30,
            # A requeue makes Slurm send TERM to all of the job's processes, and these must still get through.
            preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout.decode(errors="replace").strip()


def array_task() -> Optional[str]:
    job, index = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{job}_{index}" if job and index else None


def array_indices(planned: List[int]) -> List[int]:
    """Every index of this array, which `sbatch --array` may have changed from the script's."""
    own = int(os.environ["SLURM_ARRAY_TASK_ID"])
    low, high, count = (int(os.environ.get(f"SLURM_ARRAY_TASK_{n}", own)) for n in ("MIN", "MAX", "COUNT"))
    if count == high - low + 1:
        return list(range(low, high + 1))
    job = os.environ["SLURM_ARRAY_JOB_ID"]
    _, reply = ask_slurm("squeue", "-h", "-r", "-t", "all", "-j", job, "-o", "%i")
    found = {int(index) for index in re.findall(rf"^{job}_(\d+)$", reply, re.MULTILINE)}
    if not found and (low, high, count) == (min(planned), max(planned), len(planned)):
        return planned
    return sorted(found | {own})


def queue_state(task: str, name: str) -> Optional[str]:
    """`GONE` if Slurm does not know the task; None if it does not answer."""
    answered, reply = ask_slurm("squeue", "-h", "-r", "-t", "all", "-j", task.split("_")[0], "-o", "%i|%T|%j")
    if not answered:
        return "GONE" if "Invalid job id" in reply else None
    for line in reply.splitlines():
        fields = line.split("|", 2)
        if fields[::2] == [task, name]:
            return fields[1]
    return "GONE"


def task_state(task: str, name: str) -> Optional[str]:
    """`GONE` also where none of the task's processes can be left."""
    state = queue_state(task, name)
    return "GONE" if state in ENDED_STATES + WAITING_STATES else state


def is_queued(task: str, name: str) -> bool:
    return queue_state(task, name) not in (None, "GONE", *ENDED_STATES)


def allocated_nodes() -> List[str]:
    """This node first. None outside an allocation."""
    names, own = os.environ.get("SLURM_JOB_NODELIST"), os.environ.get("SLURMD_NODENAME")
    if not names or not own:
        return []
    answered, reply = ask_slurm("scontrol", "show", "hostnames", names)
    return [own, *(name for name in reply.split() if answered and name != own)]


def address_seen_by(node: str) -> str:
    """Ours, on the route to that node. A host's own name may resolve to loopback."""
    match = re.search(r"\bNodeAddr=(\S+)", ask_slurm("scontrol", "show", "node", node)[1])
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.connect((match.group(1) if match else node, 9))  # This only picks the route, and sends nothing.
        return str(link.getsockname()[0])


def memory_mb() -> Optional[int]:
    env = os.environ
    if env.get("SLURM_MEM_PER_NODE", "").isdecimal():
        return int(env["SLURM_MEM_PER_NODE"])
    if env.get("SLURM_MEM_PER_CPU", "").isdecimal():
        return int(env["SLURM_MEM_PER_CPU"]) * int(env.get("SLURM_CPUS_ON_NODE", 1))
    return None


def node_memory_mb() -> Optional[int]:
    _, reply = ask_slurm("sinfo", "-h", "-N", "-n", os.environ.get("SLURMD_NODENAME", ""), "-o", "%m")
    return min((int(size) for size in re.findall(r"^(\d+)\s*$", reply, re.MULTILINE)), default=None)


def kills_whole_job_for_memory() -> bool:
    """Sites without cgroups may poll a job's memory, and then SIGKILL all of it, the supervisor too."""
    try:
        settings = Path(os.environ["SLURM_CONF"]).read_text(errors="replace")
    except (KeyError, OSError):
        settings = "include"
    if re.search(r"(?im)^\s*include\b", settings):
        settings = ask_slurm("scontrol", "show", "config")[1]
    return bool(re.search(r"(?im)^\s*JobAcctGatherParams *=[^#\n]*\bOverMemoryKill", settings))


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in our cgroup (v2 or v1)."""
    for line in proc_file(os.getpid(), "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):
            counters = Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control")
        else:
            counters = Path(f"/sys/fs/cgroup{group}/memory.events")
        with contextlib.suppress(OSError):
            for count in re.findall(r"^oom_kill (\d+)", counters.read_text(), re.MULTILINE):
                return int(count)
    return 0


def requeue(task: str, new_memory_mb: Optional[int], delay: int = 0) -> Optional[str]:
    """Put this task back in the queue, under the same id. Returns Slurm's reason if it would not."""
    for pause in (1, 5, 0):
        requeued, reply = ask_slurm("scontrol", "requeue", task)
        if requeued:
            break
        time.sleep(pause)
    else:
        return reply
    # The task cannot start again until this process has gone, so it needs no hold that could outlive us.
    if new_memory_mb:
        ask_slurm("scontrol", "update", f"JobId={task}", f"MinMemoryNode={new_memory_mb}")
    ask_slurm("scontrol", "update", f"JobId={task}", f"StartTime=now+{delay}")
    return None


"""A run's own paths: what it reads, what it must write, and whether a finished run still stands."""

import contextlib
import functools
import json
import os
import re
import stat
import string
from pathlib import Path
from typing import Any, Callable, Dict, Generic, List, Optional, Tuple, TypeVar, Union


CLEANED = ".hpcjobs-cleaned"
UNLIT = "its policy saw frames that were drawn in software, with most things unlit"
# Raise it when `outdated` learns a new cause, so that every done run is checked once more.
SEAL_VERSION = 2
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
def seal_of(*facts: Any) -> str:
    return digest((SEAL_VERSION, facts))


class RunFiles:
    """The login node makes one for each of many thousand runs, so paths are made only when asked for."""

    def __init__(self, layout: Layout, spec: Spec, seed: Optional[int]) -> None:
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
        """By their declared names, which hold wherever the project is moved."""
        names = self.spec.outputs + ([self.spec.result] if self.spec.result else [])
        return {name: self.place(name) for name in names}

    def place(self, name: str) -> Path:
        return Path(os.path.normpath(self.layout.project / self.expand(name)))

    def elsewhere(self) -> Dict[str, Path]:
        if names_inside((*self.spec.outputs, self.spec.result)) is not None:
            return {}
        outputs = self.outputs().items()
        return {name: path for name, path in outputs if self.out not in (path, *path.parents)}

    def not_inputs(self) -> List[Path]:
        """A folder that is an input may also hold what runs write."""
        return [self.layout.root, self.layout.records, *self.elsewhere().values()]

    def command(self, verb: str) -> str:
        """What to type for this run."""
        return command_line(verb, self.spec, [self.run.seed])

    def basis(self) -> Optional[Basis]:
        return load(Basis, self.layout.record(self.run) / "basis.json")

    def end(self, attempt: int) -> Optional[End]:
        return load(End, self.layout.attempt(self.run, attempt) / "end.json")

    def seal(self, upstream: Dict[str, int], stamp_of: Callable[..., str] = stamp) -> str:
        """A digest that stays the same while nothing that a done run rests on changes. It opens no file."""
        inputs: List[str] = []
        if self.spec.inputs:
            ignore = tuple(self.not_inputs())
            inputs = [stamp_of(path, ignore) for path in self.inputs().values()]
        out, inside = self.layout.out_text(self.run), names_inside((*self.spec.outputs, self.spec.result))
        if inside:
            outputs: List[Any] = [is_there(out + name) for name in inside]
        else:
            elsewhere = self.elsewhere()
            outputs = [stamp(p) if n in elsewhere else is_there(p) for n, p in self.outputs().items()]
        has_folder = bool(inside and outputs[0]) or os.path.isdir(out)
        return seal_of(*sorted(upstream.items()), tuple(inputs), tuple(outputs), self.spec.result, has_folder)

    def upstream_began(self, upstream: Dict[str, int]) -> Dict[str, float]:
        """A run whose records were removed counts its attempts anew, so a number alone does not name one."""
        folders = {run_label(up): self.layout.attempt(up, upstream[run_label(up)]) for up in self.upstream}
        starts = {label: load(Start, folder / "start.json") for label, folder in folders.items()}
        return {label: start.time for label, start in starts.items() if start}

    def outdated(self, upstream: Dict[str, int]) -> Optional[Tuple[str, str]]:
        """The cause and its detail, if the folder was built on something that has changed since."""
        basis = self.basis()
        if basis is None:
            return "damaged-record", f"{self.layout.record(self.run)}/basis.json cannot be read"
        began = self.upstream_began(upstream)
        for label, attempt in upstream.items():
            is_another = label in began and basis.began.get(label, began[label]) != began[label]
            if basis.upstream.get(label) != attempt or is_another:
                return "upstream-redone", f"{label} has run again since"
        if basis.result and self.spec.result not in (None, basis.result):
            return "result-changed", "the job now names another file as its result"
        ignore = self.not_inputs()
        for name, path in self.inputs().items():
            old = basis.inputs.get(name)  # There is none for an input that was declared later.
            if has_changed(path, old, ignore) if old else is_newer(path, basis.time, ignore):
                return "input-changed", f"{self.expand(name)} has changed since"
        return ("unlit-frames", UNLIT) if saw_unlit_frames(self.last_result(basis)) else None

    def last_result(self, basis: Basis) -> Any:
        """The last one that an attempt built on `basis` has kept, or None."""
        result, number = None, basis.first
        while self.layout.attempt(self.run, number).exists():
            with contextlib.suppress(OSError, ValueError, RecursionError):
                result = json.loads((self.layout.attempt(self.run, number) / "result.json").read_bytes())
            number += 1
        return result

    def is_cleaned(self) -> bool:
        """Its result stands, but files that a later job might read are gone."""
        return (self.out / CLEANED).exists()

    def gone(self, end: End) -> List[Path]:
        """Outputs that have been removed or, outside the run's folder, replaced."""
        missing = [] if self.out.is_dir() else [self.out]
        for name, old_stamp in (end.outputs or {}).items():
            path = self.place(name)
            if not is_there(path) or (old_stamp and stamp(path) != old_stamp):
                missing.append(path)
        return missing

    def finish(self, attempt: int, leftover: str, secrets: List[str]) -> Tuple[Dict[str, str], float]:
        """Check that the outputs are written and safe, and keep the result.

        `leftover` is the stamp of a failed attempt's result. Returns `outputs` and `file_time` of the End.
        """
        basis, elsewhere, kept = self.basis(), self.elsewhere(), {}
        # A program may swallow a failed write and still exit 0.
        probe = self.out / ".hpcjobs-probe"
        publish(probe, bytes(4096))
        file_time = probe.stat().st_mtime
        probe.unlink()
        for name, path in self.outputs().items():
            if not is_there(path):
                raise Failure("missing-output", f"the command exited 0 but did not write {path}")
            if name in elsewhere and basis and stamp(path) == basis.before.get(name):
                raise Failure("missing-output", f"the command exited 0 but {path} is from before this run")
            if name == self.spec.result and stamp(path) == leftover:
                raise Failure("missing-output", f"the command exited 0 but {path} is a failed attempt's")
            sync(path)
            if name not in elsewhere or name != self.spec.result:
                kept[name] = stamp(path) if name in elsewhere else ""
        if self.spec.result:
            self.keep_result(self.place(self.spec.result), attempt, self.spec.result in elsewhere, secrets)
        return kept, file_time

    def keep_result(self, path: Path, attempt: int, is_elsewhere: bool, secrets: List[str]) -> None:
        try:
            data = path.read_bytes()
            json.loads(data)
        except (ValueError, IsADirectoryError) as error:
            raise Failure("bad-result", f"{path} is not whole JSON: {error}") from None
        # Programs often save their settings with the result. A short or numeric secret may be a score's part.
        for value in (value for value in secrets if len(value) >= 8 and not re.fullmatch(r"[\d.e-]+", value)):
            data = data.replace(json.dumps(value)[1:-1].encode(), b"...")
        publish(self.layout.attempt(self.run, attempt) / "result.json", data)
        if is_elsewhere:
            publish(self.out / path.name, data)


def saw_unlit_frames(result: Any) -> bool:
    """Whether this is a score of eval-rollout from before it repaired the lighting and recorded `render`."""
    meta = result.get("_meta") if isinstance(result, dict) else None
    if not isinstance(meta, dict) or "policy_digest" not in meta or "render" in meta:
        return False
    return meta.get("render_backend") == "cpu" and meta.get("obs_mode") in ("rgb", "state+rgb")


def is_there(path: Union[Path, str]) -> bool:
    """A purge removes files and may leave their folders."""
    try:
        return not stat.S_ISDIR(os.stat(path).st_mode) or bool(os.listdir(path))
    except OSError:
        return False


def marker_note(seconds: float, provenance: Dict[str, Any]) -> str:
    """What tables need of a done run: how long it took, and a digest that is equal for runs made alike."""
    gate = provenance.get("gate")
    traits = [provenance.get(key) for key in ("code", "image_stamp", "setting")]
    return (
        f"{max(0, round(seconds))}@{digest([traits, isinstance(gate, dict) and [gate.get('passed')]])[:10]}"
    )


"""One writer for each run and output, without locks: `flock` cannot be trusted on cluster file systems."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any, Optional



def take(folder: Path, name: str, record: Any) -> bool:
    """Make `folder`, with its owner's record already in it. Of all who try, one succeeds.

    A rename never replaces a folder that holds a file. Unlike `mkdir`, it leaves no moment in which a
    claim has no owner.
    """
    draft = temporary_name(folder)
    try:
        save(draft / name, record)
        with contextlib.suppress(OSError):
            os.rename(draft, folder)
        if not folder.exists() and draft.exists():
            os.rename(draft, folder)  # Nobody else has it, so let the real error out.
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    # NFS can report a failure for a rename that it carried out, so the record decides.
    return bool(load(type(record), folder / name) == record)


def holder(layout: Layout, run: Run, attempt: int, me: Start) -> str:
    """Whether the last attempt is `over`, is `running`, or is in a state that is `unsure` for now."""
    folder = layout.attempt(run, attempt)
    if attempt == 0 or (folder / "end.json").exists():
        return "over"
    start = load(Start, folder / "start.json")
    if start is None:
        settled = any(layout.record(run).glob(layout.verdict(run, attempt, "*").name))
        # A claim is made with its record in it. Only a purge, which may leave folders, parts the two.
        is_purged = folder.is_dir() and "start.json" not in names_in(folder)
        return "over" if settled or is_purged else "unsure"
    verdict = load(Verdict, layout.verdict(run, attempt, start.token))
    if start.slurm_id is None:
        alive = is_alive(start.host, start.pid, start.born)
    elif (start.slurm_id, start.token) == (me.slurm_id, me.token):
        return "over"
    else:
        state = task_state(start.slurm_id, start.slurm_name)
        if state == "COMPLETING":
            return "unsure"
        alive = None if state is None else state != "GONE"
    if alive is None:
        return "over" if verdict else "unsure"
    if alive:
        return "unsure" if verdict else "running"  # Cancelled, and still saving.
    return "over"


def claim_path(layout: Layout, path: Path, writer: Writer, me: Start) -> Optional[Run]:
    """Claim an output outside the run's folder. Returns the run that had it before, which may be this one."""
    real, project = Path(os.path.realpath(path.parent), path.name), layout.project.resolve()
    folder = layout.path_claims(digest(str(real.relative_to(project) if project in real.parents else real)))
    while True:
        last = max((int(name) for name in names_in(folder) if name.isdecimal()), default=0)
        earlier = load(Writer, folder / str(last) / "writer.json")
        run = Run(earlier.job, earlier.group, earlier.seed) if earlier else None
        is_other = earlier and run and run != writer[:3] and layout.attempt(run, earlier.attempt).exists()
        if earlier and run and is_other and holder(layout, run, earlier.attempt, me) != "over":
            raise Failure("path-in-use", f"{run_label(run)} of {run.group} is writing {path} too")
        if take(folder / str(last + 1), "writer.json", writer):
            return run


"""Whether a run can start: its upstream runs, its inputs, and the files that it waits for."""

import time
from typing import Dict, Optional


SECONDS_TO_SETTLE = 5


class NotYet(Exception):
    """Something else is still at work on what the run needs."""

    def __init__(self, detail: str, is_timed: bool) -> None:
        super().__init__(detail)
        self.detail = detail
        self.is_timed = is_timed


def upstream_attempts(files: RunFiles) -> Dict[str, int]:
    return {run_label(up): files.layout.attempts(up) for up in files.upstream}


def files_of(files: RunFiles, up: Run) -> Optional[RunFiles]:
    spec = load(Spec, files.layout.spec(up.job, up.group))
    return RunFiles(files.layout, spec, up.seed) if spec else None


def last_verdicts(files: RunFiles, up: Run, attempt: int) -> Dict[str, Optional[str]]:
    paths = files.layout.record(up).glob(files.layout.verdict(up, attempt, "*").name)
    return {found.state: found.cause for found in (load(Verdict, path) for path in paths) if found}


def is_at_work(files: RunFiles, up: Run, attempt: int, me: Start) -> bool:
    """A duplicate task exits at once, so Slurm may start us while the real one runs or is requeued."""
    start = load(Start, files.layout.attempt(up, attempt) / "start.json")
    theirs = files_of(files, up)
    end = theirs.end(attempt) if theirs else None
    if not start or (end and end.state != "interrupted"):
        return False
    if start.slurm_id:
        return is_queued(start.slurm_id, start.slurm_name)
    return holder(files.layout, up, attempt, me) == "running"


def has_failed(files: RunFiles, up: Run, attempt: int, me: Start) -> bool:
    """It started and died. One that was cancelled, or never started, has not failed."""
    theirs, verdicts = files_of(files, up), last_verdicts(files, up, attempt)
    end = theirs.end(attempt) if theirs else None
    if not theirs or not attempt or "cancelled" in verdicts:
        return False
    if end:
        return end.state == "failed" or (end.state == "interrupted" and "failed" in verdicts)
    return (
        not (files.layout.attempt(up, attempt) / "end.json").exists()
        and holder(files.layout, up, attempt, me) == "over"
    )


def check_upstream(files: RunFiles, attempts: Dict[str, int], me: Start) -> Optional[Run]:
    """Returns the run whose failure the gate excuses, if it has failed."""
    for up in files.upstream:
        if is_at_work(files, up, attempts[run_label(up)], me):
            raise NotYet(f"waiting for {run_label(up)}", is_timed=False)
    excusable = [up for up in files.upstream if up.job in files.spec.excusable]
    feared = [up for up in excusable if up.job == files.spec.excusable[0]]
    fallen = next((up for up in feared if has_failed(files, up, attempts[run_label(up)], me)), None)
    for up in files.upstream:
        if not (fallen and up in excusable):
            check_done(files, up, attempts[run_label(up)])
    return fallen


def check_done(files: RunFiles, up: Run, attempt: int) -> None:
    """Slurm forgets a finished job after MinJobAge, and then treats it as having succeeded."""
    theirs, label = files_of(files, up), run_label(up)
    end = theirs.end(attempt) if theirs else None
    verdicts = last_verdicts(files, up, attempt)
    advice = f"Run the script for {up.job} first ({up.job}.sbatch), or: {files.command('submit')}"
    if theirs and end and end.state == "done":
        for path in theirs.gone(end):
            raise Failure("upstream-missing", f"{path} of {label} is gone. {advice}")
        if theirs.is_cleaned():
            raise Failure("upstream-missing", f"{label} was cleaned. Run: {files.command('submit')}")
        if theirs.outdated(upstream_attempts(theirs)):
            raise Failure("upstream-failed", f"{label} is stale. {advice}", "skipped")
    elif "gate-closed" in (end and end.cause, verdicts.get("skipped")):
        raise Failure("gate-closed", f"{label} is behind a closed gate", "skipped")
    elif attempt or verdicts or was_asked_for(files, up):
        raise Failure("upstream-failed", f"{label} is not done. {advice}", "skipped")
    else:
        raise Failure("upstream-missing", f"{label} has not run. {advice}")


def was_asked_for(files: RunFiles, up: Run) -> bool:
    folder = files.layout.submissions(up.job)
    submissions = filter(None, (load(Submission, folder / name) for name in names_in(folder)))
    return any(tuple(row[1:3]) == up[1:] for submission in submissions for row in submission.rows)


def check_inputs(files: RunFiles) -> None:
    inputs = files.inputs()
    for name, path in inputs.items():
        if name not in files.spec.awaited and not path.exists():
            raise Failure("missing-input", f"the input {path} does not exist")
    for path in (inputs[name] for name in files.spec.awaited):
        found = listing(path, files.not_inputs())
        if not found:
            raise NotYet(f"waiting for {path}", is_timed=True)
        if any(abs(time.time() - changed / 1e9) < SECONDS_TO_SETTLE for _, _, changed in found):
            raise NotYet(f"waiting for {path} to stop changing", is_timed=True)


"""Numbers and names as people write them."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any, Iterable, Optional

_LARGEST = 1e150  # Squares of anything larger overflow.
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# The minus sign, and the wide forms of East Asian keyboards. NFKC would also make a digit of an exponent.
_LOOKALIKES = {0x2212: "-", **{code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}}
_INVISIBLE = dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF))
_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")
# The mark in 1,234 or 1.234 may be a decimal one, or separate thousands.
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}%?")


def to_number(value: object) -> float:
    """Raises ValueError with the end of a sentence that begins with the metric's name."""
    if value is None or value == "":
        raise ValueError("is null or empty")
    number = parse_decimal(value) if isinstance(value, str) else value
    number = float(number) if isinstance(number, Decimal) else number
    if not isinstance(number, (int, float)) or not abs(number) < _LARGEST:
        raise ValueError(f"is {json.dumps(value, ensure_ascii=False)[:40]}, not a finite number")
    return float(number)


def is_number(value: object) -> bool:
    try:
        to_number(value)
    except ValueError:
        return False
    return True


def is_truth(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.strip().lower() in _TRUTHS)


def last_digit(number: object) -> float:
    """What a number's last printed digit is worth: 0.01 for 0.62, and for 62%."""
    written = parse_decimal(str(number))
    return 1.0 if written is None else 10.0 ** min(0, int(written.as_tuple().exponent))


def tidy(text: str) -> str:
    return " ".join(text.split()).translate(_LOOKALIKES).lower().replace(" %", "%")


def parse_decimal(written: str) -> Optional[Decimal]:
    text = tidy(written)
    if text in _TRUTHS:
        return Decimal(_TRUTHS[text])
    is_ambiguous = AMBIGUOUS.fullmatch(text)
    if is_ambiguous and "," in text:
        raise ValueError(
            f'is "{written}", which could be {text.replace(",", ".")} or {text.replace(",", "")}. '
            "Write one of those"
        )
    digits = text[:-1] if text.endswith("%") else text
    grouped = None if is_ambiguous else _GROUPED.fullmatch(digits)
    digits = (digits.replace(grouped[1], "") if grouped else digits).replace(",", ".")
    if not _PLAIN.fullmatch(digits):
        return None
    return Decimal(digits).scaleb(-2) if text.endswith("%") else Decimal(digits)


def show(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def name_of(value: Any) -> str:
    """A task or a parameter from a file, without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", show(value)).translate(_INVISIBLE).split())


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def spelling_in(names: Iterable[str], wanted: str) -> Optional[str]:
    """The name itself, or else the only one that differs from it just in letter case."""
    found = [name for name in names if name.casefold() == wanted.casefold()]
    return wanted if wanted in found else found[0] if len(found) == 1 else None


"""Rows that sum up the others, and would count them twice."""

import math
import re
import statistics
from typing import Any, Iterator, List, Mapping, Sequence


# With a word or two beside it, as in "macro avg", "Std Dev" or "Mean (3 tasks)".
TOTAL_NAME = re.compile(
    r"(?:[a-z0-9]+[ _-](?!all))?(total|sum|mean|average|avg|median|std|stdev|overall|all)"
    r"(?:[\W_]+[a-z0-9]+){0,2}\W*",
    re.IGNORECASE,
)


def without_totals(rows: List[Any], numbered: Sequence[str], tasks: Sequence[str]) -> List[Any]:
    """Leaves out rows with a word like "mean" in a column of numbers, and a last row that starts "total".

    A task may really have such a name. `is_total` decides that, once the metric is known.
    """

    def is_left_out(row: Mapping[str, Any]) -> bool:
        first, value = next(iter(row.items()), ("", None))
        if row is rows[-1] and show(value).lower() == "total" and first.lower() not in tasks:
            return True
        return any(TOTAL_NAME.fullmatch(show(cell)) for name, cell in row.items() if name.lower() in numbered)

    return [row for row in rows if not is_left_out(row)] or rows


def is_total(name: str, cell: Any, others: Sequence[Any], weights: Sequence[Sequence[Any]]) -> bool:
    """Whether `cell` is, to its printed digits, the summary of `others` that its row is named for."""
    if not others or not all(map(is_number, [cell, *others])):
        return False
    value, values = to_number(cell), [to_number(other) for other in others]
    finest = min(map(last_digit, [cell, *others]))
    # JSON prints 1.00 as 1, and the other rows may have been rounded after they were summed up.
    slack = finest / 2 if value.is_integer() else last_digit(cell) / 2
    slack += finest / 2 if finest <= abs(value) / 20 else 0
    named = TOTAL_NAME.fullmatch(name)
    totals = _totals(named[1].lower().replace("stdev", "std") if named else "", values, weights)
    return any(abs(value - total) <= slack + 1e-9 for total in totals)


def _totals(name: str, values: List[float], weights: Sequence[Sequence[Any]]) -> Iterator[float]:
    if name == "median":
        yield statistics.median(values)
    elif name == "std":
        yield statistics.pstdev(values)
        yield statistics.stdev(values) if len(values) > 1 else 0
    if name not in ("median", "std", "mean", "average", "avg"):
        yield math.fsum(values)
    if name not in ("median", "std", "sum"):
        for column in [[1] * len(values), *(column for column in weights if all(map(is_number, column)))]:
            shares = [to_number(cell) for cell in column]
            if min(shares) >= 1 and all(share.is_integer() for share in shares):
                yield math.fsum(value * share for value, share in zip(values, shares)) / sum(shares)


"""One score from many rows: the mean of episodes, the end of a log, or the last episodes of training."""

import copy
import itertools
import math
import statistics
from typing import (
    Any,
    Collection,
    Dict,
    Iterable,
    Iterator,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)


STEPS = (
    *("step", "global_step", "_step", "env_steps", "timestep", "timesteps", "total_timesteps"),
    *("totalenvinteracts", "iteration", "training_iteration", "iter", "num_updates", "epoch"),
)
STARTS = ("start_seed", "episode_seed", "start_id")
NUMBERS = ("episode", "episode_id", "episode_index", "episode_idx", "episode_ix")
ROLLOUTS = ("rollout", "trial")
EPISODES = (*NUMBERS, *ROLLOUTS, *STARTS)
TASKS = ("task", "task_name", "task_id", "env_id", "env_name", "env")
MONITOR = ("r", "l", "t")  # Stable-Baselines3's reward, length and time.
LAST_EPISODES = 100
Row = Mapping[str, Any]


class Episodes(NamedTuple):
    """The evidence behind a score. Rollouts from one start are not independent, so they count as one.

    `spread` is the standard deviation between starts, or None where every outcome is 0 or 1.
    `starts` holds each (task, start)'s mean outcome, where the starts are named.
    """

    played: int
    distinct: int
    spread: Optional[float] = None
    starts: Optional[Dict[Tuple[str, str], float]] = None


class Score(NamedTuple):
    """One seed's value. A log has its last `step`, and a `window` is (counted, all) training episodes."""

    value: float
    episodes: Optional[Episodes] = None
    step: Optional[float] = None
    window: Optional[Tuple[int, int]] = None


def average(values: Collection[float]) -> float:
    return math.fsum(values) / len(values)


def episodes_of(outcomes: Sequence[Tuple[Tuple[str, str], float]], is_named: bool) -> Episodes:
    """From the (task, start) and the outcome of each rollout."""
    rollouts: Dict[Tuple[str, str], List[float]] = {}
    for start, outcome in outcomes:
        rollouts.setdefault(start, []).append(outcome)
    starts, spread = {start: average(values) for start, values in rollouts.items()}, None
    if any(outcome not in (0, 1) for _, outcome in outcomes):
        tasks: Dict[str, List[float]] = {}
        for (task, _), value in starts.items():
            tasks.setdefault(task, []).append(value)
        means = {task: average(values) for task, values in tasks.items()}
        squares = math.fsum((value - means[task]) ** 2 for (task, _), value in starts.items())
        spread = math.sqrt(squares / max(1, len(starts) - len(tasks)))
    return Episodes(len(outcomes), len(starts), spread, starts if is_named else None)


def base_name(column: str) -> str:
    """Loggers put a section first, as in time/total_timesteps."""
    return column.lower().rpartition("/")[2]


def is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def as_columns(rows: Sequence[Row]) -> Dict[str, List[Any]]:
    """A key that a row lacks is "", as an empty cell is. None is a null that was written."""
    flat = [flatten(row) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name, "") for row in flat] for name in names}


def flatten(row: Row, prefix: str = "") -> Dict[str, Any]:
    flat: Dict[str, Any] = {}
    for key, value in row.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return flat


class Rows:
    """A list of values, and the lists that run beside it. Methods raise ValueError as `to_number` does.

    `places` are the rows that count. `known_tasks` are tasks for sure, whatever they are called.
    """

    def __init__(self, holder: Row, key: str, known_tasks: Collection[str] = ()) -> None:
        self.key = key
        self.values: List[Any] = holder[key]
        self.columns = {n: v for n, v in holder.items() if isinstance(v, list) and len(v) == len(self.values)}
        self._spellings = {base_name(name): name for name in self.columns if base_name(name) in STEPS}
        self._spellings.update((name.lower(), name) for name in self.columns)
        if len(set(map(show, self.column(["seed"])))) > 1:  # Within one run, as LeRobot names its starts.
            self._spellings.setdefault("start_seed", self._spellings["seed"])
        for name in ("env_id", "env"):  # A number there is that of a worker.
            if all(show(cell).isdecimal() for cell in self.column([name])):
                self._spellings.pop(name, None)
        self.tasks = list(map(name_of, self.column(TASKS))) if self.named(TASKS) else [""] * len(self.values)
        self.steps = self.column(STEPS)
        totals = set(self._totals(known_tasks))
        self.places = [place for place in range(len(self.values)) if place not in totals]
        if self.named(NUMBERS + ROLLOUTS):
            self.places = self._once_each(self.places, list(self.columns))
        self.is_training = self._find_training_steps()

    def named(self, names: Iterable[str]) -> List[str]:
        """Those of these columns that it has, in any letter case."""
        return [self._spellings[name] for name in names if name in self._spellings]

    def column(self, names: Iterable[str]) -> List[Any]:
        return next((self.columns[name] for name in self.named(names)), [None] * len(self.values))

    @property
    def given(self) -> List[int]:
        return [place for place in self.places if self.values[place] not in (None, "")]

    def by_task(self) -> Dict[str, "Rows"]:
        found = {}
        for task, places in self._task_places(self.places).items():
            found[task] = copy.copy(self)
            found[task].places = places
        return found

    def score(self, how: Optional[str], metric: str, until: Optional[Mapping[str, float]] = None) -> Score:
        """`how` is "mean", "last", or None to tell from the rows. Where they do not tell, it refuses.

        `until` has a step for each task, after which a log's rows do not count.
        """
        given = self.given
        if not given:
            raise ValueError("is empty")
        nameless = [place for place in given if not self.tasks[place]]
        if 0 < len(nameless) < len(given):
            raise ValueError(f"in row {nameless[0] + 1} has no task. Name its task, or remove the row")
        given = sorted([*given, *self._diverged()])
        if until:
            given = [p for p in given if to_number(self.steps[p]) <= until.get(self.tasks[p], -math.inf)]
        if self.is_training and how != "last":
            return self._last_episodes(given, is_all=how == "mean")
        has_steps = len({show(self.steps[place]) for place in self.places}) > 1
        if how == "mean":
            score = self._mean(self.places)
            return score._replace(episodes=None) if has_steps and not self.named(EPISODES) else score
        end = self._end(given)
        if how == "last":
            return self._mean(*end or self._tail(given))
        is_episodes = bool(self.named(EPISODES)) or "episodes" in metric[: -len(self.key)].lower()
        # Weights & Biases exports a run's last values with their step.
        places, step = end if end and self.named(["_step"]) and not has_steps else (self.places, None)
        if has_steps:
            # Beside each episode, a step may be its length, or a place in training.
            is_truths = all(is_truth(self.values[place]) for place in given)
            is_each_once = (is_episodes or is_truths) and not (self.named(EPISODES) and self._repeat(places))
            if end and not is_each_once:
                places, step = end
            elif end or not is_each_once:
                raise ValueError(self._doubt(metric, given))
        score = self._mean(places, step)
        is_outcomes = score.episodes is not None and score.episodes.spread is None
        if (is_episodes or is_outcomes) and not self.named(NUMBERS + ROLLOUTS):
            return score
        # Trainers often log their last step twice.
        once = places if step is None else self._once_each(places, [*self.named(STEPS), self.key])
        if self._repeat(once):
            raise ValueError(self._doubt(metric, places))
        return score if len(once) == len(places) else self._mean(once, step)

    def _totals(self, known_tasks: Collection[str]) -> Iterator[int]:
        """Rows whose task is blank or a word like "mean", and whose value is that summary of the others."""
        names = {task for task in set(self.tasks) if not task or TOTAL_NAME.fullmatch(task)}
        if not any(self.tasks) or not names:
            return
        together: Dict[str, List[int]] = {}
        for place in range(len(self.values)):
            together.setdefault("" if self.named(EPISODES) else show(self.steps[place]), []).append(place)
        for places in together.values():
            named = {task: own for task, own in self._task_places(places).items() if task in names}
            suspects = [own[0] for task, own in named.items() if len(own) == 1 and task not in known_tasks]
            for before, place in zip([-1, *suspects], suspects):
                # The other suspects may be summaries too, or tasks that this one sums up, or end a section.
                rivals = [[p for p in places if p not in left_out] for left_out in (suspects, [place])]
                section = [p for p in places if before < p < place]
                rivals += [section] if len(section) > 1 else []
                if self.values[place] == "" or any(self._sums_up(place, others) for others in rivals):
                    yield place

    def _sums_up(self, place: int, others: Sequence[int]) -> bool:
        weights = [[column[other] for other in others] for column in self.columns.values()]
        return is_total(self.tasks[place], self.values[place], [self.values[p] for p in others], weights)

    def _find_training_steps(self) -> bool:
        """Whether there is a row for each episode of training. If so, `steps` count the steps so far."""
        if len(self.named(MONITOR)) == len(MONITOR):
            lengths = (to_number(cell) if is_number(cell) else 0 for cell in self.column(["l"]))
            self.steps = list(itertools.accumulate(lengths))
            return True
        numbers = self._rising(NUMBERS)
        is_numbered = bool(numbers) and numbers[-1] - numbers[0] == len(set(numbers)) - 1 == len(numbers) - 1
        is_cleanrl = base_name(self.key).startswith("episodic_") and "eval" not in self.key
        if not is_numbered and not is_cleanrl:
            return False
        for name in (*STEPS, "total_steps"):
            steps = self._rising([name])
            # A few episodes' lengths may rise by chance, and "step" is often a length.
            is_each_own = len(set(steps)) > len(steps) / (64 if is_cleanrl and len(set(steps)) >= 10 else 2)
            if len(steps) >= (10 if name == "step" else 5) and is_each_own:
                self.steps = self.column([name])
                return True
        explores = len(set(map(show, self.column(["epsilon", "exploration_rate"])))) > 2
        return explores or (
            is_numbered and not self.named(STARTS) and not any(self.tasks) and self._improves()
        )

    def _improves(self) -> bool:
        """Whether a hundred or more episodes get better from each quarter to the next, far beyond chance."""
        size = len(self.places) // 4
        if size < 25 or not all(is_number(self.values[place]) for place in self.places):
            return False
        quarters = [[to_number(self.values[p]) for p in self.places[i * size :][:size]] for i in range(4)]
        means = list(map(average, quarters))
        noise = math.sqrt(sum(statistics.pvariance(quarters[i]) for i in (0, 3)) / size)
        return means == sorted(set(means)) and means[3] - means[0] > 6 * noise

    def _rising(self, names: Sequence[str]) -> List[float]:
        """The column's numbers, if they never fall."""
        cells = self.column(names)
        if not self.named(names) or not all(is_number(cells[place]) for place in self.places):
            return []
        numbers = [to_number(cells[place]) for place in self.places]
        return numbers if numbers == sorted(numbers) else []

    def _last_episodes(self, given: Sequence[int], is_all: bool) -> Score:
        last: List[int] = []
        for places in self._task_places(given).values():
            last += places if is_all else places[-min(LAST_EPISODES, math.ceil(len(places) / 10)) :]
        step = to_number(self.steps[given[-1]]) if is_number(self.steps[given[-1]]) else None
        return self._mean(last, step)._replace(window=(len(last), len(given)))

    def _task_places(self, places: Iterable[int]) -> Dict[str, List[int]]:
        found: Dict[str, List[int]] = {}
        for place in places:
            found.setdefault(self.tasks[place], []).append(place)
        return found

    def _end(self, given: Sequence[int]) -> Optional[Tuple[List[int], float]]:
        """Each task's rows at its latest step, where they run through their steps one way or the other."""
        if not all(is_number(self.steps[place]) for place in given):
            return None
        last, ends = [], []
        for places in self._task_places(given).values():
            order = [to_number(self.steps[place]) for place in places]
            if order not in (sorted(order), sorted(order, reverse=True)):
                return None
            ends.append(max(order))
            last += [place for place, step in zip(places, order) if step == ends[-1]]
        return last, min(ends)

    def _tail(self, given: Sequence[int]) -> Tuple[List[int], Optional[float]]:
        """Each task's last row, and the other episodes of that row's step. A resumed log is out of order."""
        steps, episodes = self.steps, self.column(EPISODES)
        last: List[int] = []
        for places in self._task_places(given).values():
            step = steps[places[-1]]
            seen: Set[str] = set()
            for place in reversed(places):
                if seen and (not is_number(step) or steps[place] != step or show(episodes[place]) in seen):
                    break
                seen.add(show(episodes[place]))
                last.append(place)
        return last, min((to_number(steps[place]) for place in last if is_number(steps[place])), default=None)

    def _diverged(self) -> Iterator[int]:
        """Nulls that end a log. JSON has no NaN, so its writers put null, and an earlier value must not pass.

        Where a null comes before a value too, it is only how that log says that nothing was measured.
        """
        written = (place for place in self.places if self.values[place] != "")
        for places in self._task_places(written).values():
            nulls = [place for place in places if self.values[place] is None]
            if len(nulls) < len(places) and nulls == places[-len(nulls) :]:
                yield from nulls

    def _keys(self, places: Iterable[int], also: Sequence[str] = ()) -> List[Tuple[str, ...]]:
        names = [*self.named(TASKS + EPISODES), *also]
        return [tuple(show(self.columns[name][place]) for name in names) for place in places]

    def _repeat(self, places: Iterable[int], also: Sequence[str] = ()) -> bool:
        """Whether two rows claim the same task and episode."""
        keys = self._keys(places, also)
        return len(set(keys)) < len(keys)

    def _once_each(self, places: Sequence[int], also: Sequence[str]) -> List[int]:
        """Without rows that repeat another's task, its episode, and these columns."""
        return sorted(dict(zip(self._keys(places, also), places)).values())

    def _doubt(self, metric: str, places: Sequence[int]) -> str:
        steps = self.named(STEPS)
        for place in places if steps else ():
            if not is_number(self.steps[place]):
                shown = printable(show(self.steps[place]))
                return f'in row {place + 1} has the {steps[0]} "{shown}". Give it a number'
        # A parameter tells the rows apart, and comes before the figures in most tables.
        parting = (
            name
            for name in self.columns
            if name not in (self.key, *steps) and self._repeat(places, steps)
            if not self._repeat(places, [*steps, name])
        )
        name = min(parting, key=lambda name: is_number(self.columns[name][places[0]]), default=None)
        grouping = f"If {printable(name)} is a parameter, add --group-by {printable(name)}. " if name else ""
        return (
            f"has {len(self.values)} values. {grouping}"
            f"Ask for {metric}:mean if they are episodes, or {metric}:last for a log"
        )

    def _mean(self, places: Sequence[int], step: Optional[float] = None) -> Score:
        numbers = []
        for place in places:
            try:
                numbers.append(to_number(self.values[place]))
            except ValueError as error:
                raise ValueError(f"in row {place + 1} " * (len(self.values) > 1) + str(error)) from None
        # One row for each task holds that task's rate, even where all the rates are 0 or 1.
        if len(numbers) == len(self._task_places(places)):
            return Score(average(numbers), None, step)
        # An episode's number tells its rollouts from the others', but need not mean one start in all seeds.
        starts = self.column(STARTS + NUMBERS if self.named(ROLLOUTS) else STARTS)
        names = [name_of(starts[place]) for place in places]
        keys = [(self.tasks[place], name or f"row {place}") for place, name in zip(places, names)]
        is_named = bool(self.named(STARTS)) and all(names)
        return Score(average(numbers), episodes_of(list(zip(keys, numbers)), is_named), step)


"""Find a metric in one result. Gates and `collect` both read it here."""

import functools
import json
import math
import re
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple, Optional, Tuple, Union


SUFFIXES = ("mean", "last", "final", "percent")
COUNTS = ("episodes", "n_episodes", "num_episodes")
_RATE_NAME = re.compile(
    r"success|pass(@|_at_)?\d|accuracy|(?<![a-z])acc(?![a-z])"
    r"|(win|solve|completion|collision|crash|fail|failure|error|violation)[_ -]?rate",
    re.IGNORECASE,
)
_AMOUNT_NAME = re.compile(r"successes|(?<![a-z])(n|num|count|steps?|time|loss)(?![a-z])", re.IGNORECASE)


class Unreadable(Exception):
    """Why a seed has no value."""


class Found(NamedTuple):
    """The mapping that holds a metric, its key there, and how a list is to become one number."""

    holder: Mapping[str, Any]
    key: str
    how: Optional[str]


def read_result(path: Union[Path, str]) -> Mapping[str, Any]:
    try:
        with open(path, "rb", buffering=0) as stream:
            result = json.loads(stream.readall())
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid JSON: {error}") from None
    return as_result(result)


def as_result(data: Any) -> Mapping[str, Any]:
    if is_rows(data):
        return as_columns(without_totals(data, EPISODES + STEPS, TASKS))
    return data if isinstance(data, dict) else {"value": data}


@functools.lru_cache(None)
def split_metric(metric: str) -> Tuple[str, Tuple[str, ...]]:
    """`return:mean` as its key and its suffixes."""
    name, _, suffix = metric.rpartition(":")
    if not name or suffix not in SUFFIXES:
        return metric, ()
    key, earlier = split_metric(name)
    return key, (*earlier, suffix)


def locate(result: Mapping[str, Any], name: str) -> Optional[Found]:
    """Nested keys are dotted, and keys may have dots of their own."""
    if name in result:
        return Found(result, name, None)
    for key, value in result.items():
        if name.startswith(f"{key}.") and (isinstance(value, dict) or is_rows(value)):
            found = locate(as_result(value), name[len(key) + 1 :])
            if found:
                return found
    spelling = spelling_in(result, name)
    return None if spelling is None else Found(result, spelling, None)


def find_metric(result: Mapping[str, Any], metric: str) -> Optional[Found]:
    found, (key, suffixes) = locate(result, metric), split_metric(metric)
    if found or not suffixes:
        return found
    found = locate(result, key)
    how = "mean" if "mean" in suffixes else "last" if "last" in suffixes else None
    return found._replace(how=how) if found else None


@functools.lru_cache(None)
def is_rate(metric: str) -> bool:
    name = metric.rpartition(".")[2]
    return bool(_RATE_NAME.search(name)) and not _AMOUNT_NAME.search(name)


def read_score(
    result: Mapping[str, Any],
    metric: str,
    known_tasks: Collection[str] = (),
    until: Optional[Mapping[str, float]] = None,
) -> Score:
    found = find_metric(result, metric)
    if not found:
        raise Unreadable(f"its result has no {metric}")
    holder, key, how = found
    try:
        if isinstance(holder[key], list):
            return Rows(holder, key, known_tasks).score(how, metric, until)
        value = to_number(holder[key])
    except ValueError as error:
        raise Unreadable(f"its {metric} {error}") from None
    count = next((holder[name] for name in holder if name.lower() in COUNTS), None) if is_rate(key) else None
    step = to_number(holder["_step"]) if "_step" in holder and is_number(holder["_step"]) else None
    return Score(value, counted_episodes(count, value), step)


def counted_episodes(count: object, rate: float) -> Optional[Episodes]:
    """From a key `episodes` beside a rate, if so many episodes can give that rate."""
    episodes = int(to_number(count)) if count and is_number(count) and not is_truth(count) else 0
    if episodes < 1 or not 0 <= rate <= 1:
        return None
    is_possible = math.isclose(round(rate * episodes) / episodes, rate, abs_tol=5e-4)
    return Episodes(episodes, episodes) if is_possible else None


"""Decide from an upstream run's score whether a run starts, or which inputs it gets."""

import re
from pathlib import Path
from typing import Dict, NamedTuple, Optional


SCORE_VARIABLE = "HPCJOBS_GATE_score"


class Gate(NamedTuple):
    """With no `otherwise`, a score that misses the threshold stops the run."""

    job: str
    metric: str
    threshold: str
    at_least: bool
    then: Dict[str, str]
    otherwise: Optional[Dict[str, str]]
    if_failed: Optional[str]


class Decision(NamedTuple):
    job: str
    metric: str
    value: Optional[float]
    threshold: float
    passed: bool
    why: str
    chosen: Dict[str, str]


def gate_variable(name: str) -> str:
    return "HPCJOBS_GATE_" + re.sub(r"\W", "_", name)


def gate_score(path: Path, metric: str, up: Run) -> float:
    try:
        return read_score(read_result(path), metric).value
    except Unreadable as error:
        raise Failure("bad-metric", f"the gate needs {metric} of {run_label(up)}, but {error}") from None


def decide(gate: Gate, files: RunFiles, fallen: Optional[Run]) -> Decision:
    """`fallen` is the run of `if_failed`, if that has failed."""
    value, threshold = None, float(gate.threshold)
    if fallen:
        passed, why = False, f"{run_label(fallen)} failed"
    else:
        up = next(run for run in files.upstream if run.job == gate.job)
        folder = files.layout.attempt(up, files.layout.attempts(up))
        value = gate_score(folder / "result.json", gate.metric, up)
        key, suffixes = split_metric(gate.metric)
        if is_rate(key) and "percent" not in suffixes and 0 < threshold < 1 < value:
            detail = f"{gate.metric} of {run_label(up)} is {value!r}, so give the gate's level in percent too"
            raise Failure("bad-metric", detail)
        passed = value >= threshold if gate.at_least else value <= threshold
        words = (("above", "at most"), ("below", "at least"))[gate.at_least][passed]
        why = f"{gate.metric} of {run_label(up)} is {value!r}, {words} {gate.threshold}"
        files.variables[SCORE_VARIABLE] = repr(value)
    branch = gate.then if passed else gate.otherwise or {}
    chosen = {name: files.expand(text) for name, text in branch.items()}
    files.variables.update({gate_variable(name): text for name, text in chosen.items()})
    return Decision(gate.job, gate.metric, value, threshold, passed, why, chosen)


"""What the job is given: its variables, its secrets, and the folders that its container must see."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Dict, Iterable, Iterator, List, Optional


# Mounting the host's copy of these would hide the image's own.
SYSTEM_TREES = ("usr", "etc", "bin", "sbin", "lib", "lib64", "dev", "proc", "sys")
SYSTEM_FOLDERS = ("/", "/opt", "/var", "/run", "/opt/conda")


def mounts(paths: Iterable[Path]) -> str:
    """The folders that hold these paths, as APPTAINER_MOUNT, which unlike --bind takes any name."""
    folders = set()
    for path in paths:
        for form in (os.path.abspath(path), os.path.realpath(path)):
            folder = form if os.path.isdir(form) else os.path.dirname(form)
            is_system = folder in SYSTEM_FOLDERS or folder.split("/")[1] in SYSTEM_TREES
            if os.path.isdir(folder) and not is_system:
                folders.add(Path(folder))
    outermost = sorted(str(folder) for folder in folders if folders.isdisjoint(folder.parents))
    return "\n".join('type=bind,"src={0}","dst={0}"'.format(f.replace('"', '""')) for f in outermost)


def container_paths() -> List[Path]:
    env = os.environ
    paths = [env.get("HPCJOBS_RENDER_LIBS", ""), *env.get("HPCJOBS_NATIVE_LIBS", "").split(":")]
    venv = Path(env.get("HPCJOBS_CONTAINER_PYTHON", "python")).parent.parent
    return [Path(path) for path in paths if path] + ([venv] if (venv / "pyvenv.cfg").exists() else [])


def job_secrets(files: RunFiles, policy: Policy) -> Dict[str, str]:
    file = files.layout.project / files.expand(policy.secrets_file) if policy.secrets_file else None
    return read_secrets(policy.secrets, file)


def values_to_mask(files: RunFiles, policy: Policy, env: Dict[str, str]) -> List[str]:
    return secret_values(env, declared_in(job_secrets(files, policy), policy.secrets))


def job_variables(
    files: RunFiles, policy: Policy, decision: Optional[Decision], attempt: Path, number: int
) -> Dict[str, str]:
    layout = files.layout
    env = dict(os.environ, **files.variables)
    env.update(
        HPCJOBS_CPUS=str(allotted_cpus(policy)),
        PROJECT_DIR=str(layout.project),
        HPCJOBS_ROOT=str(layout.root),
        HPCJOBS_RECORDS=str(layout.records),
        HPCJOBS_GROUP=files.run.group,
        HPCJOBS_CODE=str(layout.project),
        HPCJOBS_ATTEMPT=str(number),
        HPCJOBS_PROGRESS=str(attempt / "progress"),
        PYTHONUNBUFFERED="1",
        PYTHONFAULTHANDLER="1",
    )
    secrets = job_secrets(files, policy)
    env.update(secrets)
    if policy.container:
        env.update({"APPTAINERENV_" + name: value for name, value in secrets.items()})
        named = [layout.project / files.expand(text) for text in files.spec.paths + files.spec.inputs]
        named += [layout.project / text for text in (decision.chosen.values() if decision else ())]
        ours = [layout.project, layout.root, layout.records, *files.elsewhere().values()]
        env["HPCJOBS_SHARED_MOUNTS"] = mounts([*ours, *named, *container_paths()])
    return env


@contextlib.contextmanager
def on_this_node(env: Dict[str, str], policy: Policy) -> Iterator[None]:
    """Adds to `env` the folders that are this node's own, and removes them afterwards."""
    folders = [tempfile.mkdtemp(prefix="hpcjobs-", dir=os.environ.get("SLURM_TMPDIR") or None)]
    try:
        env["HPCJOBS_TMP"] = folders[0]
        if policy.launcher == "ray":
            # Ray's sockets go in here, and a socket's path may have 107 bytes. All nodes use one name.
            folders.append(env.setdefault("HPCJOBS_RAY_TMP", "/tmp/ray-" + os.urandom(6).hex()))
            os.makedirs(folders[1], 0o700, exist_ok=True)
        if policy.container:
            own = mounts(Path(folder) for folder in folders)
            env["HPCJOBS_MOUNTS"] = "\n".join(filter(None, [env["HPCJOBS_SHARED_MOUNTS"], own]))
        yield
    finally:
        for folder in folders:
            remove_tree(folder)


def remove_tree(folder: str) -> None:
    """An image that Apptainer unpacked holds read-only folders."""
    for parent, subfolders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in subfolders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


"""Run the job's command: pass on Slurm's signals, notice a hang, and leave no process behind."""

import contextlib
import os
import resource
import select
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional


STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
SECONDS_TO_SAVE = 20


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # A full disk must not stop the records from being tried.
        os.write(2, os.fsencode(f"[hpcjobs {time.strftime('%Y-%m-%d %H:%M:%S')}] {message}\n"))


def log_sizes() -> Dict[str, int]:
    """Standard output and error, where they are files."""
    sizes = {}
    for descriptor, variable in ((1, "HPCJOBS_STDOUT"), (2, "HPCJOBS_STDERR")):
        with contextlib.suppress(OSError):
            info = os.fstat(descriptor)
            if stat.S_ISREG(info.st_mode):
                sizes[os.environ.get(variable) or os.readlink(f"/proc/self/fd/{descriptor}")] = info.st_size
    return sizes


class Signals:
    """Notes when each signal came, and wakes `pause`."""

    def __init__(self) -> None:
        self.seen: Dict[int, float] = {}
        self.wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGCONT, signal.SIGCHLD):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self.note)

    def note(self, number: int, _frame: Any) -> None:
        self.seen[number] = time.monotonic()

    def since(self, number: int) -> float:
        return time.monotonic() - self.seen[number] if number in self.seen else float("inf")

    def stopped(self) -> bool:
        return any(number in self.seen for number in STOP_SIGNALS)

    def pause(self, seconds: float) -> None:
        if select.select([self.wakeups], [], [], seconds)[0]:
            os.read(self.wakeups, 4096)

    def await_stop(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.stopped() and time.monotonic() < deadline:
            self.pause(0.1)


class Exit(NamedTuple):
    """`why` is `exited`, `stopped` (by a signal to us), `time-limit`, `memory`, `hang`, or a company's."""

    why: str
    status: int
    peak_mb: int


class Limits(NamedTuple):
    watchdog: Optional[int]
    grace: int
    memory: Optional[int]
    warns: bool


class Company:
    """Something that goes on beside the command, and may end it."""

    def start(self) -> List[int]:
        """Returns its processes, which are no part of the command."""
        return []

    def look(self, watch: "Watch") -> Optional[str]:
        """Why the command should end now, if it should."""
        return None

    def is_at_work(self, watch: "Watch") -> bool:
        """Whether the job goes on though the command has exited 0."""
        return False

    def warn(self) -> None:
        """The command has been told that the time limit is near."""

    def conclude(self, watch: "Watch", why: str) -> str:
        """The command has ended, or is about to be. Returns why, which the company may know better."""
        return why


class Watch:
    def __init__(
        self, signals: Signals, attempt: Path, out: Path, limits: Limits, companies: List[Company]
    ) -> None:
        self.companies = companies
        self.others: Dict[int, Optional[int]] = {}
        self.signals = signals
        self.attempt = attempt
        self.out = out
        self.watchdog, self.grace, self.most_memory, self.warns = limits
        self.status: Optional[int] = None
        self.failed_status = 0  # Of a company's process, where that decides the outcome.
        self.warned = False
        self.peak = 0
        self.began = self.last_life = time.monotonic()
        self.next_look = self.began + 0.2
        self.signs: List[Any] = []

    def run(self, command: List[str], env: Dict[str, str]) -> Exit:
        self.others = {pid: None for company in self.companies for pid in company.start()}
        # In a session of its own, so that Ctrl-C reaches the supervisor alone.
        self.child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
        why = self.wait()
        for company in self.companies:
            why = company.conclude(self, why)
        self.wind_up(why)
        if self.others and not wait_for_none(descendants, SECONDS_TO_SAVE + 5):
            end_all(descendants, 2)
        self.reap()
        return Exit(why, self.failed_status or (137 if self.status is None else self.status), self.peak >> 20)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            for pid, status, usage in iter(lambda: os.wait4(-1, os.WNOHANG), None):
                if not pid:
                    return
                self.peak = max(self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
                code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                if pid == self.child.pid:
                    self.status = self.child.returncode = code
                elif pid in self.others:
                    self.others[pid] = code

    def tree(self) -> List[Process]:
        return descendants(self.others)

    def wait(self) -> str:
        while True:
            self.reap()
            if self.status is not None and (self.status == 143 or self.signals.since(signal.SIGCONT) < 2):
                # Slurm sends CONT, then TERM to one process after another. Ours may be on its way.
                self.signals.await_stop(2)
            if self.signals.stopped():
                return "stopped"
            near_limit = signal.SIGUSR1 in self.signals.seen
            goes_on = self.status == 0 and any(company.is_at_work(self) for company in self.companies)
            if self.status is not None and not goes_on:
                # A program that saves when warned may well exit 0 with its work half done.
                return "time-limit" if self.warned else "exited"
            if near_limit and self.signals.since(signal.SIGUSR1) > self.grace * 0.75:
                return "time-limit"
            if near_limit and self.warns and not self.warned:
                self.warn()
            for why in filter(None, (company.look(self) for company in self.companies)):
                return why
            if time.monotonic() >= self.next_look and self.is_hung():
                return "hang"
            pause = self.memory_pause()
            if pause is None:
                return "memory"
            self.signals.pause(pause)

    def sample_memory(self) -> int:
        used = sum(entry.memory for entry in descendants())
        self.peak = max(self.peak, used)
        return used

    def memory_pause(self) -> Optional[float]:
        """How long until the next look: less as the limit nears, and None once it is reached."""
        if not self.most_memory:
            return 0.5
        if time.monotonic() < self.began + 0.02:  # The script has not even reached the command.
            return 0.02
        began, myself = time.monotonic(), process(os.getpid())
        room = self.most_memory - self.sample_memory() - (myself.memory if myself else 0)
        return max(min(0.5, room / 4e9), 10 * (time.monotonic() - began)) if room > 0 else None

    def warn(self) -> None:
        found = listeners(self.tree(), signal.SIGUSR1)
        if found:
            say("the time limit is near: sending SIGUSR1")
            send(found, signal.SIGUSR1)
            self.warned = True
            for company in self.companies:
                company.warn()

    def is_hung(self) -> bool:
        """Also samples the memory in use: often at first, then seldom."""
        now = time.monotonic()
        self.next_look = now + min(0.4 + (now - self.began) / 20, 10, (self.watchdog or 40) / 4)
        self.sample_memory()
        logs = log_sizes()
        if not self.watchdog or not logs:  # On a terminal or a pipe, output cannot be seen from here.
            return False
        signs = [logs, stamp(self.attempt / "progress"), self.signals.seen.get(signal.SIGCONT)]
        if signs != self.signs:
            self.signs, self.last_life = signs, now
        return now - self.last_life > self.watchdog and not self.wrote_lately(self.watchdog)

    def wrote_lately(self, seconds: int) -> bool:
        for folder, _, files in os.walk(self.out):
            for name in files:
                with contextlib.suppress(OSError):
                    if abs(time.time() - os.stat(os.path.join(folder, name)).st_mtime) < seconds:
                        return True
        return False

    def dump_stacks(self) -> None:
        say(f"no output and no heartbeat for {self.watchdog} s: ending the command")
        tree, lines = self.tree(), []
        pythons = [entry for entry in tree if "python" in proc_file(entry.pid, "maps")[:1000] + entry.name]
        for entry in tree:
            lines.append(
                f"{entry.pid} {entry.name} (parent {entry.parent}) in {proc_file(entry.pid, 'wchan')}"
            )
        for entry in pythons[:4]:
            lines.append(output_of(["py-spy", "dump", "--native", "--pid", str(entry.pid)]) or "")
        with contextlib.suppress(OSError):
            (self.attempt / "stacks.txt").write_bytes(os.fsencode("\n".join(lines) + "\n"))
        # With PYTHONFAULTHANDLER set, Python writes every thread's stack to the log as it aborts.
        for entry in pythons[:8]:
            with contextlib.suppress(OSError):
                resource.prlimit(entry.pid, resource.RLIMIT_CORE, (0, 0))
            send([entry], signal.SIGABRT)
            time.sleep(0.2)

    def wind_up(self, why: str) -> None:
        if why == "hang":
            self.dump_stacks()
        elif why == "memory":
            kill_all(self.tree)
        elif why == "stopped" and "SLURM_ARRAY_JOB_ID" in os.environ:
            time.sleep(0.2)
            self.reap()
        elif self.status is not None:
            wait_for_none(self.tree, 1)
        if why == "stopped" and self.status is not None:
            # Slurm has signalled every process, and a second TERM could cut a checkpoint short.
            wait_for_none(self.tree, SECONDS_TO_SAVE)
            kill_all(self.tree)
        else:
            end_all(
                self.tree, SECONDS_TO_SAVE if why in ("stopped", "dismissed") else min(5, self.grace * 0.15)
            )


"""Ready a run's folder and outputs for an attempt, so that it resumes from its own work and no other's."""

import math
import re
import shutil
import time
from pathlib import Path
from typing import Dict, Optional


ELSEWHERE = "elsewhere"  # In an archive, the folder of what lay outside the run's own.
# After these the program itself had gone wrong. After any other, it was only stopped.
FAULTS = ("error", "killed", "hang", "out-of-memory", "missing-output", "bad-result", "shared-checkpoint")


def begin(
    files: RunFiles, attempt: int, start: Start, upstream: Dict[str, int], forced_after: int, may_resume: bool
) -> bool:
    """Returns whether the attempt goes on from what earlier ones left."""
    basis, elsewhere, writer = files.basis(), files.elsewhere(), Writer(*files.run, attempt)
    writers = {path: claim_path(files.layout, path, writer, start) for path in elsewhere.values()}
    is_own = all(run in (None, files.run) for run in writers.values())
    resumes = False
    if basis and basis.first > forced_after and may_resume and is_own:
        ends = filter(None, map(files.end, range(basis.first, attempt)))
        is_spent = any(end.state == "done" or end.cause == "shared-checkpoint" for end in ends)
        resumes = not (is_spent or files.is_cleaned() or files.outdated(upstream))
    if not resumes:
        start_afresh(files, attempt, upstream, written_since(files, writers, forced_after >= 0))
    for folder in [files.out] + [path.parent for path in elsewhere.values()]:
        folder.mkdir(parents=True, exist_ok=True)
    return resumes


def written_since(files: RunFiles, writers: Dict[Path, Optional[Run]], is_forced: bool) -> Dict[Path, float]:
    """For each output outside, from when on the files in it are some run's. Older ones are the user's."""
    basis, found = files.basis(), {}
    for name, path in files.elsewhere().items():
        runs = [run for run in [writers[path]] if run and run != files.run]
        runs += [files.run] if basis and stamp(path) != basis.before.get(name) else []
        starts = (load(Start, files.layout.attempt(run, 1) / "start.json") for run in runs)
        found[path] = min(
            (start.time if start else 0 for start in starts), default=0 if is_forced else math.inf
        )
    return found


def start_afresh(files: RunFiles, attempt: int, upstream: Dict[str, int], since: Dict[Path, float]) -> None:
    archive = files.layout.archive(files.run) / f"before_attempt_{attempt}"
    if names_in(files.out):
        archive.parent.mkdir(parents=True, exist_ok=True)
        files.out.rename(archive)
    for name, path in files.elsewhere().items():
        set_aside(files, path, archive / ELSEWHERE / digest(name)[:6] / path.name, since[path])
    ignore = files.not_inputs()
    inputs = {name: (stamp(path, ignore), content(path, ignore)) for name, path in files.inputs().items()}
    before = {name: stamp(path) for name, path in files.elsewhere().items()}
    began = files.upstream_began(upstream)
    basis = Basis(attempt, time.time(), files.spec.result, upstream, began, inputs, before)
    save(files.layout.record(files.run) / "basis.json", basis)


def set_aside(files: RunFiles, path: Path, place: Path, since: float) -> None:
    """Move an output that is already there or, of a folder, the newer files. An input is copied."""
    layout = files.layout
    if any(
        path.resolve() in (ours, *ours.parents) for ours in (layout.project.resolve(), layout.root.resolve())
    ):
        return
    found = [path] if path.is_file() else []
    if since < math.inf:
        found += [entry for entry in files_and_links(path) if entry.lstat().st_mtime >= since]
    inputs = set(files.inputs().values())
    for file in found:
        target = place / file.relative_to(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if any(own in inputs for own in (file, *file.parents) if path in (own, *own.parents)):
            shutil.copy2(file, target, follow_symlinks=False)
        else:
            shutil.move(str(file), str(target))
            remove_emptied(file.parent, path)
    if found:
        say(f"what was at {path} is kept in {place}")


def remove_emptied(folder: Path, top: Path) -> None:
    """A trainer may take an empty checkpoint-500 for a checkpoint."""
    while top in folder.parents and not names_in(folder):
        folder.rmdir()
        folder = folder.parent


def leftover_result(files: RunFiles, attempt: int) -> str:
    """The stamp of the result that is there, if the attempt that wrote it then failed."""
    path = files.place(files.spec.result) if files.spec.result else None
    if not path or not path.is_file():
        return ""
    for number in range(attempt - 1, 0, -1):
        start = files.layout.attempt(files.run, number) / "start.json"
        if start.exists() and start.stat().st_mtime <= path.stat().st_mtime:
            end = files.end(number)
            return stamp(path) if end and end.cause in FAULTS else ""
    return stamp(path)


def is_own_checkpoint(files: RunFiles, name: str, resumes: bool) -> bool:
    """In the run's folder or, on resuming, in one that the run may have to itself."""
    project, path = files.layout.project.resolve(), (files.layout.project / name).resolve()
    if files.out.resolve() in path.parents:
        return True
    if not resumes or files.layout.snapshots.resolve() in path.parents:
        return False
    inside = path.parent.relative_to(project) if project in path.parents else path.parent
    is_declared = any(own.resolve() in path.parents for own in files.elsewhere().values())
    return is_declared or files.run.seed is None or str(files.run.seed) in re.findall(r"\d+", str(inside))


"""Read what the command logs, as it runs: mask secrets there, and notice another run's checkpoint."""

import contextlib
import os
import re
from typing import Callable, List, Optional


PIECE_BYTES = 1 << 20
OVERLAP_BYTES = 8192  # A secret or a line may lie across two pieces.
# On Slurm, Lightning saves this file in default_root_dir when warned, and loads any that it finds there.
RESTORED = re.compile(rb"Restoring states from the checkpoint path at (.*hpc_ckpt_\d+\.ckpt)")


class LogScan(Company):
    """The login node may not know a secret's value, so it is overwritten in the log itself."""

    def __init__(self, secrets: List[str], may_load: Callable[[str], bool] = lambda _: True) -> None:
        self.secrets = [os.fsencode(value) for value in secrets]
        self.may_load = may_load
        self.places = log_sizes()
        self.starts = dict(self.places)
        self.foreign_checkpoint = ""

    def look(self, watch: Watch) -> Optional[str]:
        self.scan(most_bytes=64 * PIECE_BYTES)
        return "shared-checkpoint" if self.foreign_checkpoint else None

    def scan(self, most_bytes: int = 1 << 62) -> None:
        for path, size in log_sizes().items():
            if size > self.places.get(path, size):
                with contextlib.suppress(OSError):
                    self.scan_file(path, min(size, self.places[path] + most_bytes))

    def scan_whole(self, path: str) -> None:
        self.starts[path] = self.places[path] = 0
        with contextlib.suppress(OSError):
            self.scan_file(path, os.path.getsize(path))

    def scan_file(self, path: str, end: int) -> None:
        with open(path, "r+b", buffering=0) as stream:
            for place in range(self.places[path], end, PIECE_BYTES):
                start = max(self.starts[path], place - OVERLAP_BYTES)
                data = os.pread(stream.fileno(), min(end, place + PIECE_BYTES) - start, start)
                for secret in self.secrets:
                    for match in re.finditer(re.escape(secret), data):
                        os.pwrite(stream.fileno(), b"*" * len(secret), start + match.start())
                for name in map(os.fsdecode, RESTORED.findall(data)):
                    if not self.may_load(name):
                        self.foreign_checkpoint = name
        self.places[path] = end


"""A job on several nodes. The first one's supervisor starts a member on each of the others."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Dict, List, Optional


# The script keeps its standard input here, because the supervisor's own is its source.
INPUT_DESCRIPTOR = 4
LOOPBACK = "127.0.0.1"
SECONDS_TO_HEAR_OF_A_LOSS = 3
# How torchrun reports that its first worker to fail was killed, as opposed to one that raised an error.
KILLED_WORKER = rb"failed \(exitcode: (-9|-15|75)\) local_rank"


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])


class Crew(Company):
    """A member's standard input is its lifeline: when that closes, for whatever reason, it winds up."""

    def __init__(self, script: Path, policy: Policy, env: Dict[str, str], signals: Signals) -> None:
        self.script = script
        self.policy = policy
        self.env = env
        self.signals = signals
        self.members: List["subprocess.Popen[bytes]"] = []
        self.logs = log_sizes()
        nodes = allocated_nodes()
        self.hosts = nodes[1 : policy.nodes] if len(nodes) >= policy.nodes else []
        address, port = address_seen_by(self.hosts[0]) if self.hosts else LOOPBACK, str(free_port())
        env.update(HPCJOBS_NODES=str(policy.nodes), HPCJOBS_NODE_RANK="0", HPCJOBS_GPUS=str(policy.gpus))
        if policy.launcher == "ray":
            env.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex())
            env.update(RAY_ADDRESS=f"{address}:{port}", RAY_USAGE_STATS_ENABLED="0")
            if address == LOOPBACK:  # Whatever its name says, this keeps Ray off the network on Linux too.
                env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        else:
            env.update(PET_NNODES=str(policy.nodes), PET_NODE_RANK="0")
            env.update(PET_MASTER_ADDR=address, PET_MASTER_PORT=port, MASTER_ADDR=address, MASTER_PORT=port)
            env.setdefault("PET_NPROC_PER_NODE", str(policy.gpus or 1))
            if address == LOOPBACK:  # The script's hook does the same for the rendezvous itself.
                env["PET_LOCAL_ADDR"] = LOOPBACK
                for library in ("GLOO", "NCCL") if sys.platform == "linux" else ():
                    env.setdefault(f"{library}_SOCKET_IFNAME", "lo")

    def start(self) -> List[int]:
        for rank in range(1, self.policy.nodes):
            command = ["bash", str(self.script), "--member", str(rank)]
            if self.hosts:
                # srun does not inherit --cpus-per-task in Slurm 22.05 and 23.02.
                place = [f"--nodelist={self.hosts[rank - 1]}", f"--cpus-per-task={self.env['HPCJOBS_CPUS']}"]
                command[:0] = ["srun", "--quiet", "--nodes=1", "--ntasks=1", "--export=ALL", *place]
            self.members.append(
                subprocess.Popen(
                    command, env=self.env, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
                )
            )
        return [member.pid for member in self.members]

    def warn(self) -> None:
        for member in self.members if self.policy.launcher == "torchrun" else ():
            with contextlib.suppress(OSError):
                if member.stdin:
                    member.stdin.write(b"warn\n")

    def is_at_work(self, watch: Watch) -> bool:
        return self.policy.launcher == "torchrun" and None in watch.others.values()

    def is_broken(self, watch: Watch) -> bool:
        """Ray's members run until they are dismissed. torchrun's finish with the job."""
        ended = [status for status in watch.others.values() if status is not None]
        if self.policy.launcher == "ray":
            return bool(ended) or Path(self.env["HPCJOBS_TMP"], "ray-lost").exists()
        return any(ended)

    def look(self, watch: Watch) -> Optional[str]:
        if watch.warned or not self.is_broken(watch):
            return None
        self.signals.await_stop(2)  # Slurm may be ending the whole job, one node after another.
        return "stopped" if self.signals.stopped() else "broken"

    def conclude(self, watch: Watch, why: str) -> str:
        is_ray = self.policy.launcher == "ray"
        if why == "exited" and watch.status:
            self.settle(watch, SECONDS_TO_HEAR_OF_A_LOSS, until_all_end=not is_ray)
        elif why == "exited" and not is_ray and self.is_broken(watch):
            why = "broken"
        elif why == "time-limit" and watch.status and not is_ray:  # The other ranks may still be saving.
            self.settle(watch, self.policy.grace // 5, until_all_end=True)
        if why == "broken" or (why == "exited" and watch.status):
            why = self.blame(watch)
        for member in self.members:
            member.returncode = 0  # The watch reaps it.
            if member.stdin:
                member.stdin.close()
        return why

    def settle(self, watch: Watch, seconds: int, until_all_end: bool) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.signals.stopped():
            watch.reap()
            if None not in watch.others.values() if until_all_end else self.is_broken(watch):
                return
            self.signals.pause(0.1)

    def blame(self, watch: Watch) -> str:
        """A member that was killed, or says that it lost something, is bad luck. Any other is an error."""
        statuses = [status for status in watch.others.values() if status]
        if self.policy.launcher == "ray":
            is_lost = self.is_broken(watch) and Path(self.env["HPCJOBS_TMP"], "ray-ready").exists()
        else:
            is_lost = any(status in (os.EX_TEMPFAIL, 137, 143) for status in statuses) or self.logged_a_kill()
        if is_lost:
            return "worker-lost"
        watch.failed_status = watch.status or next(iter(statuses), 1)
        return "exited"

    def logged_a_kill(self) -> bool:
        for path, size in log_sizes().items():
            with contextlib.suppress(OSError), open(path, "rb") as stream:
                stream.seek(max(self.logs.get(path, 0), size - (256 << 10)))
                if re.search(KILLED_WORKER, stream.read(256 << 10)):
                    return True
        return False


class Lifeline(Company):
    def look(self, watch: Watch) -> Optional[str]:
        if not select.select([INPUT_DESCRIPTOR], [], [], 0)[0]:
            return None
        if not os.read(INPUT_DESCRIPTOR, 4096):
            return "dismissed"
        watch.signals.note(signal.SIGUSR1, None)
        return None


def serve_as_member(script: Path, policy: Policy, rank: str) -> int:
    """Its variables are the first node's. It keeps no records, and its exit status is its report."""
    env, signals = dict(os.environ, HPCJOBS_NODE_RANK=rank), Signals()
    if policy.launcher == "torchrun":
        env["PET_NODE_RANK"] = rank
    with on_this_node(env, policy):
        folder = Path(env["HPCJOBS_TMP"])
        watch = Watch(signals, folder, folder, Limits(None, policy.grace, None, True), [Lifeline()])
        ended = watch.run(["bash", str(script), "--job"], env)
    if ended.why in ("dismissed", "time-limit"):
        return 0
    if ended.why == "exited" and ended.status:
        say(f"node {rank} ({socket.gethostname()}): exit status {ended.status}")
    return ended.status if ended.why == "exited" else os.EX_TEMPFAIL


"""One attempt at a run: record where it comes from, run the job, and say how it ended."""

import contextlib
import errno
import os
import signal
import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple



def storage_failure(error: OSError) -> Failure:
    return Failure("disk-full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "error", str(error))


def more_memory(policy: Policy, now: Optional[int]) -> Optional[int]:
    """Twice as much, as far as the job's ceiling and the node allow."""
    if not now or not policy.max_mem_mb:
        return None
    more = min(2 * now, policy.max_mem_mb, (node_memory_mb() or 1 << 40) // policy.at_once)
    return more if more > now else None


class Attempt:
    def __init__(
        self, script: Path, policy: Policy, submission: Submission, files: RunFiles, number: int
    ) -> None:
        self.script = script
        self.policy = policy
        self.submission = submission
        self.files = files
        self.layout = files.layout
        self.number = number
        self.folder = self.layout.attempt(files.run, number)
        self.decision: Optional[Decision] = None
        self.secrets: List[str] = []
        self.has_hidden_failure = False  # Of a program in an imported script that then went on.

    def run(
        self,
        start: Start,
        upstream: Dict[str, int],
        fallen: Optional[Run],
        forced_after: int,
        signals: Signals,
    ) -> End:
        marker = self.layout.marker(self.files.run, self.number, "running")
        seal, note, peak = "", "@", 0
        try:
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            if self.number > 1:  # A supervisor that was killed outright leaves its command running.
                earlier = self.layout.attempt(self.files.run, self.number - 1) / "progress"
                end_all(lambda: carrying(f"HPCJOBS_PROGRESS={earlier}"), 2)
            resumes = begin(self.files, self.number, start, upstream, forced_after, self.policy.resumes)
            leftover = leftover_result(self.files, self.number) if resumes else ""
            gate = Gate(**self.files.spec.gate) if self.files.spec.gate else None
            self.decision = decide(gate, self.files, fallen) if gate else None
            provenance = self.provenance(upstream)
            save(self.folder / "provenance.json", provenance)
            say(f"attempt {self.number} on {start.host}" + (", resuming" if resumes else ""))
            if gate and self.decision:
                self.obey(gate, self.decision)
            kills = oom_kills()
            ended = self.execute(signals, start, resumes)
            peak = ended.peak_mb
            self.judge(ended, start, oom_kills() > kills)
            outputs, file_time = self.files.finish(self.number, leftover, self.secrets)
            end = End("done", None, "", time.time(), peak, outputs, file_time)
            seal = "" if self.files.outdated(upstream) else self.files.seal(upstream)
            note = marker_note(end.time - start.time, provenance)
        except (Failure, OSError) as error:
            failure = error if isinstance(error, Failure) else storage_failure(error)
            end = End(failure.state, failure.cause, failure.detail, time.time(), peak)
        self.marker, self.marks = marker, (seal, note)
        return end

    def obey(self, gate: Gate, decision: Decision) -> None:
        save(self.files.out / "gate.json", decision)
        if not decision.passed and gate.otherwise is None:
            raise Failure("gate-closed", decision.why, "skipped")
        say(f"the gate {'passes' if decision.passed else 'falls back'}: {decision.why}")

    def publish(self, end: End) -> None:
        save(self.folder / "end.json", end)
        with contextlib.suppress(OSError):  # The index only saves reading the record above.
            self.marker.rename(self.layout.marker(self.files.run, self.number, end.state, *self.marks))

    def provenance(self, upstream: Dict[str, int]) -> Dict[str, Any]:
        layout, snapshot, text = self.layout, self.submission.snapshot, self.script.read_bytes()
        if not layout.script(self.files.run.job, digest(text)).exists():
            publish(layout.script(self.files.run.job, digest(text)), text)
        if snapshot:
            version = load_fields(layout.snapshots / snapshot / VERSION_FILE)
        else:
            version = code_version(layout.project, code_files(layout.project, [layout.root, layout.records]))
        image = os.environ.get("HPCJOBS_IMAGE") if self.policy.container else None
        gpus = output_of(["nvidia-smi", "-L"]) if self.policy.gpus else None
        return dict(
            version,
            setting=self.policy.setting,
            snapshot=snapshot,
            gate=self.decision._asdict() if self.decision else None,
            script=digest(text),
            params=self.files.spec.values,
            upstream=upstream,
            image=image,
            image_stamp=stamp(layout.project / image) if image else None,
            node=os.environ.get("SLURMD_NODENAME") or os.uname().nodename,
            gpu=gpus.strip() if gpus else None,
            gpu_ids=os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("SLURM_JOB_GPUS"),
        )

    def execute(self, signals: Signals, start: Start, resumes: bool) -> Exit:
        layout, policy, snapshot = self.layout, self.policy, self.submission.snapshot
        env = job_variables(self.files, policy, self.decision, self.folder, self.number)
        env["HPCJOBS_CODE"] = str(layout.snapshots / snapshot if snapshot else layout.project)
        limits = Limits(policy.watchdog, policy.grace, self.memory_guard(start), policy.restarts > 0)
        shared_copy = layout.script(self.files.run.job, digest(self.script.read_bytes()))
        with on_this_node(env, policy):
            crew = Crew(shared_copy, policy, env, signals) if policy.launcher else Company()
            may_share = self.submission.pack > 1 or not self.submission.on_slurm
            self.secrets = values_to_mask(self.files, policy, env)
            logs = LogScan(self.secrets, lambda name: is_own_checkpoint(self.files, name, resumes))
            companies = [crew, logs, Recall(self)] if may_share else [crew, logs]
            watch = Watch(signals, self.folder, self.files.out, limits, companies)
            ended = watch.run(["bash", str(self.script), "--job"], env)
            self.has_hidden_failure = Path(env["HPCJOBS_TMP"], "failed").exists()
        logs.scan()
        logs.scan_whole(str(self.folder / "progress"))
        if logs.foreign_checkpoint:
            detail = f"Lightning loaded {logs.foreign_checkpoint}, which may be another run's"
            raise Failure("shared-checkpoint", detail)
        return ended

    def memory_guard(self, start: Start) -> Optional[int]:
        """Where Slurm would leave us no chance to ask for more, end the command just before it does."""
        memory = start.asked["mem_mb"]
        may_restart = start.restarts.get("out-of-memory", 0) < self.policy.restarts
        if not (memory and may_restart and kills_whole_job_for_memory()):
            return None
        # Only a request that is near the machine's size is worth a question to the controller.
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        is_small = 4 * memory * self.policy.at_once < machine
        if memory < (self.policy.max_mem_mb or 0) and (is_small or more_memory(self.policy, memory)):
            leader = process(os.getppid()) if self.submission.pack > 1 else None
            return (int(memory * 0.92) << 20) - (leader.memory // self.policy.at_once if leader else 0)
        return None

    def judge(self, ended: Exit, start: Start, oom_killed: bool) -> None:
        """Raises the failure, unless the command ran to its end and exited 0."""
        if ended.why == "exited" and ended.status == 0:
            return
        # Without Slurm, or in a pack, the cgroup is shared with other work.
        is_alone = start.slurm_id and self.policy.at_once == 1
        was_killed = oom_killed and ended.why == "exited" and (is_alone or ended.status == 137)
        if was_killed or ended.why == "memory":
            raise Failure("out-of-memory", "the command ran out of memory")
        cause, detail, state = reason_for(ended, self.policy, bool(start.slurm_id))
        if cause == "error" and self.has_hidden_failure:
            detail = "a program in the script failed. If that is harmless, write `|| true` after it"
        raise Failure(cause, detail, state)


class Recall(Company):
    """`cancel` cannot signal one run of a pack, or of a script under bash, so this looks for its verdict."""

    def __init__(self, attempt: Attempt) -> None:
        run, token = attempt.files.run, attempt.submission.token
        self.paths = [
            attempt.layout.verdict(run, number, token) for number in (attempt.number - 1, attempt.number)
        ]
        self.next_look = time.monotonic() + 2

    def look(self, watch: Watch) -> Optional[str]:
        if time.monotonic() < self.next_look:
            return None
        self.next_look = time.monotonic() + 2
        verdicts = (load(Verdict, path) for path in self.paths)
        return "dismissed" if any(verdict and verdict.state == "cancelled" for verdict in verdicts) else None


def reason_for(ended: Exit, policy: Policy, on_slurm: bool) -> Tuple[str, str, str]:
    if ended.why == "stopped":
        # TERM alone does not tell a cancellation from a preemption. Slurm knows, and `status` asks.
        return "cancelled", "stopped by a signal", "interrupted" if on_slurm else "cancelled"
    if ended.why == "dismissed":
        return "cancelled", "cancelled with hpcjobs cancel", "cancelled"
    if ended.why == "time-limit":
        return "time-limit", "the time limit came before the command finished", "failed"
    if ended.why == "hang":
        return "hang", f"no output and no heartbeat for {policy.watchdog} s", "failed"
    if ended.why == "enough":
        return "hang", "it did not end in time", "failed"
    if ended.why == "worker-lost":
        return "worker-lost", "a worker or its node was lost", "failed"
    if ended.status == os.EX_TEMPFAIL:
        return "unfinished", "the command exited with status 75, to be started again", "failed"
    names = {128 + number: number.name for number in signal.Signals}
    if ended.status in names:
        return "killed", f"the command was killed by {names[ended.status]}", "failed"
    return "error", f"the command exited with status {ended.status}", "failed"


"""Enter a run's environment and leave no record: a shell, or a short trial of the real command."""

import contextlib
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Dict, List, Optional


# Shorter than this, a measured step time says more about warming up than about the job.
SECONDS_TO_MEASURE = 10


class Trial(Company):
    """Ends a program that does not end by itself, and times it by the N/TOTAL in its progress file."""

    def __init__(self, folder: Path, steps: int, seconds: int) -> None:
        self.folder = folder
        self.steps = steps
        self.deadline = time.monotonic() + seconds
        self.samples: List[Dict[str, Any]] = []

    def look(self, watch: Watch) -> Optional[str]:
        path = self.folder / "progress"
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            match = re.search(rb"(\d{1,15}) ?/ ?(\d{1,15})", stream.readline(200))
            if match and int(match.group(1)) > (self.samples[-1]["step"] if self.samples else 0):
                step, steps = map(int, match.groups())
                self.samples.append({"step": step, "steps": steps, "time": path.stat().st_mtime})
        first, last = (self.samples[0], self.samples[-1]) if self.samples else ({"step": 0, "time": 0},) * 2
        is_timed = (
            last["step"] - first["step"] >= self.steps and last["time"] - first["time"] >= SECONDS_TO_MEASURE
        )
        cooperates = (self.folder / "checks.jsonl").exists()
        return "enough" if time.monotonic() > self.deadline or (is_timed and not cooperates) else None


class Visit:
    """`folder` holds visit.json, and takes the place of the run's folders."""

    def __init__(self, script: Path, policy: Policy, files: RunFiles, folder: Path) -> None:
        self.script = script
        self.policy = policy
        self.files = files
        self.folder = folder
        self.request = load_fields(folder / "visit.json")
        vars(files)["out"] = folder / run_name(files.run.seed)
        files.variables["HPCJOBS_OUT"] = str(files.out)

    def run(self) -> int:
        self.files.out.mkdir(exist_ok=True)
        try:
            env = job_variables(self.files, self.policy, self.decision(), self.folder, 1)
            return self.shell(env) if self.request["kind"] == "shell" else self.trial(env)
        except Failure as failure:
            say(failure.detail)
            save(self.folder / "end.json", {"passed": False, "detail": failure.detail})
            return 1

    def decision(self) -> Optional[Decision]:
        if not self.files.spec.gate:
            return None
        nobody = Start("", 0, "", "", 0, "", None, "", {}, {}, {})
        try:
            fallen = check_upstream(self.files, upstream_attempts(self.files), nobody)
        except NotYet as reason:
            raise Failure("upstream-missing", f"the gate cannot decide: it is {reason.detail}") from None
        gate = Gate(**self.files.spec.gate)
        decision = decide(gate, self.files, fallen)
        if not decision.passed and gate.otherwise is None:
            raise Failure("gate-closed", f"the gate is closed: {decision.why}")
        save(self.files.out / "gate.json", decision)
        return decision

    def shell(self, env: Dict[str, str]) -> int:
        with on_this_node(env, self.policy):
            child = subprocess.Popen(["bash", str(self.script), "--job"], env=env, stdin=INPUT_DESCRIPTOR)
            for number in (*STOP_SIGNALS, signal.SIGQUIT):  # The terminal's keys are for the program.
                is_key = number in (signal.SIGINT, signal.SIGQUIT)
                signal.signal(number, signal.SIG_IGN if is_key else lambda *_: child.kill())
            status = child.wait()
            end_all(descendants, 2)
        return status if status >= 0 else 128 - status

    def trial(self, env: Dict[str, str]) -> int:
        """First the probe, which is the same script with another command."""
        signals, limits = Signals(), Limits(None, self.policy.grace, None, False)
        ended: Dict[str, Any] = {"passed": True, "detail": ""}
        for name in self.request["scripts"]:
            own, script = dict(env), self.folder / name
            is_real = name == "job.sbatch"
            if is_real:
                own.update(HPCJOBS_PREFLIGHT=str(self.folder / "checks.jsonl"))
                own.update(HPCJOBS_PREFLIGHT_STEPS=str(self.request["steps"]))
            policy = self.policy if is_real else self.policy._replace(launcher=None)
            trial, began = Trial(self.folder, self.request["steps"], self.request["seconds"]), time.time()
            with on_this_node(own, policy):
                crew = Crew(script, policy, own, signals) if policy.launcher else Company()
                logs = LogScan(values_to_mask(self.files, policy, own))
                watch = Watch(signals, self.folder, self.files.out, limits, [crew, trial, logs])
                outcome = watch.run(["bash", str(script), "--job"], own)
                logs.scan()
            passed = (outcome.why, outcome.status) == ("exited", 0) or (outcome.why == "enough" and is_real)
            ended = {
                "script": name,
                "passed": passed,
                "finished": outcome.why == "exited",
                "detail": "" if passed else reason_for(outcome, policy, False)[1],
                "began": began,
                "seconds": time.time() - began,
                "peak_mb": outcome.peak_mb,
                "samples": trial.samples,
                "unwritten": [path.name for path in self.files.outputs().values() if not is_there(path)],
            }
            if not passed:
                break
        save(self.folder / "end.json", ended)
        return 0 if ended["passed"] else 1


"""One row of a submission: claim its run, attempt it, and decide whether to try again."""

import signal
import time
from pathlib import Path
from typing import Dict, Optional, Tuple


SECONDS_FOR_A_HOLDER_TO_END = 300
SECONDS_TO_WAIT_ON_A_NODE = 15
RESTARTED = ("time-limit", "hang", "out-of-memory", "worker-lost", "unfinished")
# How a run in a pack, which must not requeue its neighbours, says that it wants another allocation.
NEEDS_TIME = 75
NEEDS_MEMORY = 76
# The attempt's number, its record, the upstream attempts, and the upstream run whose failure is excused.
Claim = Tuple[int, Start, Dict[str, int], Optional[Run]]


class Task:
    def __init__(self, script: Path, policy: Policy, submission: Submission, files: RunFiles) -> None:
        self.script = script
        self.policy = policy
        self.submission = submission
        self.files = files
        self.layout = files.layout
        self.run = files.run
        self.slurm_id = array_task() if submission.on_slurm else None
        self.is_packed = bool(self.slurm_id and submission.pack > 1)
        before = [row[3] for row in submission.rows if (row[1], row[2]) == self.run[1:]]
        self.forced_after = before[0] if before and submission.force else -1

    def supervise(self, signals: Signals) -> int:
        while True:
            try:
                number, start, upstream, fallen = self.claim_when_ready(signals)
            except Failure as failure:
                return self.stand_down(failure)
            attempt = Attempt(self.script, self.policy, self.submission, self.files, number)
            end = attempt.run(start, upstream, fallen, self.forced_after, signals)
            again, memory = self.may_restart(end, start, signals)
            attempt.publish(end._replace(state="interrupted") if again else end)
            say(f"{run_label(self.run)}: " + (end.detail or "done") + (". Trying again" if again else ""))
            if not again:
                return 0 if end.state == "done" else 1
            if self.is_packed and (memory or signal.SIGUSR1 in signals.seen):
                return NEEDS_MEMORY if memory else NEEDS_TIME
            if self.slurm_id and not self.is_packed:
                refusal = requeue(self.slurm_id, memory)
                if refusal:
                    detail = f"{end.detail}, and Slurm would not requeue it: {refusal}"
                    self.stand_down(Failure(end.cause or "error", detail))
                return 1
            signals.seen.pop(signal.SIGUSR1, None)

    def stand_down(self, failure: Failure) -> int:
        say(f"{run_label(self.run)}: {failure.detail}")
        path = self.layout.verdict(self.run, self.layout.attempts(self.run), self.submission.token)
        save(
            path, Verdict(failure.state, failure.cause, failure.detail, dict.fromkeys(log_sizes(), 0)), False
        )
        return 0 if failure.state == "passed" else 1

    def claim_when_ready(self, signals: Signals) -> Claim:
        may_leave = self.slurm_id and not self.is_packed
        leave_at = time.monotonic() + SECONDS_TO_WAIT_ON_A_NODE if may_leave else None
        while True:
            try:
                return self.claim(signals)
            except NotYet as reason:
                waited, limit = self.note_waiting(reason), self.policy.wait_seconds
                if reason.is_timed and waited >= limit:
                    raise Failure("wait-timeout", f"gave up {reason.detail} after {limit} s") from None
                is_leaving = leave_at and time.monotonic() > leave_at and not signals.stopped()
                if is_leaving and self.slurm_id and self.may_requeue():
                    # The wait goes on in the queue, where it holds no GPU.
                    delay = min(900, 10 + waited / 2, limit - waited if reason.is_timed else 900)
                    if not requeue(self.slurm_id, None, int(delay)):
                        raise SystemExit(1) from None
                    leave_at = None
                signals.await_stop(1 if reason.is_timed else 5)

    def note_waiting(self, reason: NotYet) -> float:
        """Returns how long this submission has waited, over all its requeues."""
        path = self.layout.waiting(self.run, self.submission.token)
        earlier = load(Waiting, path)
        since = earlier.since if earlier and earlier.is_timed == reason.is_timed else time.time()
        if not earlier or earlier.detail != reason.detail:
            say(f"{run_label(self.run)}: {reason.detail}")
            save(path, Waiting(since, reason.detail, reason.is_timed))
        return time.time() - since

    def is_answered(self) -> bool:
        """Whether this submission has had its last word on the run, whatever others have done since.

        A pack lives on after one of its runs has failed or been cancelled.
        """
        layout, token = self.layout, self.submission.token
        if any(name.endswith(f"_{token}.json") for name in names_in(layout.record(self.run))):
            return True
        numbers = range(1, layout.attempts(self.run) + 1)
        attempts = (
            (load(Start, layout.attempt(self.run, n) / "start.json"), self.files.end(n)) for n in numbers
        )
        return any(s and s.token == token and end and end.state != "interrupted" for s, end in attempts)

    def may_requeue(self) -> bool:
        """A requeue would revive a job that was cancelled a moment ago."""
        return not self.slurm_id or task_state(self.slurm_id, self.submission.slurm_name) in ("RUNNING", None)

    def claim(self, signals: Signals) -> Claim:
        deadline = time.monotonic() + SECONDS_FOR_A_HOLDER_TO_END
        while True:
            last = self.layout.attempts(self.run)
            start = self.start_after(last)
            verdict = load(Verdict, self.layout.verdict(self.run, last, start.token))
            if signals.stopped() and self.slurm_id:
                raise SystemExit(1)  # Slurm may be requeueing the task, and knows which.
            is_called_off = verdict and verdict.state == "cancelled" and (self.is_packed or not self.slurm_id)
            if signals.stopped() or is_called_off:
                raise Failure("cancelled", "cancelled before it started", "cancelled")
            state = holder(self.layout, self.run, last, start)
            if state == "running":
                raise Failure("", "another task is running it, so there is nothing to do", "passed")
            if state == "over":
                upstream = upstream_attempts(self.files)
                self.check_undone(last, upstream)
                fallen = check_upstream(self.files, upstream, start)
                check_inputs(self.files)
                if take(self.layout.attempt(self.run, last + 1), "start.json", start):
                    return last + 1, start, upstream, fallen
            elif time.monotonic() > deadline:
                cancel = self.files.command("cancel")
                raise Failure("lost", f"attempt {last} may still be running. If not: {cancel} --force")
            else:
                signals.await_stop(3)

    def start_after(self, last: int) -> Start:
        earlier = load(Start, self.layout.attempt(self.run, last) / "start.json")
        restarts: Dict[str, int] = {}
        if earlier and earlier.token == self.submission.token:
            end, restarts = self.files.end(last), dict(earlier.restarts)
            kind = restart_kind(end.cause if end else None)
            restarts[kind] = restarts.get(kind, 0) + 1
        memory = memory_mb() if self.slurm_id else None
        asked = {
            "seconds": self.policy.seconds,
            "mem_mb": memory and memory // self.policy.at_once,
            "cpus": allotted_cpus(self.policy),
            "gpus": self.policy.gpus,
            "nodes": self.policy.nodes,
            "at_once": self.policy.at_once,
        }
        return Start(
            token=self.submission.token,
            slurm_id=self.slurm_id,
            slurm_name=self.submission.slurm_name,
            logs=log_sizes(),
            restarts=restarts,
            asked=asked,
            **this_process(),
        )

    def check_undone(self, last: int, upstream: Dict[str, int]) -> None:
        files, end = self.files, self.files.end(last)
        is_done = end and end.state == "done" and not files.gone(end) and not files.outdated(upstream)
        if is_done and last > self.forced_after:
            raise Failure("", f"already done, in {files.out}", "passed")

    def may_restart(self, end: End, start: Start, signals: Signals) -> Tuple[bool, Optional[int]]:
        """Whether to try again, and with how much memory if that must change."""
        kind = restart_kind(end.cause)
        limits = dict.fromkeys(RESTARTED, self.policy.restarts)
        limits.update(hang=min(self.policy.restarts, 2), error=self.policy.retries)
        if not self.policy.resumes:  # It would only run into the same limit again.
            limits["time-limit"] = 0
        if end.state != "failed" or start.restarts.get(kind, 0) >= limits.get(kind, 0):
            return False, None
        if kind == "out-of-memory":
            memory = more_memory(self.policy, start.asked["mem_mb"])
            return memory is not None, memory
        if signals.stopped():
            return False, None
        return self.may_requeue(), None


def restart_kind(cause: Optional[str]) -> str:
    if cause in RESTARTED:
        return str(cause)
    return "error" if cause in ("error", "killed", "missing-output", "bad-result") else "other"


"""Several runs in one allocation. Each has a supervisor of its own, forked from this one."""

import os
import signal
import traceback
from pathlib import Path
from typing import Dict, List, Tuple



class Pack:
    def __init__(
        self, script: Path, policy: Policy, submission: Submission, rows: Dict[int, RunFiles]
    ) -> None:
        tasks = [(index, Task(script, policy, submission, files)) for index, files in sorted(rows.items())]
        self.policy = policy
        self.waiting: List[Tuple[int, Task]] = tasks
        self.running: Dict[int, Task] = {}
        self.unfinished: List[Task] = []
        self.needs_memory = False
        self.has_failed = False

    def run(self, signals: Signals) -> int:
        warned = stopped = False
        while self.running or (self.waiting and not (warned or stopped)):
            while self.waiting and len(self.running) < self.policy.at_once and not (warned or stopped):
                self.start(*self.waiting.pop(0), signals)
            signals.pause(1 if self.running else 0)
            self.reap()
            # The warning comes to the batch shell alone. So does TERM, from `scancel --batch`.
            if signal.SIGUSR1 in signals.seen and not warned:
                warned = self.tell(signal.SIGUSR1)
            if signals.stopped() and not stopped:
                stopped = self.tell(signal.SIGTERM)
        end_all(descendants, 1)
        left = self.unfinished + [task for _, task in self.waiting if not task.is_answered()]
        if left and not stopped and left[0].may_requeue():
            self.come_back(left)
        return int(bool(left or self.has_failed))

    def tell(self, number: int) -> bool:
        for pid in self.running:
            os.kill(pid, number)
        return True

    def start(self, index: int, task: Task, signals: Signals) -> None:
        if task.is_answered():
            return
        pid = os.fork()
        if pid:
            self.running[pid] = task
            return
        status = 1
        try:
            status = supervise_in_pack(index, task, signals)
        except SystemExit:
            pass
        except OSError as error:
            say(f"cannot keep the run's records: {error}")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def reap(self) -> None:
        for pid in list(self.running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            task, code = self.running.pop(pid), os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1
            self.unfinished += [task] * (code in (NEEDS_TIME, NEEDS_MEMORY))
            self.needs_memory |= code == NEEDS_MEMORY
            self.has_failed |= code != 0

    def come_back(self, left: List[Task]) -> None:
        at_once, now = self.policy.at_once, memory_mb()
        memory = more_memory(self.policy, now and now // at_once) if self.needs_memory else None
        refusal = requeue(str(left[0].slurm_id), memory and memory * at_once)
        cause = "out-of-memory" if self.needs_memory else "time-limit"
        for task in left if refusal else ():
            task.stand_down(
                Failure(cause, f"it needs another allocation, and Slurm would not requeue: {refusal}")
            )


def supervise_in_pack(index: int, task: Task, inherited: Signals) -> int:
    signals = Signals()
    signals.seen.update(inherited.seen)
    adopt_orphans()
    os.environ["HPCJOBS_CPUS"] = str(task.policy.cpus)
    for descriptor, stream in ((1, "out"), (2, "err")):
        path = task.layout.log(task.run.job, os.environ["SLURM_ARRAY_JOB_ID"], index, stream)
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), descriptor)
    return task.supervise(signals)


"""The entry point: read the script's run table, and supervise this task's rows."""

import json
import os
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple


TABLE_DESCRIPTOR = 3
RENDER_AGAIN = "Render it again with the seeds that you want."
TableRow = Tuple[Spec, Optional[int]]


def register(
    layout: Layout, job: str, rows: Dict[int, TableRow], token: str, on_slurm: bool, pack: int
) -> Submission:
    """Under bare `sbatch` or `bash`, the first task records what was asked for."""
    path = layout.submission(job, token)
    submission = load(Submission, path)
    if submission:
        return submission
    layout.prepare()
    for group, spec in {spec.group: spec for spec, _ in rows.values()}.items():
        save(layout.spec(job, group), spec)
    submission = Submission(
        token=token,
        on_slurm=on_slurm,
        slurm_id=os.environ["SLURM_ARRAY_JOB_ID"] if on_slurm else None,
        slurm_name=os.environ.get("SLURM_JOB_NAME", job),
        rows=[(i, s.group, seed, layout.attempts(Run(job, s.group, seed))) for i, (s, seed) in rows.items()],
        pack=pack,
        overrides={spec.group: spec.overrides for spec, _ in rows.values()},
        **this_process(),
    )
    save(path, submission, replace=False)
    return submission


def row_at(index: int, rows: Dict[int, TableRow]) -> TableRow:
    if index in rows:
        return rows[index]
    spec = next(iter(rows.values()))[0]
    if not all(row == (spec, other) for other, row in rows.items()):
        raise SystemExit(f"hpcjobs: this script has no row {index}. {RENDER_AGAIN}")
    own = ["HPCJOBS_SEED", "HPCJOBS_OUT", *(out_variable(job) for job, _, seeded in spec.upstream if seeded)]
    for name in filter(None, [*spec.outputs, spec.result]):
        if not any("${" + variable + "}" in name for variable in own):
            raise SystemExit(f"hpcjobs: every seed would write {name}. Put {{{{ seed }}}} in that path.")
    return spec, index  # The index is the seed, so `sbatch --array` may name any.


def run_script(script: Path, table: Dict[str, Any], options: Dict[str, str]) -> int:
    specs, policy, env = [Spec(**fields) for fields in table["groups"]], Policy(**table["policy"]), os.environ
    adopt_orphans()
    if "--member" in options:
        return serve_as_member(script, policy, options["--member"])
    rows = {index: (specs[group], seed) for index, group, seed in table["rows"]}
    project = Path(env["PWD"])
    root = Path(os.path.normpath(project / env["HPCJOBS_ROOT"]))
    records = Path(os.path.normpath(project / (env.get("HPCJOBS_RECORDS") or root / "records")))
    with as_private_as(project, records, policy.shared) as mask:
        if array_task():
            restrict_logs(mask)
        return run_rows(script, policy, Layout(project, root, records), rows, options)


def run_rows(
    script: Path, policy: Policy, layout: Layout, rows: Dict[int, TableRow], options: Dict[str, str]
) -> int:
    job, env = next(iter(rows.values()))[0].job, os.environ
    if "--visit" in options:
        files = RunFiles(layout, *next(iter(rows.values())))
        return Visit(script, policy, files, Path(options["--visit"])).run()
    on_slurm = "--row" not in options and array_task() is not None
    if on_slurm:
        mine, token = [int(env["SLURM_ARRAY_TASK_ID"])], "slurm-" + env["SLURM_ARRAY_JOB_ID"]
    else:
        mine = [int(options["--row"])] if "--row" in options else list(rows)
        token = "bash-" + os.urandom(4).hex()
    token = options.get("--token", token)
    is_first = on_slurm and not layout.submission(job, token).exists()
    pack = policy.pack if on_slurm else 1
    if pack > 1:
        if all(index // pack != mine[0] for index in rows):
            raise SystemExit(f"hpcjobs: this script has no pack {mine[0]}. {RENDER_AGAIN}")
        tasks = array_indices(sorted({index // pack for index in rows})) if is_first else mine
        asked = {index: row for index, row in rows.items() if index // pack in tasks}
    else:
        asked = {index: row_at(index, rows) for index in (array_indices(list(rows)) if is_first else mine)}
    signals = Signals()
    submission = register(layout, job, asked, token, on_slurm, pack)
    if pack > 1:
        own = [row[0] for row in submission.rows if row[0] // pack == mine[0]]
        return Pack(script, policy, submission, {i: RunFiles(layout, *rows[i]) for i in own}).run(signals)
    return max(Task(script, policy, submission, RunFiles(layout, *asked[i])).supervise(signals) for i in mine)


def main(arguments: List[str]) -> int:
    """Takes the script's path, then `--token T` from `hpcjobs submit`, and `--row N` without Slurm.

    `--member RANK` is for the further nodes of a job, and `--visit FOLDER` for a shell or a trial.
    """
    with open(TABLE_DESCRIPTOR, "rb") as stream:
        table = json.loads(stream.read())
    try:
        return run_script(Path(arguments[0]), table, dict(zip(arguments[1::2], arguments[2::2])))
    except NewerFormat as error:
        say(str(error))
    except OSError as error:
        say(f"cannot keep the run's records: {storage_failure(error).detail}")
    return 1


sys.exit(main(sys.argv[1:]))
HPCJOBS_SUPERVISOR
