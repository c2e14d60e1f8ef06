"""What the job is given: its variables, its secrets, and the folders that its container must see."""

import contextlib
import os
import pkgutil
import shutil
import tempfile
from pathlib import Path
from typing import Dict, Iterable, Iterator, List, Mapping

from ..records.layout import remove_tree, shard_of, shard_runs
from ..records.run_files import RunFiles, gate_variable
from ..records.secrets import declared_in, read_secrets, secret_values
from .allocation import array_task, free_port
from .table import SupervisorConfig, allotted_cpus

LOOPBACK = "127.0.0.1"
# Mounting the host's copy of these would hide the image's own.
SYSTEM_TREES = ("usr", "etc", "bin", "sbin", "lib", "lib64", "dev", "proc", "sys")
SYSTEM_FOLDERS = ("/", "/opt", "/var", "/run", "/opt/conda")
# Read at the start, because a checkout may remove the zipapp while the job runs.
JOB_FILES = {
    name: pkgutil.get_data("hpcjobs", name)
    for name in (
        "supervisor/job_files/job.sh",
        "supervisor/job_files/own_task.sh",
        "supervisor/job_files/sitecustomize.py",
        "supervisor/job_files/report_usage.py",
        "supervisor/job_files/after_wandb.py",
        "supervisor/job_files/loopback.py",
        "supervisor/job_files/server_loopback.py",
        "supervisor/job_files/ray_node.py",
        "lighting.py",
    )
}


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


def named_paths(files: RunFiles) -> List[Path]:
    """Our own folders, and the paths that the run's config names."""
    layout = files.layout
    named = [layout.project / files.expand(text) for text in files.spec.paths]
    named += files.inputs().values()
    chosen = (text for name, text in files.variables.items() if name.startswith(gate_variable("")))
    named += [layout.project / text for text in chosen]
    return [layout.project, layout.root, layout.records, *files.outside_outputs().values(), *named]


def container_paths(env: Mapping[str, str]) -> List[Path]:
    paths = [env.get("HPCJOBS_RENDER_LIBS", ""), *env.get("HPCJOBS_NATIVE_LIBS", "").split(":")]
    venv = Path(env.get("HPCJOBS_CONTAINER_PYTHON", "python")).parent.parent
    return [Path(path) for path in paths if path] + ([venv] if (venv / "pyvenv.cfg").exists() else [])


def job_secrets(files: RunFiles, config: SupervisorConfig) -> Dict[str, str]:
    file = files.layout.project / files.expand(config.secrets_file) if config.secrets_file else None
    return read_secrets(config.secrets, file)


def values_to_mask(files: RunFiles, config: SupervisorConfig, env: Dict[str, str]) -> List[str]:
    return secret_values(env, declared_in(job_secrets(files, config), config.secrets))


def job_command(script: Path) -> List[str]:
    """What runs the script's `job` function: for an attempt, on a further node, and for a diagnostic."""
    return ["bash", str(script), "--job"]


def job_variables(files: RunFiles, config: SupervisorConfig, attempt: Path, number: int) -> Dict[str, str]:
    layout = files.layout
    env = dict(os.environ, **files.variables)
    env.update(
        HPCJOBS_CPUS=str(allotted_cpus(config)),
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
    for name in ("HPCJOBS_HOOK", "HPCJOBS_SHARD", "HPCJOBS_SHARD_OUTS"):
        env.pop(name, None)  # That of a job which has submitted this one.
    shard = shard_of(files.run.group)
    if shard:
        env["HPCJOBS_SHARD"] = "{}/{}".format(*shard)
    if config.shards:
        outs = (layout.out(shard) for shard in shard_runs(files.run, config.shards))
        env["HPCJOBS_SHARD_OUTS"] = os.pathsep.join(os.path.relpath(out, files.out) for out in outs)
    if config.server:
        env["HPCJOBS_PORT"] = str(free_port())
    secrets = job_secrets(files, config)
    env.update(secrets)
    if config.container:
        env.update({"APPTAINERENV_" + name: value for name, value in secrets.items()})
        env["HPCJOBS_SHARED_MOUNTS"] = mounts([*named_paths(files), *container_paths(env)])
    return env


def _keep_commands_to_own_task(env: Dict[str, str], job_files: Path) -> None:
    task = array_task()
    if task and env.get("SLURM_JOB_ID") == task.partition("_")[0]:
        (job_files / "own_task.sh").chmod(0o700)
        (job_files / "bin").mkdir()
        for name in ("scontrol", "scancel"):
            real = shutil.which(name)
            if real:
                (job_files / "bin" / name).symlink_to(job_files / "own_task.sh")
                (job_files / "bin" / f"{name}.real").symlink_to(os.path.abspath(real))
        env.update(HPCJOBS_TASK=task, PATH=f"{job_files}/bin:{env.get('PATH', os.defpath)}")


@contextlib.contextmanager
def node_folders(env: Dict[str, str], config: SupervisorConfig) -> Iterator[None]:
    """Make the attempt's temporary folders on this node, name them in `env`, and remove them afterwards."""
    folders = [tempfile.mkdtemp(prefix="hpcjobs-", dir=os.environ.get("SLURM_TMPDIR") or None)]
    try:
        env["HPCJOBS_TMP"] = folders[0]
        os.mkdir(Path(folders[0], ".hpcjobs"))
        for name, content in JOB_FILES.items():
            Path(folders[0], ".hpcjobs", os.path.basename(name)).write_bytes(content or b"")
        _keep_commands_to_own_task(env, Path(folders[0], ".hpcjobs"))
        if config.launcher == "ray":
            # Ray's sockets go in here, and a socket's path may have 107 bytes. All nodes use one name.
            folders.append(env.setdefault("HPCJOBS_RAY_TMP", "/tmp/ray-" + os.urandom(6).hex()))
            os.makedirs(folders[1], 0o700, exist_ok=True)
        if config.container:
            own = mounts(Path(folder) for folder in folders)
            env["HPCJOBS_MOUNTS"] = "\n".join(filter(None, [env["HPCJOBS_SHARED_MOUNTS"], own]))
        yield
    finally:
        for folder in folders:
            remove_tree(folder)
