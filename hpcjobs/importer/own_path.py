"""A job runs a copy of its script. Find where a script looks for its own folder, and point it at the file."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace

from ..bash import without_single_quotes
from .script import Script

VARIABLE = "SBATCH_SCRIPT_FILE"
_OWN = r"(?:0|BASH_SOURCE(?:\[0\])?)(?![\w\[])"
_LOOKUP = re.compile(
    rf"(\b(?:dirname|realpath|readlink)\b[^);|&#\n]*?\$\{{?){_OWN}|(\$\{{){_OWN}(?=%/)",
)
# Such a script knows that it is a copy, and uses its own path only outside Slurm.
_KNOWS = re.compile(r"\$\{SLURM_SUBMIT_DIR:?-[^}]*dirname|scontrol +show +job")


def lookup_lines(script: Script) -> list[int]:
    """The lines with something like `dirname "$0"`."""
    if _KNOWS.search(script.code) or not re.search("dirname|%/", script.code):
        return []
    words = (word for command in script.commands for word in command.all_words)
    return sorted({word.line for word in words if _LOOKUP.search(without_single_quotes(word.text))})


def with_own_path(script: Script, path: str) -> tuple[Script, list[str]]:
    """The script with a variable for $0 in those lines, and shell that sets it in the project's folder."""
    numbers, lines = lookup_lines(script), list(script.lines)
    for number in numbers:
        lines[number - 1] = _LOOKUP.sub(lambda match: (match[1] or match[2]) + VARIABLE, lines[number - 1])
    if not numbers:
        return script, []
    return replace(script, text="\n".join(lines)), [f"export {VARIABLE}=$PWD/{shlex.quote(path)}"]
