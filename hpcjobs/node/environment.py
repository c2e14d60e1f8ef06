"""What the job is given: its variables, its secrets, and the folders that its container must see."""

import os
import re
from pathlib import Path
from typing import Dict, Iterable, List, Optional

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
