"""sbatch's options in Slurm 22.05 to 26.05: how getopt reads them, and the forms of their values.

Each `parse_` function returns None for a value that sbatch refuses.
"""

from __future__ import annotations

import math
import re
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..records.secrets import redact

# A name ends in = if it needs a value, and in ? if it may have one.
_IN_22_05 = """
account= acctg-freq= array= batch= bb= bbf= begin= chdir= cluster= cluster-constraint= clusters= comment=
constraint= container= context= contiguous core-spec= cores-per-socket= cpu-freq= cpus-per-gpu= cpus-per-task=
deadline= delay-boot= dependency= distribution= error= exclude= exclusive? export= export-file=
extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= gpus= gpus-per-node= gpus-per-socket= gpus-per-task=
gres= gres-flags= help hint= hold ignore-pbs input= job-name= kill-on-invalid-dep= licenses= mail-type=
mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network= nice? no-kill? no-requeue
nodefile= nodelist= nodes= ntasks= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket=
ntasks-per-tres= open-mode= output= overcommit oversubscribe parsable partition= power= prefer= priority=
profile= propagate? qos= quiet reboot requeue? reservation= signal= sockets-per-node= spread-job switches=
tasks-per-node= test-only thread-spec= threads-per-core= time= time-min= tmp= uid= usage use-min-nodes verbose
version wait wait-all-nodes= wckey= wrap=
"""
_ADDED_LATER = """
autocomplete= consolidate-segments container-id= external extra= mem-update= oom-kill-step? resources=
resv-ports? runtime= segment= spread-segments stepmgr tres-bind= tres-per-task=
"""
_LETTERS = """
A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error
F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes
n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version
v:verbose W:wait w:nodelist x:exclude
"""
_SYNONYMS = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}


def _table(text: str) -> dict[str, str]:
    """Maps each name to "=", "?" or ""."""
    return {word.rstrip("=?"): word[-1] if word[-1] in "=?" else "" for word in text.split()}


_OLD_NAMES = _table(_IN_22_05)
OPTIONS = _OLD_NAMES | _table(_ADDED_LATER)
SHORT = {word[0]: word[2:] for word in _LETTERS.split()}


@dataclass(frozen=True)
class Directive:
    """One option, under its full name. A name that is not in OPTIONS may be one that a site adds."""

    name: str
    value: str | None
    line: int


@dataclass(frozen=True)
class Problem:
    """A reason why sbatch would refuse the script, with the lint rule that reports it."""

    rule: str
    line: int
    message: str


def read_options(words: Iterable[tuple[int, str]]) -> Iterator[Directive | Problem]:
    """Read (line, word) pairs as getopt does. A value may be the next word, even on a later line."""
    rest = deque(words)
    while rest:
        line, word = rest.popleft()
        if word.startswith("--") and word != "--":
            yield from _read_long(line, word, rest)
        elif word.startswith("-") and word not in ("-", "--"):
            yield from _read_short(line, word, rest)
        elif word != "--" or rest:
            yield Problem("bad-directive", line, _stray_word_message(word))
            while rest and rest[0][0] == line and not rest[0][1].startswith("-"):
                rest.popleft()


def _stray_word_message(word: str) -> str:
    fix = "Write --option=value with no spaces, quote a value that has some, and put # before a comment."
    if "\xa0" in word:
        fix = "Replace its no-break space with a plain one."
    elif word[:1] in "\u2010\u2011\u2012\u2013\u2014\u2212":
        fix = "Replace its typographic dash with - or --."
    return f'sbatch refuses "{redact(word)[:60]}", which is not an option. {fix}'


def _read_long(line: int, word: str, rest: deque[tuple[int, str]]) -> Iterator[Directive | Problem]:
    typed, equals, text = word[2:].partition("=")
    value = text if equals else None
    names = [typed] if typed in OPTIONS else [name for name in OPTIONS if name.startswith(typed)]
    # An abbreviation that only newer versions of Slurm find ambiguous is accepted.
    names = [name for name in names if name in _OLD_NAMES] or names
    if len(names) != 1 and value is None and rest and rest[0][0] == line and rest[0][1][:1] != "-":
        value = rest.popleft()[1]
    if not names:
        yield Directive(typed, value, line)
    elif len(names) > 1:
        choices = ", ".join(f"--{name}" for name in names[:6])
        yield Problem("bad-directive", line, f"--{typed} is ambiguous. Write one in full: {choices}.")
    elif equals and not OPTIONS[names[0]]:
        yield Problem("bad-directive", line, f"--{names[0]} takes no value. Remove it.")
    else:
        yield from _with_value(names[0], value, line, rest)


