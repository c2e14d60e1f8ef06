"""Keep sbatch's command, and the job's own, within what Linux will start."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from ..config.text import MAX_VALUE_BYTES, Text
from ..errors import InputError
from ..plan.groups import Group, Substitution
from ..records.layout import Layout
from ..records.run_files import RunFiles
from ..render.shell import fill_command, plain_words, words_of

# Arguments and variables share a quarter of the stack, which is 8 MiB by default. This leaves room for both.
MAX_COMMAND_BYTES = 2_000_000
_OVERHEAD = 9  # Each argument also takes a pointer and a NUL.
_MOST_PATH_BYTES = 4096
_MOST_QUOTED_BYTES = 20  # What quoting can make of one character.


def check_command_sizes(layout: Layout, seeds: Mapping[Group, int | None]) -> None:
    """Check one run of each group. Most commands are too short to need measuring."""
    longest = max([_MOST_PATH_BYTES, *map(len, os.environb.values())])
    for group, seed in seeds.items():
        text, parts = group.command_text, sum(map(len, group.command))
        if (len(text) + parts) * _MOST_QUOTED_BYTES + text.count("$") * longest > MAX_VALUE_BYTES:
            _check_command_size(layout, group, seed)


def _check_command_size(layout: Layout, group: Group, seed: int | None) -> None:
    """Shell code has no limit on the host, where its loops and builtins take any number of words."""
    job = group.job
    try:
        if job.is_shell:
            *parts, last = group.command[0] or ("",)
            parts.append(last.rstrip() if isinstance(last, str) else last)
            words = plain_words(parts) if any(parts) else []
            script = fill_command(parts) if words is None and job.container else ""
        else:
            words, script = [word for item in group.command for word in words_of(item)], ""
    except ValueError:
        return  # Rendering says what is wrong with it.
    variables = RunFiles(layout, group.spec, seed).variables
    sizes = [_size(word, variables) for word in words or ()]
    total = sum(sizes) + _OVERHEAD * len(sizes)
    if len(os.fsencode(script)) > MAX_VALUE_BYTES:
        problem = (
            f"needs a shell in its container, which takes at most {MAX_VALUE_BYTES:,} bytes of it. "
            "Move the shell code into a file, and give that the values as arguments"
        )
    elif max(sizes, default=0) > MAX_VALUE_BYTES:
        problem = f"has a word of more than {MAX_VALUE_BYTES:,} bytes. Put that text in a file"
    elif total > MAX_COMMAND_BYTES:
        slots = (part for item in group.command for part in item if isinstance(part, Substitution))
        name = max(slots, key=lambda slot: len(slot.words), default=Substitution("", ())).name
        advice = "Pass the long values in a file"
        if name.endswith(".outs"):
            advice = f"Give it a list, made with `printf '%s\\n' {{{{ {name} }}}} > {{{{ out }}}}/runs.txt`"
        problem = f"comes to {total:,} bytes, and a program can be given {MAX_COMMAND_BYTES:,}. {advice}"
    else:
        return
    raise InputError(f"{job.command[0].where}: the command of {job.name} {problem}.")


def _size(word: Text, variables: Mapping[str, str]) -> int:
    texts = (p if isinstance(p, str) else variables.get(p.name, os.environ.get(p.name, "")) for p in word)
    return len(os.fsencode("".join(texts)))


def check_dependencies(dependencies: Sequence[str]) -> None:
    """They must fit one argument of sbatch, and the variable in which Slurm gives them to the job."""
    if len(",".join(dependencies)) > MAX_VALUE_BYTES:
        raise ValueError(
            f"a job would wait for {len(dependencies):,} others, which is more than sbatch can be told. "
            "Submit it when the runs before it have ended."
        )
