"""A digest of what a file says, apart from its comments and formatting."""

from __future__ import annotations

import ast
import json
import re
import warnings

import yaml

from ..records.fingerprints import digest


def syntax_digest(name: str, text: bytes) -> str | None:
    """None if it does not parse. In a language that is not known here, only line endings are free."""
    try:
        if name.endswith(".py"):
            return digest(_python_tree(text))
        if name.endswith((".yaml", ".yml")):
            return digest(_yaml_events(text))
        if name.endswith(".json"):
            return digest(json.dumps(json.loads(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError, yaml.YAMLError):
        return None
    return digest(text.replace(b"\r\n", b"\n"))


def _python_tree(text: bytes) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(text)
    # Formatters indent and trim docstrings. Their words count, as a program may read them.
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(" ".join(str(node.value.value).split()))
    return ast.dump(tree)


def _yaml_events(text: bytes) -> list[str]:
    """With Hydra's `# @package`, which is a comment only to YAML."""
    return [*map(repr, yaml.parse(text, yaml.BaseLoader)), *map(repr, re.findall(rb"# *(@\w+ *\S*)", text))]
