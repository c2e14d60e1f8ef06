"""The running hpcjobs as files: their digest, which two machines compare, and a wheel of them."""

from __future__ import annotations

import importlib.metadata
import io
import zipfile
from functools import cache
from pathlib import Path

from ..config.project import data_folder
from ..records.fingerprints import digest

_DATA_FOLDERS = ("templates", "containers", "sweeps")
_SUFFIXES = (".py", ".yaml", ".sh", ".j2", ".def", ".typed")


def _files() -> dict[str, bytes]:
    """By their names in a wheel, so that a checkout and an installed copy of it agree."""
    folders = {"hpcjobs": Path(__file__).parent.parent} | {
        f"hpcjobs/{n}": data_folder(n) for n in _DATA_FOLDERS
    }
    return {
        f"{name}/{path.relative_to(folder)}": path.read_bytes()
        for name, folder in folders.items()
        for path in sorted(folder.rglob("[!.]*"))
        if path.suffix in _SUFFIXES
    }


@cache
def package_digest() -> str:
    """Many commits share one version number, so only the content tells two copies apart."""
    return digest({name: digest(data) for name, data in _files().items()})


def wheel() -> tuple[str, bytes]:
    """Its name and content. It is made here, as a package index may have something else under that name."""
    installed = importlib.metadata.distribution("hpcjobs")
    stem = f"hpcjobs-{installed.version}"
    metadata = ["Metadata-Version: 2.1", "Name: hpcjobs", f"Version: {installed.version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in installed.metadata.get_all("Provides-Extra", [])]
    metadata += [f"Requires-Dist: {line}" for line in installed.requires or ()]
    texts = {
        "METADATA": metadata,
        "WHEEL": ["Wheel-Version: 1.0", "Generator: hpcjobs", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "hpcjobs = hpcjobs.__main__:main"],
    }
    files = _files() | {
        f"{stem}.dist-info/{n}": "\n".join([*lines, ""]).encode() for n, lines in texts.items()
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()
