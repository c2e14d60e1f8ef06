"""The supervisor's side of `job_files/report_usage.py`: the folder that holds it, and its reports."""

import json
import os
import re
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Sequence, Tuple

from ..records.advice import identifying
from ..records.code import USED_SUFFIXES
from ..records.formats import ExperimentList, load
from ..records.layout import names_in
from ..records.run_files import RunFiles
from .environment import JOB_FILES

# With our folder on PYTHONPATH, such a default in shell, make or Python would never apply.
PYTHONPATH_DEFAULT = re.compile(
    r"""\$\{PYTHONPATH:?[-=][^}]|-[zn] "?\$\{?PYTHONPATH\b|PYTHONPATH *\?=|setdefault\(["']PYTHONPATH"""
    r"""|PYTHONPATH["'] not in """
)
# A Python that is started in one of these ways may not find our folder.
HIDES_HOOK = re.compile(
    r"""\bPYTHONPATH=(?!\S*PYTHONPATH)|unset [\w ]*PYTHONPATH|\benv -[iu]|--export|\bssh """
    r"""|python[\d.]* -\w*[IES](?! -S "\$supervisor")"""
)
ENTERS_CONTAINER = re.compile(r"\b(apptainer|singularity|docker|podman|enroot) |--container-image")


class Report(NamedTuple):
    """`version` is a file's hash, or for a package the inode of its site-packages folder. It may be empty."""

    kind: str
    version: str
    path: str


def path_prefixes(paths: Iterable[Path]) -> Tuple[str, ...]:
    """Each path as it is written and as it really is, ending in a slash."""
    forms = (form for path in paths for form in (os.path.normpath(path), os.path.realpath(path)))
    return tuple(dict.fromkeys(os.path.join(form, "") for form in forms))


class Hook:
    """Its folder is in the records, which every node of the job can reach. Each node appends to one file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.positions: Dict[str, int] = {}

    def install(self, working: Sequence[str], project: Sequence[str], left_out: Sequence[str]) -> None:
        self.folder.mkdir()
        (self.folder / "sitecustomize.py").write_bytes(
            JOB_FILES["supervisor/job_files/report_usage.py"] or b""
        )
        parts = [USED_SUFFIXES, working, project, left_out]
        text = "\0\0\0".join("\0".join(part) or "/\n" for part in parts)
        (self.folder / "settings").write_bytes(os.fsencode(text))

    def describe_to_wandb(self, files: RunFiles) -> None:
        """See `job_files/after_wandb.py`."""
        for name, source in (("import_hooks.py", "sitecustomize.py"), ("after_wandb.py", "after_wandb.py")):
            (self.folder / name).write_bytes(JOB_FILES["supervisor/job_files/" + source] or b"")
        (job, group, seed), listed = files.run, load(ExperimentList, files.layout.experiments)
        title = listed and listed.groups.get(f"{job}/{group}", {}).get("name")
        given = [f"{key.replace(job + '.', '', 1)}={text}" for key, text in identifying(files.spec).items()]
        words = [title or job, *given, *([] if seed is None else [f"seed {seed}"])]
        config = dict(files.spec.params, **({} if seed is None else {"seed": seed}))
        # W&B takes at most 128 characters. A group's name ends in its hash.
        run = {"name": " ".join(words)[-128:], "group": f"{job}/{group[len(job) - 127 :]}", "config": config}
        (self.folder / "wandb.json").write_text(json.dumps(dict(run, out=str(files.out))))

    def has_reported(self) -> bool:
        """Whether some Python has reported, and none has failed to."""
        return any(self.positions.values()) and (self.folder / "settings").exists()

    def new_reports(self) -> List[Report]:
        found = []
        for name in (name for name in names_in(self.folder) if name.startswith("report.")):
            with open(self.folder / name, "rb") as stream:
                stream.seek(self.positions.get(name, 0))
                whole, _, _ = stream.read().rpartition(b"\0")
            self.positions[name] = self.positions.get(name, 0) + len(whole) + bool(whole)
            entries = (os.fsdecode(entry).split(" ", 2) for entry in dict.fromkeys(whole.split(b"\0")))
            found += [Report(*entry) for entry in entries if len(entry) == 3]
        return found
