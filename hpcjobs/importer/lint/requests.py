"""Checks of what the directives ask for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator

from ...records.secrets import redact
from ..sbatch import values
from ..sbatch.options import Directive
from ..sbatch.script import Script
from .finding import Hit, Subject

_VARIABLE = re.compile(r"\$[A-Za-z_{(0-9]")
_MAIL = re.compile(
    r"(?i)(^|,)(NONE|ALL|BEGIN|END|FAIL|REQUEUE|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS|TIME_LIMIT)"
)
_FORMS: tuple[tuple[tuple[str, ...], Callable[[str], object], str], ...] = (
    (("time", "time-min"), values.minutes, "30, 02:00:00 or 1-00:00:00"),
    (("mem", "mem-per-cpu", "mem-per-gpu", "tmp"), values.megabytes, "32G or 500M, in whole numbers"),
    (("cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node"), values.count, "4"),
    (("nodes",), values.node_range, "1 or 2-4"),
    (("array",), values.array, "0-2, 1,5,9 or 0-99%10"),
    (("mail-type",), _MAIL.search, "END,FAIL"),
)


def variables(subject: Subject) -> Iterator[Hit]:
    for directive in subject.script.directives:
        value, is_log = directive.value or "", directive.name in ("output", "error")
        fix = "Write it out, or give the option on sbatch's command line."
        if _VARIABLE.search(value) and directive.name not in ("comment", "wrap"):
            patterns = " In a log's name, %u is the user, %j the job and %a the index." * is_log
            yield Hit(directive.line, f"sbatch expands no variable in --{directive.name}. {fix}{patterns}")
        elif value.startswith("~") and (is_log or directive.name in ("chdir", "input")):
            yield Hit(directive.line, f"sbatch does not expand ~ in --{directive.name}. {fix}")


def bad_values(subject: Subject) -> Iterator[Hit]:
    for directive in subject.script.directives:
        name, value = directive.name, directive.value or ""
        # The controller reads --array, and so sees only the last.
        if _VARIABLE.search(value) or (name == "array" and directive != subject.script.options.get(name)):
            continue
        for _, parse, example in (form for form in _FORMS if name in form[0]):
            if parse(value) is None:
                yield Hit(
                    directive.line,
                    f'sbatch refuses --{name}="{redact(value)[:60]}". Write it like {example}.',
                )


def slips(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    memory, time = script.value("mem"), script.value("time")
    if re.fullmatch("[1-9][0-9]?|1[0-9][0-9]", memory):
        yield Hit(script.options["mem"].line, f"--mem={memory} is megabytes. Write {memory}G or {memory}M.")
    if re.fullmatch("0?[1-9]:00|[1-9][0-9]:00", time) and int(time[:-3]) in (
        1,
        2,
        3,
        4,
        6,
        8,
        12,
        24,
        48,
        72,
    ):
        message = f"--time={time} is minutes and seconds. Write {time}:00 for hours, or 00:{time:0>5}."
        yield Hit(script.options["time"].line, message)


def repeats(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    for directive in () if script.second_component else script.directives:
        last = script.options[directive.name]
        if directive.value != last.value and directive.name != "mail-type":
            yield Hit(directive.line, f"--{last.name} on line {last.line} replaces this one. Keep one.")


def _clash(script: Script, *names: str) -> list[Directive]:
    found = sorted((script.options[name] for name in names if name in script.options), key=lambda d: d.line)
    return found if len(found) > 1 else []


def _both(found: list[Directive]) -> str:
    return " and ".join(f"--{directive.name}" for directive in found)


def memory_conflicts(subject: Subject) -> Iterator[Hit]:
    if found := _clash(subject.script, "mem", "mem-per-cpu", "mem-per-gpu"):
        yield Hit(found[-1].line, f"{_both(found)} exclude each other. Keep one.")


def gpu_conflicts(subject: Subject) -> Iterator[Hit]:
    script, asked = subject.script, values.gpus(subject.script)
    for pair in (
        ("cpus-per-task", "cpus-per-gpu"),
        ("ntasks-per-gpu", "gpus-per-task"),
        ("ntasks-per-gpu", "gpus-per-socket"),
    ):
        if found := _clash(script, *pair):
            yield Hit(found[-1].line, f"{_both(found)} exclude each other. Keep one.")
    totals = {g.option: sum(other.count for other in asked if other.option == g.option) for g in asked}
    if found := _clash(script, *totals):
        per_node = totals.get("gpus-per-node") or totals.get("gres", 0)
        models = {frozenset(g.model for g in asked if g.option == option and g.model) for option in totals}
        if "gres" in totals and "gpus-per-node" in totals:
            yield Hit(
                found[-1].line, "--gres=gpu and --gpus-per-node are refused together from 26.05. Keep one."
            )
        elif per_node > totals.get("gpus", per_node) or len(models - {frozenset()}) > 1:
            yield Hit(found[-1].line, f"{_both(found)} ask for different GPUs. Keep one.")
        elif "gres" in totals:
            yield Hit(found[-1].line, f"{_both(found)} both ask for GPUs. Keep one.", False)


def two_slices(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    slices = [gpus for gpus in values.gpus(script) if gpus.is_slice]
    for option in dict.fromkeys(gpus.option for gpus in slices):
        if sum(gpus.count for gpus in slices if gpus.option == option) > 1:
            is_one_task = all(
                script.value(name) in ("", "1") for name in ("ntasks", "ntasks-per-node", "nodes")
            )
            message = "a process can use only one MIG slice. Ask for one larger slice, or for whole GPUs."
            yield Hit(script.options[option].line, message, is_one_task)


def _logs(script: Script) -> list[tuple[Directive, str]]:
    logs = [(script.options[name], script.value(name)) for name in ("output", "error") if script.value(name)]
    return [(d, path) for d, path in logs if path.lower() not in ("/dev/null", "none") and "$" not in path]


def shared_logs(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    array = values.array(script.value("array"))
    if not array or array.size < 2:
        return
    # From 24.11, %b is the index modulo 10.
    has_own_digits = array.size <= 10 and len({n % 10 for span in array.spans for n in span}) == array.size
    telling = "ajJS" + "b" * has_own_digits
    for directive, path in _logs(script):
        if "\\" in path or not re.search(f"%[0-9]*[{telling}]", path.replace("%%", "")):
            fix = "Remove its backslash, which turns % off" if "\\" in path else "Put %A_%a in its name"
            message = f"every task of the array writes to this one log. {fix}."
            yield Hit(directive.line, message, script.value("open-mode") != "append")


def log_folders(subject: Subject) -> Iterator[Hit]:
    script, told = subject.script, set()
    for directive, path in _logs(script):
        folder = os.path.dirname(os.path.join(script.value("chdir"), path))
        known = {"%u": os.environ.get("USER", "%u"), "%x": script.value("job-name") or "%x", "%%": "%"}
        folder = re.sub("%.", lambda match: known.get(match[0], match[0]), folder)  # noqa: B023
        if path.endswith("/"):
            yield Hit(
                directive.line, f"--{directive.name} names a folder. Add a file's name, like %x_%j.out."
            )
        elif folder not in told and not any(os.path.isdir(start / folder) for start in subject.folders):
            told.add(folder)
            fix = "Put the % in the file's name" if "%" in folder else "Make it before you submit"
            message = (
                f"the folder {folder} does not exist here. Slurm opens the log before the script runs, "
                f"and before 23.02 the job then fails without a word. {fix}."
            )
            yield Hit(directive.line, message)
