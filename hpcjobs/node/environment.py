"""What the job is given: its variables, its secrets, and the folders that its container must see."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Dict, Iterable, Iterator, List, Optional

from .gates import Decision
from .outputs import RunFiles
from .policy import Policy, allotted_cpus
from .records import Failure

# Mounting the host's copy of these would hide the image's own.
SYSTEM_TREES = ("usr", "etc", "bin", "sbin", "lib", "lib64", "dev", "proc", "sys")
SYSTEM_FOLDERS = ("/", "/opt", "/var", "/run", "/opt/conda")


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
    file = layout.project / files.expand(policy.secrets_file) if policy.secrets_file else None
    secrets = read_secrets(policy.secrets, file)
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
