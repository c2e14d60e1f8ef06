"""`hpcjobs lint`: find what sbatch ignores or refuses, and what would fail after hours in the queue.

To add a rule, write a check under `@rule(NAME, SEVERITY)` and a script that breaks it in
tests/importer/test_lint.py, and describe it in docs/moving.md.
"""

from __future__ import annotations

import math
import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..bash import Command, Word, has_errexit, without_single_quotes
from ..config.resources import Gpu, Resources
from ..config.sites import Site, limit_violations
from ..errors import spelt_out
from ..records.secrets import is_secret_name, redact, written_secrets
from .options import (
    OPTIONS,
    Directive,
    parse_array,
    parse_count,
    parse_megabytes,
    parse_minutes,
    parse_node_range,
    parse_signal,
)
from .own_path import lookup_lines
from .script import Script, parse_apptainer_call


@dataclass(frozen=True)
class LintTarget:
    """A script to check, the folders that it may be submitted from, and the cluster that it is for."""

    script: Script
    folders: tuple[Path, ...]
    site: Site | None = None


class Violation(NamedTuple):
    """What a check yields. One that is not sure is reported as a warning, whatever its rule's severity."""

    line: int
    message: str
    is_sure: bool = True


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    severity: str
    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message} [{self.rule}]"


Check = Callable[[LintTarget], Iterable[Violation]]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    check: Check


def lint_script(target: LintTarget, ignore: Collection[str] = ()) -> list[Finding]:
    script, findings = target.script, []
    is_binary = any(problem.rule == "not-text" for problem in script.problems)
    for rule in RULES:
        if rule.name in ignore or (is_binary and rule.name != "not-text"):
            continue
        for violation in dict.fromkeys(rule.check(target)):
            severity = rule.severity if violation.is_sure else "warning"
            message = spelt_out(redact(violation.message), keep="")
            findings.append(Finding(script.label, violation.line, severity, rule.name, message))
    return sorted(findings, key=lambda finding: finding.line)


def _found_in_reading(name: str, target: LintTarget) -> list[Violation]:
    return [
        Violation(problem.line, problem.message) for problem in target.script.problems if problem.rule == name
    ]


# Reading the script checks these. `@rule` adds all the others.
RULES = [
    Rule(name, "error", partial(_found_in_reading, name))
    for name in ("no-shebang", "crlf", "bom", "not-text", "bad-directive")
]


