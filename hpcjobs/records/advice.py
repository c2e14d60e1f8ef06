"""Commands that a message tells the user to type."""

import os
import re
import shlex
from typing import Dict, Iterable, Mapping, Optional

from .formats import GroupSpec
from .layout import format_seeds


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


def identifying(spec: GroupSpec) -> Dict[str, str]:
    """The overrides that are part of the group's identity. The others can differ between submissions."""
    return {
        key: text
        for key, text in spec.overrides.items()
        if key in spec.params or (key.startswith(spec.job + ".") and key.partition(".")[2] in spec.params)
    }
