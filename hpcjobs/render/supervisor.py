"""The supervisor as a zipapp: one file that any `python3` runs, named by its content."""

from __future__ import annotations

import io
import re
import zipfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..records.atomic import atomic_write
from ..records.fingerprints import digest

SUPERVISOR_NAME = re.compile(r"supervisor-[0-9a-f]{16}\.pyz")
_PACKAGE = Path(__file__).parent.parent
_CONTENTS = ("slurm.py", "lighting.py", "records/*.py", "supervisor/*.py", "supervisor/job_files/*.*")
_MAIN = b"""import functools
import sys
import zipimport

if hasattr(zipimport, "_compile_source"):  # It compiles each module twice, first only to find its name.
    zipimport._compile_source = functools.lru_cache(1)(zipimport._compile_source)

from hpcjobs.supervisor.main import main

sys.exit(main(sys.argv[1:]))
"""


class Zipapp(NamedTuple):
    name: str
    data: bytes

    def write_into(self, folder: Path) -> bool:
        """Returns whether it wrote. An existing copy is replaced only if it is damaged."""
        if is_intact(folder / self.name):
            return False
        atomic_write(folder / self.name, self.data)
        return True


def _name_of(data: bytes) -> str:
    return f"supervisor-{digest(data)}.pyz"


def is_intact(supervisor: Path) -> bool:
    return supervisor.is_file() and supervisor.name == _name_of(supervisor.read_bytes())


@cache
def supervisor_zipapp() -> Zipapp:
    """The same bytes on every machine: it holds no times, and no compression, which varies with zlib."""
    files = {"__main__.py": _MAIN, "hpcjobs/__init__.py": b""}
    for path in sorted(path for pattern in _CONTENTS for path in _PACKAGE.glob(pattern)):
        files[f"hpcjobs/{path.relative_to(_PACKAGE)}"] = path.read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return Zipapp(_name_of(buffer.getvalue()), buffer.getvalue())