def rule(name: str, severity: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        RULES.append(Rule(name, severity, check))
        return check

    return register


# Lines that sbatch does not read as their author meant

# Names that people write by mistake, and the option that they mean. No site is known to define them.
_WRONG_NAMES = {
    **dict.fromkeys(("memory", "mem-per-node"), "mem"),
    **dict.fromkeys(("walltime", "time-limit", "timelimit"), "time"),
    **dict.fromkeys(("cpus-per-node", "ncpus"), "cpus-per-task"),
    "name": "job-name",
    "queue": "partition",
    "tasks": "ntasks",
    "workdir": "chdir",
}


def _comment_lines(script: Script) -> Iterator[tuple[int, str]]:
    """The lines that hold only a comment. Those in a here-document belong to another script."""
    for number, line in enumerate(script.lines, 1):
        is_comment = script.shell is None or number in script.shell.comments
        if is_comment and line.lstrip().startswith("#"):
            yield number, line


@rule("late-directive", "error")
def _late_directive(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    for number, line in _comment_lines(script):
        if number > script.body_line and re.match(r"\s*#SBATCH\s+-", line):
            is_invisible = not script.lines[script.body_line - 1].split("#")[0].strip()
            what = "a no-break space, which counts as a command," if is_invisible else "a command"
            message = (
                f"sbatch ignores this, since {what} comes first, on line {script.body_line}. Move it up."
            )
            yield Violation(number, message, script.shell is not None or "<<" not in script.text)


@rule("indented-directive", "error")
def _indented_directive(target: LintTarget) -> Iterator[Violation]:
    for number, line in enumerate(target.script.lines[: target.script.body_line], 1):
        if re.match(r"\s+#SBATCH\s+-", line):
            yield Violation(number, "sbatch ignores an indented directive. Start it in column one.")


@rule("misspelt-directive", "error")
def _misspelt_directive(target: LintTarget) -> Iterator[Violation]:
    """##SBATCH and #!SBATCH pass, because that is how people turn a directive off."""
    script = target.script
    for number, line in enumerate(script.lines[: script.body_line], 1):
        match = re.match(r"(#?)(\s{0,9})([A-Za-z]{5,7}):?\s+--?[A-Za-z]", line)
        if not match or script.is_directive(number) or _edit_distance(match[3].upper(), "SBATCH") > 1:
            continue
        if match[3] == "sbatch" and (not match[1] or match[2] or re.search(r"\.(sh|sbatch|slurm)\b", line)):
            continue  # A call of sbatch, or a comment that shows one.
        start = "".join(match.groups())
        if match[1] and match[2]:
            if match[3].isupper():
                yield Violation(
                    number, f'sbatch ignores "{start}". Write #SBATCH, or ##SBATCH to keep it off.', False
                )
        else:
            # In lower case it may be a plain word, like batch.
            is_sure = not match[3].islower() or sorted(match[3]) == sorted("sbatch")
            yield Violation(number, f'sbatch ignores "{start}". Write #SBATCH.', is_sure)


@rule("unknown-option", "error")
def _unknown_option(target: LintTarget) -> Iterator[Violation]:
    for directive in (d for d in target.script.directives if d.name not in OPTIONS):
        name = directive.name[:60]
        if "\xa0" in name:
            yield Violation(directive.line, f"--{name} holds a no-break space. Replace it with a plain one.")
        elif meant := _intended_option(name):
            yield Violation(directive.line, f'sbatch has no option --{name}. Did you mean "--{meant}"?')
        else:
            message = f"--{name} is not one of Slurm's options. Unless your site adds it, remove it."
            yield Violation(directive.line, message, False)


def _intended_option(name: str) -> str | None:
    """The option that was probably meant."""
    name = name.lower().replace("_", "-").lstrip("-")
    if len(name) < 4:
        max_edits = 0
    elif len(name) < 11:
        max_edits = 1
    else:
        max_edits = 2
    near = sorted(
        (_edit_distance(name, known), known) for known in OPTIONS if abs(len(known) - len(name)) <= max_edits
    )
    return _WRONG_NAMES.get(name) or (near[0][1] if near and near[0][0] <= max_edits else None)


def _edit_distance(one: str, other: str) -> int:
    """The edit distance, where swapping two neighbours is one edit. It is capped at 3."""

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


@rule("other-scheduler", "warning")
def _other_scheduler(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    lines = [number for number, line in _comment_lines(script) if re.match(r"#(PBS|BSUB)\s+-", line)]
    if lines and "ignore-pbs" not in script.options:
        yield Violation(
            lines[0], "sbatch obeys some #PBS and #BSUB lines; hpcjobs reads none. Write them as #SBATCH."
        )


# What the directives ask for

_VARIABLE = re.compile(r"\$[A-Za-z_{(0-9]")
_MAIL = re.compile(
    r"(?i)(^|,)(NONE|ALL|BEGIN|END|FAIL|REQUEUE|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS|TIME_LIMIT)"
)
# Options, the parser of their values, and examples for the message.
_VALUE_FORMS: tuple[tuple[tuple[str, ...], Callable[[str], object], str], ...] = (
    (("time", "time-min"), parse_minutes, "30, 02:00:00 or 1-00:00:00"),
    (("mem", "mem-per-cpu", "mem-per-gpu", "tmp"), parse_megabytes, "32G or 500M, in whole numbers"),
    (("cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node"), parse_count, "4"),
    (("nodes",), parse_node_range, "1 or 2-4"),
    (("array",), parse_array, "0-2, 1,5,9 or 0-99%10"),
    (("signal",), parse_signal, "B:USR1@120"),
    (("mail-type",), _MAIL.search, "END,FAIL"),
)


@rule("variable-in-directive", "error")
def _variable_in_directive(target: LintTarget) -> Iterator[Violation]:
    for directive in target.script.directives:
        value, is_log = directive.value or "", directive.name in ("output", "error")
        fix = "Write it out, or give the option on sbatch's command line."
        if _VARIABLE.search(value) and directive.name not in ("comment", "wrap"):
            if is_log:
                fix += " In a log's name, %u is the user, %j the job and %a the index."
            yield Violation(directive.line, f"sbatch expands no variable in --{directive.name}. {fix}")
        elif value.startswith("~") and (is_log or directive.name in ("chdir", "input")):
            yield Violation(directive.line, f"sbatch does not expand ~ in --{directive.name}. {fix}")


@rule("bad-value", "error")
def _bad_value(target: LintTarget) -> Iterator[Violation]:
    for directive in target.script.directives:
        name, value = directive.name, directive.value or ""
        # Only the last --array reaches the controller, which is what checks it.
        if _VARIABLE.search(value) or (name == "array" and directive != target.script.options.get(name)):
            continue
        for names, parse, example in _VALUE_FORMS:
            if name in names and parse(value) is None:
                yield Violation(
                    directive.line,
                    f'sbatch refuses --{name}="{redact(value)[:60]}". Write it like {example}.',
                )


@rule("missing-unit", "warning")
def _missing_unit(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    memory, time = script.value("mem"), script.value("time")
    if re.fullmatch("[1-9][0-9]?|1[0-9][0-9]", memory):
        yield Violation(
            script.options["mem"].line, f"--mem={memory} is megabytes. Write {memory}G or {memory}M."
        )
    if re.fullmatch("(0?[123468]|12|24|48|72):00", time):  # Common numbers of hours.
        message = f"--time={time} is minutes and seconds. Write {time}:00 for hours, or 00:{time:0>5}."
        yield Violation(script.options["time"].line, message)


@rule("repeated-option", "warning")
def _repeated_option(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    if script.second_component:
        return
    for directive in script.directives:
        last = script.options[directive.name]
        if directive.value != last.value and directive.name != "mail-type":
            yield Violation(directive.line, f"--{last.name} on line {last.line} replaces this one. Keep one.")


def _conflicting(script: Script, *names: str) -> list[Directive]:
    """The directives with these names, if there is more than one."""
    found = sorted((script.options[name] for name in names if name in script.options), key=lambda d: d.line)
    return found if len(found) > 1 else []


def _option_names(found: list[Directive]) -> str:
    return " and ".join(f"--{directive.name}" for directive in found)


@rule("memory-conflict", "error")
def _memory_conflict(target: LintTarget) -> Iterator[Violation]:
    if found := _conflicting(target.script, "mem", "mem-per-cpu", "mem-per-gpu"):
        yield Violation(found[-1].line, f"{_option_names(found)} exclude each other. Keep one.")


@rule("gpu-conflict", "error")
def _gpu_conflict(target: LintTarget) -> Iterator[Violation]:
    script, asked = target.script, target.script.gpus
    for pair in (
        ("cpus-per-task", "cpus-per-gpu"),
        ("ntasks-per-gpu", "gpus-per-task"),
        ("ntasks-per-gpu", "gpus-per-socket"),
    ):
        if found := _conflicting(script, *pair):
            yield Violation(found[-1].line, f"{_option_names(found)} exclude each other. Keep one.")
    totals = {g.option: sum(other.count for other in asked if other.option == g.option) for g in asked}
    if found := _conflicting(script, *totals):
        per_node = totals.get("gpus-per-node") or totals.get("gres", 0)
        models = {frozenset(g.model for g in asked if g.option == option and g.model) for option in totals}
        if "gres" in totals and "gpus-per-node" in totals:
            yield Violation(
                found[-1].line, "--gres=gpu and --gpus-per-node are refused together from 26.05. Keep one."
            )
        elif per_node > totals.get("gpus", per_node) or len(models - {frozenset()}) > 1:
            yield Violation(found[-1].line, f"{_option_names(found)} ask for different GPUs. Keep one.")
        elif "gres" in totals:
            yield Violation(found[-1].line, f"{_option_names(found)} both ask for GPUs. Keep one.", False)


@rule("two-slices", "error")
def _two_slices(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    slices = [gpus for gpus in script.gpus if gpus.is_slice]
    for option in dict.fromkeys(gpus.option for gpus in slices):
        if sum(gpus.count for gpus in slices if gpus.option == option) > 1:
            is_one_task = all(
                script.value(name) in ("", "1") for name in ("ntasks", "ntasks-per-node", "nodes")
            )
            message = "a process can use only one MIG slice. Ask for one larger slice, or for whole GPUs."
            yield Violation(script.options[option].line, message, is_one_task)


@rule("site-limit", "error")
def _site_limit(target: LintTarget) -> Iterator[Violation]:
    """Adds the options one at a time, so that each refusal is reported on the line that causes it."""
    script, site = target.script, target.site
    if site is None or "clusters" in script.options:
        return
    # Each of these can get a job past a partition's limits.
    is_sure = script.options.keys().isdisjoint(("qos", "reservation", "time-min"))
    asked, reported = Resources(mem=1, time=1), set[str]()
    for option, key, value in _resource_requests(script):
        asked = replace(asked, **{key: value})  # type: ignore[arg-type]
        # Slices have a rule of their own.
        for reason in (
            r for r in limit_violations(site, asked) if r not in reported and "one MIG slice" not in r
        ):
            reported.add(reason)
            yield Violation(script.options[option].line, reason, is_sure)
    if array := parse_array(script.value("array")):
        line, largest = script.options["array"].line, max(span[-1] for span in array.spans)
        yield from (
            Violation(line, reason) for reason in limit_violations(site, Resources(mem=1, time=1), array.size)
        )
        if site.max_array and largest >= site.max_array:
            yield Violation(
                line, f"the largest index on {site.name} is {site.max_array - 1}. Use smaller ones."
            )


def _resource_requests(script: Script) -> Iterator[tuple[str, str, object]]:
    """Yields (option, field of Resources, amount for one node)."""
    fewest, nodes = parse_node_range(script.value("nodes")) or (0, 0)
    # Beside --ntasks, --ntasks-per-node is only a ceiling.
    total = parse_count(script.value("ntasks"))
    if total:
        tasks = math.ceil(total / nodes) if nodes else 1
    else:
        tasks = parse_count(script.value("ntasks-per-node")) or 1
    cpus = tasks * (parse_count(script.value("cpus-per-task")) or 1)
    given = {
        "partition": ("partition", "$" not in script.value("partition") and script.value("partition")),
        "time": ("time", 60 * (parse_minutes(script.value("time")) or 0)),
        "nodes": ("nodes", fewest),
        **dict.fromkeys(("cpus-per-task", "ntasks-per-node", "ntasks"), ("cpus", cpus)),
        "mem": ("mem", parse_megabytes(script.value("mem"))),
        "mem-per-cpu": ("mem", cpus * (parse_megabytes(script.value("mem-per-cpu")) or 0)),
    }
    for name, (key, value) in given.items():
        if value and name in script.options:
            yield name, key, value
    for gpus in script.gpus:
        if "$" in (gpus.model or ""):
            continue
        per_node = gpus.count
        if gpus.option == "gpus":  # It counts for the whole job, which Slurm may spread over many nodes.
            per_node = math.ceil(gpus.count / nodes) if nodes else 1
        yield gpus.option, "gpu", Gpu(gpus.model, per_node)


def _logs(script: Script) -> list[tuple[Directive, str]]:
    """The directives that name a log file, each with its path."""
    logs = [(script.options[name], script.value(name)) for name in ("output", "error") if script.value(name)]
    return [(d, path) for d, path in logs if path.lower() not in ("/dev/null", "none") and "$" not in path]


@rule("shared-log", "error")
def _shared_log(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    array = parse_array(script.value("array"))
    if not array or array.size < 2:
        return
    # From 24.11, %b is the index modulo 10.
    has_own_digits = array.size <= 10 and len({n % 10 for span in array.spans for n in span}) == array.size
    unique_letters = "ajJSb" if has_own_digits else "ajJS"
    for directive, path in _logs(script):
        if "\\" in path or not re.search(f"%[0-9]*[{unique_letters}]", path.replace("%%", "")):
            fix = "Remove its backslash, which turns % off" if "\\" in path else "Put %A_%a in its name"
            message = f"every task of the array writes to this one log. {fix}."
            yield Violation(directive.line, message, script.value("open-mode") != "append")


@rule("log-folder", "warning")
def _log_folder(target: LintTarget) -> Iterator[Violation]:
    script, reported = target.script, set()
    for directive, path in _logs(script):
        folder = os.path.dirname(os.path.join(script.value("chdir"), path))
        known = {"%u": os.environ.get("USER", "%u"), "%x": script.value("job-name") or "%x", "%%": "%"}
        folder = re.sub("%.", lambda match: known.get(match[0], match[0]), folder)  # noqa: B023
        if path.endswith("/"):
            yield Violation(
                directive.line, f"--{directive.name} names a folder. Add a file's name, like %x_%j.out."
            )
        elif folder not in reported and not any(os.path.isdir(start / folder) for start in target.folders):
            reported.add(folder)
            fix = "Put the % in the file's name" if "%" in folder else "Make it before you submit"
            message = (
                f"the folder {folder} does not exist here. Slurm opens the log before the script runs, "
                f"and before 23.02 the job then fails without a word. {fix}."
            )
            yield Violation(directive.line, message)


# What the script runs

# Builtins start no process, so `ps` never shows their arguments.
_BUILT_IN = {
    *("export", "local", "declare", "readonly", "typeset", "unset", "read", "set", "echo", "printf"),
    *("test", "[", "[[", ":", "for", "case", ""),
}
_NEVER_FAILING = {"echo", "printf", "date", "hostname", "sleep", "deactivate"}
_PREPARATION = {"module", "ml", "source", ".", "cd", "mkdir", "pwd", "nvidia-smi", "which", "env", "conda"}
_GPU_RENDERING = re.compile(
    r"""render[-_]backend[= ]["']?(?:gpu|cuda|sapien_cuda)\b"""
    r"""|(?:MUJOCO_GL|PYOPENGL_PLATFORM)=["']?egl|VK_(?:ICD_FILENAMES|DRIVER_FILES)=\S{0,300}nvidia_icd"""
)


@rule("shell-syntax", "warning")
def _shell_syntax(target: LintTarget) -> Iterator[Violation]:
    """`bash -n` parses without running. Its message is not shown, since it may quote a secret."""
    if target.script.language not in ("bash", "sh") or "\0" in target.script.text:
        return
    text, env = target.script.text.encode(), {"PATH": os.environ.get("PATH", "")}
    try:
        done = subprocess.run(
            ["bash", "-O", "extglob", "-n"], input=text, env=env, capture_output=True, timeout=10, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return
    if done.returncode and (match := re.search(rb"line (\d+):", done.stderr)):
        line = min(int(match[1]), target.script.text.rstrip("\n").count("\n") + 1)
        yield Violation(line, f"bash cannot parse this. For the reason, type: bash -n {target.script.label}")


@rule("hidden-status", "warning")
def _hidden_status(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    commands = script.commands
    errexit = bool(re.search(r"\s-[a-z]*e", " ".join(script.interpreter)))
    for command in (command for command in commands if command.name == "set"):
        errexit = has_errexit(" ".join(command.texts[1:]), errexit)
    is_handled = any(c.name == "trap" or (c.name == "exit" and c.texts[1:] != ["0"]) for c in commands)
    if not script.shell or errexit or is_handled or not commands:
        return
    last = script.shell.statements[-1]
    quiet = _NEVER_FAILING | _PREPARATION | _BUILT_IN | {"exit"}
    hides_status = last.commands and all(c.name in _NEVER_FAILING or c.name == "exit" for c in last.commands)
    if hides_status and any(command.name not in quiet for command in commands):
        name = last.commands[-1].name
        message = (
            f"this last `{name}` makes the job succeed even if its program failed. Put `set -e` at the top."
        )
        yield Violation(last.line, message)


@rule("own-folder", "warning")
def _own_folder(target: LintTarget) -> Iterator[Violation]:
    message = (
        "sbatch runs a copy of the script, so this is Slurm's spool folder and not the script's own. "
        "Write the path from $SLURM_SUBMIT_DIR, the folder of submission."
    )
    for line in lookup_lines(target.script):
        yield Violation(line, message)


@rule("no-nv", "warning")
def _no_nv(target: LintTarget) -> Iterator[Violation]:
    script = target.script
    commands = script.commands
    calls = [call for call in map(parse_apptainer_call, commands) if call]
    # Accept the option anywhere: it may be in a variable, and some calls need no GPU.
    code = " ".join(command.text for command in commands)
    if calls and script.gpus and not re.search(r"--nv\b|--nvccli|--rocm|(TAINER|LARITY)_NV", code):
        message = "the job has a GPU, which the container sees only with --nv. Add it, unless your site does."
        yield Violation(calls[-1].line, message)


@rule("rendering-on-slice", "error")
def _rendering_on_slice(target: LintTarget) -> Iterator[Violation]:
    if not any(gpus.is_slice for gpus in target.script.gpus):
        return
    script = target.script
    # A branch may be there for another kind of GPU.
    branches = [
        range(s.line, s.last_line + 1)
        for s in (script.shell.statements if script.shell else ())
        if re.match(r"\s*(if|case|test|\[\[?)\s", script.lines[s.line - 1])
    ]
    for words in (c.all_words for c in script.commands if c.name not in ("echo", "printf")):
        for word, after in zip(words, [*words[1:], Word("", 0)], strict=True):
            match = _GPU_RENDERING.search(f"{word.text} {after.text}")
            if match and match.start() < len(word.text):
                message = (
                    "a MIG slice has no Vulkan, EGL or OpenGL. Render on the CPU, or ask for a whole GPU."
                )
                yield Violation(word.line, message, not any(word.line in lines for lines in branches))


def _word_at(command: Command, offset: int) -> Word:
    """The word at an offset in the command's words, joined by spaces."""
    for word in command.words:
        offset -= len(word.text) + 1
        if offset < 0:
            break
    return word


@rule("secret-argument", "error")
def _secret_argument(target: LintTarget) -> Iterator[Violation]:
    fix = "Export it instead, and let the program read its environment"
    functions = target.script.shell.functions if target.script.shell else set()
    runs_in_shell = functions | {"source", ".", "eval"}
    for command in (c for c in target.script.commands if c.name not in _BUILT_IN):
        text = " ".join(command.texts)
        # ${NAME:+yes} and ${#NAME} do not give the value.
        names = re.findall(r"(?<!\\)\$\{?(\w+)\b(?!:?\+)", without_single_quotes(text))
        named = next(filter(is_secret_name, names), None)
        start = min((start for start, _ in written_secrets(text)), default=None)
        if named or start is not None:
            word = _word_at(command, text.index(named) if named else start or 0)
            more = "; APPTAINERENV_NAME reaches a container" if parse_apptainer_call(command) else ""
            what = f"${named}" if named else "a secret"
            message = f"{what} is on a command line, which others can see with ps. {fix}{more}."
            # A function or a $( ) may use the value without passing it to any program.
            is_inner = bool(named) and re.search(rf"\$\([^)]*{named}", word.text)
            yield Violation(word.line, message, not (is_inner or command.name in runs_in_shell))


@rule("secret-in-file", "warning")
def _secret_in_file(target: LintTarget) -> Iterator[Violation]:
    reported = {violation.line for violation in _secret_argument(target)}
    for number, line in enumerate(target.script.lines, 1):
        if number not in reported and any(written_secrets(line)):
            yield Violation(
                number, "a secret is written in the script. Export it before you submit, and remove it here."
            )
