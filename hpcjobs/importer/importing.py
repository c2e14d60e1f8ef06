"""`hpcjobs import`: add a script to hpcjobs.yaml as a job, once that job is known to load and render."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ..config.document import Node, parse_document, read_text
from ..config.project import FILE, Config, find_config, load_config
from ..dispatch.scripts import ScriptBuilder
from ..errors import InputError, spelt_out
from ..plan.arrays import RunTable
from ..plan.resolving import check_jobs, resolve
from ..records.atomic import temporary_name
from .directives import default_array
from .draft import Draft
from .editing import with_job
from .naming import job_name
from .sbatch.script import Script
from .translate import translate
from .vetting import vetted

# What a job would take from the top of the file, and the value that stops it.
_UNSHARED = {
    "modules": [],
    "setup": "",
    "snapshot": False,
    "container": "none",
    "venv": "none",
    "conda": "none",
}


@dataclass(frozen=True)
class Imported:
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
    old = read_text(path, label) if path.exists() else ""
    project = load_config(path if path.exists() else Path(os.devnull))
    top = parse_document(old, label).mapping()
    if not name:
        name = job_name(script.value("job-name") or file.stem)
        name += "_script" * (name in project.jobs and name not in project.own_jobs)
    _check_name(name, top, project)
    folder = os.path.relpath(Path.cwd(), path.absolute().parent)
    command = _submit_command(name, script)
    for is_whole in (False, True):
        draft = translate(script, folder, "container" not in top, is_whole)
        _stand_apart(draft, top)
        start = _share_account(draft, project, old) + old
        job = [f"# From {spelt_out(file.name, keep='')}. Run it with: {command}", *draft.as_yaml(name)]
        try:
            _write(path, with_job(start, job, label), name, label, dry_run)
            break
        except _Unusable as error:
            if is_whole:
                raise InputError(f"{file}: cannot be made a job, and nothing was written: {error}") from None
    notes = [f"{file}{f':{line}' * bool(line)}: {note}" for line, note in sorted(draft.notes, key=_by_line)]
    return Imported(
        Path(label), name, "\n".join(job) if old else with_job(start, job, label).rstrip(), notes, command
    )


def _by_line(note: tuple[int, str]) -> tuple[bool, int]:
    return not note[0], note[0]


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


def _stand_apart(draft: Draft, top: dict[str, Node]) -> None:
    for key in (key for key in _UNSHARED if key in top):
        draft.fields.setdefault(key, _UNSHARED[key])
    for key in (
        key for key in ("env", "template", "secrets", "secrets_file", "watchdog", "retries") if key in top
    ):
        draft.notes.append((0, f"`{key}` at {top[key].where} applies to this job too."))


def _share_account(draft: Draft, project: Config, old: str) -> str:
    """At the top of the file, a labmate can replace it. Returns the line that a new file starts with."""
    account = draft.fields["resources"].get("account", "")
    is_first = not old and bool(re.fullmatch(r"\w[\w.-]*", account, re.ASCII))
    if account == project.account or is_first:
        del draft.fields["resources"]["account"]
    return f"account: {account}\n" * is_first


class _Unusable(Exception):
    pass


def _write(path: Path, text: str, name: str, label: str, dry_run: bool) -> None:
    """The new file replaces the old in one step, with the old one's encoding and permissions."""
    start = path.read_bytes()[:3] if path.exists() else b""
    marks = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be", b"\xef\xbb": "utf-8"}
    data = ("\ufeff" * (start[:2] in marks) + text).encode(marks.get(start[:2], "utf-8"))
    trial, target = temporary_name(path), Path(os.path.realpath(path))
    try:
        trial.write_bytes(data)
        _try_out(trial, name, label)
    finally:
        trial.unlink(missing_ok=True)
    if dry_run:
        return
    draft = temporary_name(target)
    try:
        with draft.open("wb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _try_out(path: Path, name: str, label: str) -> None:
    try:
        config = replace(load_config(path), site_choice=Node("local", label))
        check_jobs(config)
        group = resolve(config, name, {})
        ScriptBuilder(config).text(RunTable({0: (group, 0 if group.job.seeded else None)}))
    except InputError as error:
        raise _Unusable(re.sub(rf"^{re.escape(os.path.relpath(path))}(:\d+)?: ", "", str(error))) from None
