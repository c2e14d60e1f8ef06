"""Commands that a message tells the user to type."""

import os
import re
import shlex
from typing import Collection, Dict, Iterable, Mapping, Optional

from .formats import GroupSpec
from .layout import format_seeds
from .value_text import show


def shell_word(text: str) -> str:
    """Quote for bash. Control characters become escapes, which a terminal shows and bash reads back."""
    if text.isprintable():
        return shlex.quote(text)
    pieces = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}" for b in os.fsencode(text))
    return "$'" + "".join(pieces) + "'"


def command_line(
    verb: str, spec: GroupSpec, seeds: Iterable[Optional[int]], params: Optional[Mapping[str, str]] = None
) -> str:
    """What to type for these runs of a group. `params` replace the group's own, and may be `JOB.NAME`."""
    if params is None:
        params = spec.overrides if verb == "submit" else identifying(spec)
    if verb == "submit" and spec.gathered:
        seeds = spec.gathered  # With any other seeds, it would be a different run.
    job, listed = spec.job, format_seeds(seeds)
    words = ["hpcjobs", verb, job, *(["--seeds", listed] if listed else [])]
    for key, text in params.items():
        would_sweep = verb == "submit" and not re.search(r"""[\s'"`(\[{]""", text)
        name = key[len(job) + 1 :] if key.startswith(job + ".") else key
        words.append(name + "=" + (text.replace(",", "\\,") if would_sweep else text))
    return " ".join(map(shell_word, words))


def on_remote(text: str, remote: Optional[str]) -> str:
    """The text, with the commands that it suggests as one types them for runs on that remote."""
    verbs = "submit|status|logs|explain|retry|accept|cancel|list|rm|clean|doctor|preflight|shell|container"
    return re.sub(rf"\bhpcjobs (?=({verbs})\b)", f"hpcjobs --on {remote} ", text) if remote else text


def picking(specs: Collection[GroupSpec], others: Iterable[GroupSpec] = ()) -> Dict[str, str]:
    """KEY=VALUE that all these groups of a job match: those that they were given, and what `others` lack."""
    first = next(iter(specs))
    shared = {
        key: value for key, value in first.params.items() if all(s.params.get(key) == value for s in specs)
    }
    telling = {key for other in others for key in shared if other.params.get(key) != shared[key]}
    given = identifying(first).items()
    return {
        **{
            key if "." in key else f"{first.job}.{key}": show(shared[key])
            for key in sorted(telling)
            if shared[key] is not None
        },
        **{key: text for key, text in given if all(identifying(spec).get(key) == text for spec in specs)},
    }


def identifying(spec: GroupSpec) -> Dict[str, str]:
    """The overrides that are part of the group's identity. The others can differ between submissions."""
    return {
        key: text
        for key, text in spec.overrides.items()
        if key in spec.params or (key.startswith(spec.job + ".") and key.partition(".")[2] in spec.params)
    }
