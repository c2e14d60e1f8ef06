"""In every Python that the command starts, a hook beside this file runs once its module is imported."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

FOLDER = os.path.dirname(__file__)


def load(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Hooks:
    def __init__(self) -> None:
        self.files = os.listdir(FOLDER)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        hook = "after_" + name.replace(".", "_")
        spec: Any = (
            importlib.machinery.PathFinder.find_spec(name, path) if hook + ".py" in self.files else None
        )
        if not spec or not spec.has_location:
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module: Any) -> None:
            execute(module)
            load(importlib.machinery.PathFinder.find_spec(hook, [FOLDER])).after_import(module)

        spec.loader.exec_module = execute_and_hook
        return spec


if __name__ == "sitecustomize":  # report_usage.py takes only the class.
    sys.meta_path.insert(0, Hooks())
    # Python imports only the first sitecustomize, and this one may stand in front of the site's own.
    hidden = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [path for path in sys.path if path != FOLDER]
    )
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = load(hidden)
