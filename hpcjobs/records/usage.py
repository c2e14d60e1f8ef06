"""What a run used: the keys of used.json, and the names that messages give them.

A key is `KIND:NAME`. Its value is a version: a file's hash, a package's version, a manifest's id, or the text
of a variable or a setting.
"""

import re
from pathlib import Path
from typing import Dict, List, Optional, Set, Tuple

from .fingerprints import digest
from .formats import Acceptances, Usage, load
from .layout import Layout, Run
from .secrets import redact

FILE = "file"  # Code or settings, by its name in the project, or else by its whole path.
DATA = "data"  # What a `path` parameter names.
IMAGE = "image"
PACKAGE = "package"
VARIABLE = "variable"
SETTING = "setting"  # From hpcjobs.yaml: `setup`, `modules`, or one entry of `env`.
COMMAND = "command"  # In no record: it is part of a run's identity.
GATE = "gate"  # In no record either: the branch is in provenance.json.
INPUT = "input"  # Only in accepted.json: a declared input, as it was declared.
WHOLE = "whole"  # A run of version 0.1.0 has only digests: of all its code, its settings and its image.
LOST_USAGE = f"{WHOLE}:record of what it used"

SCRIPT_PARAM = "sbatch_script"  # Of a script that runs as it is. Its text is part of the identity.
UNSET = "(unset)"
HIDDEN = "#"  # Starts a digest that stands for a text which is long, or may be private.
Versions = Dict[str, Set[str]]


def key_of(kind: str, name: str) -> str:
    return f"{kind}:{name}"


def split_key(key: str) -> Tuple[str, str]:
    kind, _, name = key.partition(":")
    return kind, name


def key_name(key: str) -> str:
    kind, name = split_key(key)
    if kind == WHOLE or not name:
        return f"the {name or kind}"
    return f"${name}" if kind == VARIABLE else name


def variable_version(value: Optional[str]) -> str:
    """Only a number, a short word or a path is kept as it is. Anything else might be a password."""
    if value is None:
        return UNSET
    is_plain = re.fullmatch(r"[-+]?[\d.]{1,7}(e-?\d+)?|[A-Za-z]{1,7}|(\.{0,2}|~)/[\w./+-]{0,200}", value)
    return value if is_plain and redact(value) == value else HIDDEN + digest(value)


def setting_version(text: str) -> str:
    return text if len(text) <= 40 and text.isprintable() else HIDDEN + digest(text)[:10]


def image_path(image: Path) -> Path:
    """An unpacked image is too large to watch whole. Its metadata counts, and its packages one by one."""
    return image / ".singularity.d" if image.is_dir() else image


def load_usage(layout: Layout, run: Run, attempt: int) -> Optional[Usage]:
    return load(Usage, layout.attempt(run, attempt) / "used.json")


def usage_before(layout: Layout, run: Run, attempt: int, first_attempt: int) -> Optional[Usage]:
    """That of the last attempt that has one, among those that this attempt resumes from."""
    found = (load_usage(layout, run, number) for number in range(attempt - 1, first_attempt - 1, -1))
    return next(filter(None, found), None)


def acceptances(layout: Layout, run: Run, first_attempt: int) -> List[Dict[str, object]]:
    """The entries of accepted.json, but for those about attempts whose work has been discarded since."""
    stored = load(Acceptances, layout.accepted(run))
    return [e for e in (stored.entries if stored else []) if int(e.get("attempt", 0)) >= first_attempt]


def accepted_versions(layout: Layout, run: Run, first_attempt: int) -> Versions:
    """For each key, the versions that someone has declared to be alike for this run."""
    versions: Versions = {}
    for entry in acceptances(layout, run, first_attempt):
        alike = entry.get("versions")
        for key, found in alike.items() if isinstance(alike, dict) else ():
            versions.setdefault(key, set()).update(map(str, found))
    return versions
