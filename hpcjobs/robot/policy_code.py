"""The modules that a user's policy has imported. Episodes played by other code must not be mixed in."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .program import fingerprint


class Module(NamedTuple):
    path: str
    """From the working folder if it lies within, because each snapshot has a folder of its own."""
    digest: str


class PolicyCode:
    """Create it just before the policy's module is imported."""

    def __init__(self) -> None:
        self._seen = set(sys.modules)
        self.modules: dict[str, Module] = {}

    def scan(self) -> None:
        """Note the modules imported since the last call. Call it soon after an import: files get edited."""
        for name in sorted(sys.modules.keys() - self._seen):
            self._seen.add(name)
            # Not getattr, which makes a lazy module load itself.
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and os.path.isfile(file) and name.partition(".")[0] != "hpcjobs":
                path = Path(file)
                with suppress(ValueError):
                    path = path.relative_to(Path.cwd())
                self.modules[name] = Module(str(path), fingerprint(path))

    def changed(self, earlier: Mapping[str, Module]) -> list[str]:
        """The files of an earlier attempt's modules that now hold something else."""
        return [module.path for name, module in earlier.items() if not self._is_same(name, module)]

    def _is_same(self, name: str, earlier: Module) -> bool:
        if name in self.modules:
            return self.modules[name].digest == earlier.digest
        # It was imported in the middle of an episode. torch.compile's modules vanish with the node's /tmp.
        path = Path(earlier.path)
        return fingerprint(path) == earlier.digest if path.exists() else path.is_absolute()
