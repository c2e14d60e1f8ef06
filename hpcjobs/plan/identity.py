"""The name of a group. Users' folders carry it, so what goes into it must never change."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping

from ..config.jobs import Job
from ..config.params import Value
from .groups import Filled, Group

IDENTITY_VERSION = 1
HASH_DIGITS = 12  # A group's name ends in this many digits of a hash.


def canonical(value: Filled | None) -> object:
    """The value as the identity hashes it."""
    if value is None:
        return None
    if value.number is not None:
        return value.number
    return [part if isinstance(part, str) else {"variable": part.name} for part in value.text]


def _canonical_template(value: Value) -> list[object]:
    return [part if isinstance(part, str) else {"name": part.name} for part in value.template]


def group_name(
    job: Job, identity: Mapping[str, Filled | None], upstream: tuple[Group, ...], extra: Mapping[str, object]
) -> str:
    """A few parameters for people to read, then a hash of the group's identity.

    Users' folders carry this name, so it must never change for an existing job. Something new may enter the
    hash through `extra`, whose empty values are left out.
    """
    command = [_canonical_template(word) for word in job.command]
    hydra = [
        [
            o.key,
            o.is_list,
            [c.text for c in o.conditions],
            [[_canonical_template(v), quoted] for v, quoted in o.items],
        ]
        for o in job.hydra
    ]
    document = {
        "identity": IDENTITY_VERSION,
        "job": job.name,
        "command": command[0] if job.is_shell else command,
        "version": job.version,
        "params": {name: canonical(value) for name, value in identity.items()},
        "upstream": {up.job.name: up.name for up in upstream},
        **{key: value for key, value in {**extra, "hydra": hydra}.items() if value},
    }
    label = ""
    for name, value in sorted(identity.items()):
        part = f"{name}-{value.scalar}_" if value else ""
        if re.fullmatch(r"[\w.-]{1,28}", part, re.ASCII) and len(label + part) <= 48:
            label += part
    return label + hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:HASH_DIGITS]
