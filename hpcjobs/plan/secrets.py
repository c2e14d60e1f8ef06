"""Refuse a secret wherever it would be copied into a script, a record or a folder's name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from ..config.jobs import Job
from ..config.text import Text, spell
from ..errors import InputError
from ..records.secrets import is_secret, written_secrets
from .groups import Filled, Slot


@lru_cache(1024)
def _holds_secret(text: str, name: str = "") -> bool:
    return is_secret(name, text) or any(written_secrets(text))


def refuse_secrets(
    job: Job,
    values: Mapping[str, Filled | None],
    env: Mapping[str, Text],
    command: Sequence[Sequence[str | Slot]],
) -> None:
    """Refuse a secret wherever it would be copied into a script, a record or a folder's name."""
    places = []
    for name, value in values.items():
        if value and value.number is None:
            # A path named `token`, say, only points to a secret, so its name is not held against it.
            telling_name = "" if job.params[name].type == "path" else name
            places.append((value.where, f"the parameter {name}", spell(value.text), telling_name))
    places += [(job.env[name].where, f"{name} in `env`", spell(text), name) for name, text in env.items()]
    if job.setup:
        places.append((job.setup.where, "`setup`", job.setup.text(), ""))
    words = ("".join(p if isinstance(p, str) else " ".join(map(spell, p.words)) for p in w) for w in command)
    places.append((job.command[0].where, "the command", " ".join(words), ""))
    for where, what, text, name in places:
        if _holds_secret(text, name):
            variable = name.upper().replace("-", "_") if is_secret(name, text) else "NAME"
            raise InputError(
                f"{where}: {what} holds a secret, which would be copied into scripts and records. Remove it, "
                f"export it as {variable}, and give {job.name} `secrets: [{variable}]`. "
                "The program then finds it in its environment."
            )
