"""The versions of the packages in a site-packages folder, read from its files. Nothing is imported."""

import contextlib
import os
import re
from pathlib import Path
from typing import Dict, List, Optional

from .contents import hash_file
from .fingerprints import digest, list_files
from .run_files import lazy
from .usage import HIDDEN

_METADATA = re.compile(r"([^-]+)(?:-([^-]+?))?(?:-py[\d.]+)?\.(?:dist|egg)-info")


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class SitePackages:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: List[str] = []
        with contextlib.suppress(OSError):
            self.entries = sorted(os.listdir(folder))
        matches = filter(None, map(_METADATA.fullmatch, self.entries))
        self.metadata = {normalized(match.group(1)): match for match in matches}

    def packages_of(self, entry: str) -> List[str]:
        """The packages that provide an entry of the folder. One that none has listed stands for itself."""
        module = entry.split(".")[0]
        if normalized(module) in self.metadata:
            return [normalized(module)]
        return self._providers.get(module, [module])

    @lazy
    def _providers(self) -> Dict[str, List[str]]:
        found: Dict[str, List[str]] = {}
        for package, match in self.metadata.items():
            metadata = self.folder / match.group(0)
            lines = _read(metadata / "top_level.txt") or _read(metadata / "RECORD")
            for module in set(re.findall(r"(?m)^\w+", lines)):
                found.setdefault(module, []).append(package)
        return found

    def version(self, package: str) -> Optional[str]:
        """None if it is not there. A build from a repository or a folder may change under one version."""
        match = self.metadata.get(package)
        if not match:
            paths = [self.folder / entry for entry in self.entries if entry.split(".")[0] == package]
            files = [path / name for path in paths for name in list_files(path).files]
            hashes = [hash_file(file) for file in files if file.suffix in (".py", ".so")]
            return HIDDEN + digest(hashes) if paths else None
        metadata, version = self.folder / match.group(0), match.group(2) or "installed"
        if not (metadata / "direct_url.json").exists() or "conda" in _read(metadata / "INSTALLER"):
            return version
        code = re.findall(r"(?m)^\w[^,]*\.(?:py|so),[^,]+", _read(metadata / "RECORD"))
        return f"{version} {HIDDEN}{digest(sorted(code))}"


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