def _read_short(line: int, word: str, rest: deque[tuple[int, str]]) -> Iterator[Directive | Problem]:
    for offset, letter in enumerate(word[1:], 2):
        if letter not in SHORT:
            yield Problem(
                "bad-directive", line, f"sbatch has no option -{letter}. A long name needs two dashes."
            )
            return
        name = SHORT[letter]
        if OPTIONS[name]:
            yield from _with_value(name, word[offset:] or None, line, rest)
            return
        yield Directive(name, None, line)


def _with_value(
    name: str, value: str | None, line: int, rest: deque[tuple[int, str]]
) -> Iterator[Directive | Problem]:
    if value is None and OPTIONS[name] == "=":
        if not rest:
            yield Problem("bad-directive", line, f"--{name} needs a value. Give one, or remove the line.")
            return
        value_line, value = rest.popleft()
        if value.startswith("--") or (value_line != line and value.startswith("-")):
            message = f"--{name} has no value, so sbatch takes the next option for it. Give it one."
            yield Problem("bad-directive", line, message)
    yield Directive(_SYNONYMS.get(name, name), value, line)


UNLIMITED = 0
GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_KILOBYTES = {"k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}


def parse_minutes(text: str) -> int | None:
    if text.lower() in ("-1", "infinite", "unlimited"):
        return UNLIMITED
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})|([0-9]{1,9})-", text)
    if not match:
        return None
    fields = [int(field) for field in (match[2] or "0").split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = int(match[1] or match[3] or 0) * 86400 + sum(n * u for n, u in zip(fields, units, strict=False))
    return math.ceil(seconds / 60)


def parse_megabytes(text: str) -> int | None:
    match = re.fullmatch(r" *\+?([0-9]{1,18})(?:([kmgt])b?)?", text.lower())
    return (int(match[1]) * _KILOBYTES[match[2] or "m"] + 1023) // 1024 if match else None


def parse_count(text: str) -> int | None:
    return int(text) or None if re.fullmatch(r" *\+?[0-9]{1,9}", text) else None


def parse_node_range(text: str) -> tuple[int, int] | None:
    """The minimum and maximum of --nodes. A step, as in 2-8:2, is ignored."""
    if not re.fullmatch(r"[0-9]{1,9}[kKmM]?(?:[-,:][0-9]{1,9}[kKmM]?)*-?", text):
        return None
    sizes = [int(n) * (1024 if unit else 1) for n, unit in re.findall(r"(?:^|[-,])([0-9]+)([kKmM]?)", text)]
    return sizes[0], max(sizes)


def parse_signal(text: str) -> str | None:
    """The value of --signal as NAME@SECONDS. A number with no name stays. Slurm's default time is 60."""
    match = re.fullmatch(r"(?:[BR]{1,2}:)?(?:SIG)?([A-Z0-9]{1,9})(?:@([0-9]{1,5}))?", text.upper())
    if not match or int(match[2] or 0) > 0xFFFF:
        return None
    names = {str(each.value): each.name.removeprefix("SIG") for each in signal.Signals}
    name = names.get(match[1], match[1])
    is_known = f"SIG{name}" in signal.Signals.__members__ or name.isdecimal()
    return f"{name}@{int(match[2] or 60)}" if is_known else None


@dataclass(frozen=True)
class Array:
    """The value of --array."""

    spans: tuple[range, ...]
    max_running: int | None

    @property
    def size(self) -> int:
        return sum(map(len, self.spans))

    @property
    def seeds(self) -> str:
        """The indices, in the syntax of --seeds."""
        parts = []
        for span in self.spans:
            if len(span) == 1:
                parts.append(f"{span[0]}")
            elif span.step == 1:
                parts.append(f"{span[0]}-{span[-1]}")
            else:
                parts.append(f"{span[0]}-{span[-1]}:{span.step}")
        return ",".join(parts)


def parse_array(text: str) -> Array | None:
    indices, percent, cap = text.partition("%")
    spans = []
    for part in indices.removeprefix("[").removesuffix("]").removesuffix(",").split(","):
        match = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9})(?::(0*[1-9][0-9]{0,8}))?)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            return None
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if percent and not re.fullmatch("[0-9]{1,9}", cap):
        return None
    return Array(tuple(spans), parse_count(cap))


@dataclass(frozen=True)
class GpuRequest:
    """One item of --gres, --gpus or a similar option."""

    option: str
    model: str | None
    count: int

    @property
    def is_slice(self) -> bool:
        """Whether the model is a MIG slice."""
        return bool(re.search(r"\dg\.\d+gb", self.model or "", re.IGNORECASE))


def gpu_requests(directive: Directive) -> Iterator[GpuRequest]:
    for item in directive.value.split(",") if directive.value else ():
        fields = item.removeprefix("gres/").removeprefix("gres:").split(":")
        if directive.name == "gres" and fields.pop(0) != "gpu":
            continue
        number = int(fields.pop()) if fields and re.fullmatch("[0-9]{1,9}", fields[-1]) else 1
        if number:
            yield GpuRequest(directive.name, ":".join(fields) or None, number)
