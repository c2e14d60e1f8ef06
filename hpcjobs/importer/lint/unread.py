"""Lines that look like directives, and that sbatch does not take as their author meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..sbatch.options import OPTIONS
from ..sbatch.script import Script
from .finding import Hit, Subject

# What people write from habit or from another scheduler, and no site's plugin is known to add.
_MEANT = {
    **dict.fromkeys(("memory", "mem-per-node"), "mem"),
    **dict.fromkeys(("walltime", "time-limit", "timelimit"), "time"),
    **dict.fromkeys(("cpus-per-node", "ncpus"), "cpus-per-task"),
    "name": "job-name",
    "queue": "partition",
    "tasks": "ntasks",
    "workdir": "chdir",
}


def _comments(script: Script) -> Iterator[tuple[int, str]]:
    """Whole lines. Those in a here-document are another script's."""
    for number, line in enumerate(script.lines, 1):
        is_comment = script.shell is None or number in script.shell.comments
        if is_comment and line.lstrip().startswith("#"):
            yield number, line


def late(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    for number, line in _comments(script):
        if number > script.body_line and re.match(r"\s*#SBATCH\s+-", line):
            is_invisible = not script.lines[script.body_line - 1].split("#")[0].strip()
            what = "a no-break space, which counts as a command," if is_invisible else "a command"
            message = (
                f"sbatch ignores this, since {what} comes first, on line {script.body_line}. Move it up."
            )
            yield Hit(number, message, script.shell is not None or "<<" not in script.text)


def indented(subject: Subject) -> Iterator[Hit]:
    for number, line in enumerate(subject.script.lines[: subject.script.body_line], 1):
        if re.match(r"\s+#SBATCH\s+-", line):
            yield Hit(number, "sbatch ignores an indented directive. Start it in column one.")


def misspelt(subject: Subject) -> Iterator[Hit]:
    """##SBATCH and #!SBATCH are how people turn a directive off."""
    script = subject.script
    for number, line in enumerate(script.lines[: script.body_line], 1):
        match = re.match(r"(#?)(\s{0,9})([A-Za-z]{5,7}):?\s+--?[A-Za-z]", line)
        if not match or script.is_directive(number) or _distance(match[3].upper(), "SBATCH") > 1:
            continue
        if match[3] == "sbatch" and (not match[1] or match[2] or re.search(r"\.(sh|sbatch|slurm)\b", line)):
            continue  # A call of sbatch, or a comment that shows one.
        start = "".join(match.groups())
        if match[1] and match[2]:
            if match[3].isupper():
                yield Hit(
                    number, f'sbatch ignores "{start}". Write #SBATCH, or ##SBATCH to keep it off.', False
                )
        else:
            # In lower case it may be a plain word, like batch.
            is_sure = not match[3].islower() or sorted(match[3]) == sorted("sbatch")
            yield Hit(number, f'sbatch ignores "{start}". Write #SBATCH.', is_sure)


def foreign(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    lines = [number for number, line in _comments(script) if re.match(r"#(PBS|BSUB)\s+-", line)]
    if lines and "ignore-pbs" not in script.options:
        yield Hit(
            lines[0], "sbatch obeys some #PBS and #BSUB lines; hpcjobs reads none. Write them as #SBATCH."
        )


def unknown_options(subject: Subject) -> Iterator[Hit]:
    for directive in (d for d in subject.script.directives if d.name not in OPTIONS):
        name = directive.name[:60]
        if "\xa0" in name:
            yield Hit(directive.line, f"--{name} holds a no-break space. Replace it with a plain one.")
        elif meant := _meant(name):
            yield Hit(directive.line, f'sbatch has no option --{name}. Did you mean "--{meant}"?')
        else:
            message = f"--{name} is not one of Slurm's options. Unless your site adds it, remove it."
            yield Hit(directive.line, message, False)


def _meant(name: str) -> str | None:
    name = name.lower().replace("_", "-").lstrip("-")
    reach = 0 if len(name) < 4 else 1 if len(name) < 11 else 2
    near = sorted(
        (_distance(name, known), known) for known in OPTIONS if abs(len(known) - len(name)) <= reach
    )
    return _MEANT.get(name) or (near[0][1] if near and near[0][0] <= reach else None)


def _distance(one: str, other: str) -> int:
    """Letters added, dropped, changed or swapped. Any number from 3 up is given as 3."""

    def within(one: str, other: str, edits: int) -> bool:
        while one and other and one[0] == other[0]:
            one, other = one[1:], other[1:]
        if not edits or not one or not other:
            return len(one) + len(other) <= edits
        ways = [
            (one[1:], other),
            (one, other[1:]),
            (one[1:], other[1:]),
            (one[1:2] + one[0] + one[2:], other),
        ]
        return any(within(*way, edits - 1) for way in ways)

    return next((edits for edits in range(3) if within(one, other, edits)), 3)
