"""sbatch's options in Slurm 22.05 to 26.05: how getopt reads them, and the forms of their values.

Each `parse_` function returns None for a value that sbatch refuses.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...records.secrets import redact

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
class Fault:
    """A reason why sbatch would refuse the script, with the lint rule that reports it."""

    rule: str
    line: int
    message: str


def read_options(words: Iterable[tuple[int, str]]) -> Iterator[Directive | Fault]:
    """Read (line, word) pairs as getopt does. A value may be the next word, even on a later line."""
    rest = deque(words)
    while rest:
        line, word = rest.popleft()
        if word.startswith("--") and word != "--":
            yield from _read_long(line, word, rest)
        elif word.startswith("-") and word not in ("-", "--"):
            yield from _read_short(line, word, rest)
        elif word != "--" or rest:
            yield Fault("bad-directive", line, _stray_word_message(word))
            while rest and rest[0][0] == line and not rest[0][1].startswith("-"):
                rest.popleft()


def _stray_word_message(word: str) -> str:
    fix = "Write --option=value with no spaces, quote a value that has some, and put # before a comment."
    if "\xa0" in word:
        fix = "Replace its no-break space with a plain one."
    elif word[:1] in "\u2010\u2011\u2012\u2013\u2014\u2212":
        fix = "Replace its typographic dash with - or --."
    return f'sbatch refuses "{redact(word)[:60]}", which is not an option. {fix}'


def _read_long(line: int, word: str, rest: deque[tuple[int, str]]) -> Iterator[Directive | Fault]:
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
        yield Fault("bad-directive", line, f"--{typed} is ambiguous. Write one in full: {choices}.")
    elif equals and not OPTIONS[names[0]]:
        yield Fault("bad-directive", line, f"--{names[0]} takes no value. Remove it.")
    else:
        yield from _with_value(names[0], value, line, rest)


def _read_short(line: int, word: str, rest: deque[tuple[int, str]]) -> Iterator[Directive | Fault]:
    for offset, letter in enumerate(word[1:], 2):
        if letter not in SHORT:
            yield Fault(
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
) -> Iterator[Directive | Fault]:
    if value is None and OPTIONS[name] == "=":
        if not rest:
            yield Fault("bad-directive", line, f"--{name} needs a value. Give one, or remove the line.")
            return
        value_line, value = rest.popleft()
        if value.startswith("--") or (value_line != line and value.startswith("-")):
            message = f"--{name} has no value, so sbatch takes the next option for it. Give it one."
            yield Fault("bad-directive", line, message)
    yield Directive(_SYNONYMS.get(name, name), value, line)
