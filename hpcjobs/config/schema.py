"""JSON Schemas of our files, for editors."""

from __future__ import annotations

from .document import Schema, with_keys
from .project import PROJECT_KEYS
from .sites import SITE_KEYS
from .sweeps import SWEEP_KEYS


def schema(kind: str) -> Schema:
    """The JSON Schema of a "config", "sweep" or "site" file. It checks keys, and the readers check values."""
    keys = {"config": PROJECT_KEYS, "sweep": SWEEP_KEYS, "site": SITE_KEYS}[kind]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"hpcjobs {kind}",
        **with_keys(keys),
    }
