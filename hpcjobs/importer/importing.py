"""`hpcjobs import`: convert a script into a job, check that it renders, and add it to hpcjobs.yaml."""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ..config.document import Node, parse_document
from ..config.project import FILE, Config, find_config, load_config
from ..dispatch.scripts import Scripts
from ..errors import InputError, spelt_out
from ..plan.arrays import RunTable
from ..plan.resolving import check_jobs, resolve
from ..records.atomic import atomic_path, temporary_name
from .directives import default_array
from .draft import Draft
from .editing import with_job
from .naming import job_name
from .sbatch.script import Decoded, Script, decode
from .translate import translate
from .vetting import vetted

# Top-level keys that a job inherits, and the value that turns each off.
_INHERITED = {
    "modules": [],
    "setup": "",
    "snapshot": False,
    "container": "none",
    "venv": "none",
    "conda": "none",
}


@dataclass(frozen=True)
class Imported:
    """The config file, the job's YAML, notes for the user, and the command that runs it."""

    config: Path
    name: str
    text: str
    notes: list[str]
    command: str


def import_script(file: Path, config: Path | None, name: str | None, dry_run: bool) -> Imported:
    script = vetted(file, str(file))
    path = config or find_config(Path.cwd()) or Path(FILE)
    path = path / FILE if path.is_dir() else path
    label = os.path.relpath(path)
    if not path.parent.is_dir():
        raise InputError(f"{label}: its folder does not exist. Make it, or correct -c.")
    project = load_config(path if path.exists() else Path(os.devnull))
    old = decode(path.read_bytes() if path.exists() else b"")
    top = parse_document(old.text, label).mapping()
    if not name:
        name = job_name(script.value("job-name") or file.stem)
        if name in project.jobs and name not in project.own_jobs:
            name += "_script"
    _check_name(name, top, project)
    folder = os.path.relpath(Path.cwd(), path.absolute().parent)
    command = _submit_command(name, script)
    # If the converted job does not load, keeping the script whole may still work.
    for is_whole in (False, True):
        draft = translate(script, folder, "container" not in top, is_whole)
        _stop_inheriting(draft, top)
        start = _share_account(draft, project, old.text) + old.text
        job = [f"# From {spelt_out(file.name, keep='')}. Run it with: {command}", *draft.as_yaml(name)]
        text = with_job(start, job, label)
        data = _encode_like(old, text, label)
        error = _load_error(path, data, name, label)
        if error is None:
            break
    else:
        raise InputError(f"{file}: cannot be made a job, and nothing was written: {error}")
    if not dry_run:
        _write(path, data)
    notes = [
        f"{file}:{line}: {note}" if line else f"{file}: {note}"
        for line, note in sorted(draft.notes, key=lambda note: note[0] or math.inf)
    ]
    return Imported(Path(label), name, "\n".join(job) if old.text else text.rstrip(), notes, command)


def _check_name(name: str, top: dict[str, Node], project: Config) -> None:
    if name != job_name(name):
        raise InputError(f'--name: "{name}" cannot name a job. Try {job_name(name)}.')
    if name in project.own_jobs:
        top["jobs"].mapping()[name].fail(f"there is a job {name} already. Choose another name with --name.")
    if name in project.jobs:
        raise InputError(f"{name} is a built-in job, which others need. Choose another name with --name.")


def _submit_command(name: str, script: Script) -> str:
    array, words = default_array(script), ["hpcjobs", "submit", name]
    words += ["--seeds", array.seeds] if array else []
    words += ["--max-running", str(array.max_running)] if array and array.max_running else []
    return shlex.join(words)


def _stop_inheriting(draft: Draft, top: dict[str, Node]) -> None:
    """Keep the job from inheriting the file's top-level keys, and add a note for those that it still does."""
    for key, off in _INHERITED.items():
        if key in top:
            draft.fields.setdefault(key, off)
    for key in ("env", "template", "secrets", "secrets_file", "watchdog", "retries"):
        if key in top:
            draft.notes.append((0, f"`{key}` at {top[key].where} applies to this job too."))


def _share_account(draft: Draft, project: Config, old: str) -> str:
    """Leave the account to the top of the file, where a labmate can override it.

    Returns the line to put at the top, if the file is new.
    """
    account = draft.fields["resources"].get("account", "")
    is_first = not old and bool(re.fullmatch(r"\w[\w.-]*", account, re.ASCII))
    if account == project.account or is_first:
        del draft.fields["resources"]["account"]
    return f"account: {account}\n" if is_first else ""


def _encode_like(old: Decoded, text: str, label: str) -> bytes:
    try:
        return old.bom + text.encode(old.encoding)
    except UnicodeEncodeError:
        raise InputError(
            f"{label}: its encoding, {old.encoding}, lacks a character of the script. Save it as UTF-8."
        ) from None


def _write(path: Path, data: bytes) -> None:
    """Replace the file in one step. It keeps its permissions, and a symbolic link to it stays a link."""
    target = Path(os.path.realpath(path))
    with atomic_path(target) as temporary:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.write_bytes(data)


def _load_error(path: Path, data: bytes, name: str, label: str) -> str | None:
    """Load `data` from a file beside `path` and render the job. Returns the error, if that fails."""
    trial = temporary_name(path)
    try:
        trial.write_bytes(data)
        config = replace(load_config(trial), site_choice=Node("local", label))
        check_jobs(config)
        group = resolve(config, name, {})
        Scripts(config).text(RunTable({0: (group, 0 if group.job.seeded else None)}))
    except InputError as error:
        return re.sub(rf"^{re.escape(os.path.relpath(trial))}(:\d+)?: ", "", str(error))
    finally:
        trial.unlink(missing_ok=True)
    return None
