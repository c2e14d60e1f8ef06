"""What people know a group by: its number, its name and note, and which edit of its job it ran."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..plan.ordering import upstream_first
from ..records.fingerprints import digest
from ..records.formats import ExperimentList, Submission, load, save
from ..records.layout import shard_of
from ..records.secrets import redact
from ..records.usage import SCRIPT_PARAM

if TYPE_CHECKING:
    from .catalog import Catalog

GroupKey = tuple[str, str]  # A job and one of its groups.
MOST_EDIT_LETTERS = 28
_WORD = re.compile(r"(?:\{\{.*?\}\}|\S)+")


class Experiment(NamedTuple):
    """A recorded group. Nothing is read until it is asked for."""

    experiments: ExperimentIndex
    job: str
    group: str

    @property
    def key(self) -> GroupKey:
        return self.job, self.group

    @property
    def name(self) -> str:
        return str(self.experiments.entry(self.key).get("name", ""))

    @property
    def note(self) -> str:
        return str(self.experiments.entry(self.key).get("note", ""))

    @property
    def number(self) -> int | None:
        """None for a group that was never submitted."""
        return self.experiments.numbers.get(self.key)

    @property
    def time(self) -> float:
        """When it was first submitted, or 0 if no record says."""
        found = self.experiments.submissions(self.job).get(self.group)
        return found[0][0].time if found else 0

    @property
    def definition(self) -> Mapping[str, str] | None:
        """As `Job.definition` was at its last submission. Bare sbatch and version 0.1.0 record none."""
        found = (
            each.definition
            for each, _ in reversed(self.experiments.submissions(self.job).get(self.group, []))
        )
        return self.experiments.catalog.aliases.definitions.get(f"{self.job}/{self.group}") or next(
            filter(None, found), None
        )

    @property
    def edits(self) -> Mapping[str, str]:
        """Such as `command: v2 (--double-q)`, if its job or one upstream has had several definitions."""
        return self.experiments.edits(self.key)


def removal_digest(submission: Submission, job: str, group: str) -> str:
    """A group's name may show its parameters, which `rm` must not leave behind."""
    return digest(f"{submission.token}/{job}/{group}")


class ExperimentIndex:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._submissions: dict[str, dict[str, list[tuple[Submission, int]]]] = {}
        self._own_edits: dict[str, dict[str, dict[str, str]]] = {}
        self._edits: dict[GroupKey, dict[str, str]] = {}

    def get(self, job: str, group: str) -> Experiment:
        return Experiment(self, *self.catalog.same_as.get((job, group), (job, group)))

    @cached_property
    def stored(self) -> ExperimentList:
        return load(ExperimentList, self.catalog.layout.experiments) or ExperimentList({}, 0)

    def _with_other_names(self, key: GroupKey) -> list[GroupKey]:
        return [key, *(other for other, first in self.catalog.same_as.items() if first == key)]

    def entry(self, key: GroupKey) -> Mapping[str, Any]:
        return ChainMap(*(self.stored.groups.get("/".join(each), {}) for each in self._with_other_names(key)))

    def submissions(self, job: str) -> Mapping[str, Sequence[tuple[Submission, int]]]:
        """Each group's submissions, oldest first, with its first row in each."""
        if job not in self._submissions:
            found: dict[str, list[tuple[Submission, int]]] = {}
            for submission in self.catalog.submissions(job):
                for group, row in {group: row for row, group, _, _ in reversed(submission.rows)}.items():
                    found.setdefault(group, []).append((submission, row))
            self._submissions[job] = {group: own for group, own in found.items() if not shard_of(group)}
        return self._submissions[job]

    def _in_order(self) -> list[GroupKey]:
        def first_submitted(key: GroupKey) -> tuple[float, int]:
            found = self.submissions(key[0]).get(key[1])
            return (found[0][0].time, found[0][1]) if found else (0, 0)

        keys = dict.fromkeys(run[:2] for job in self.catalog.jobs() for run in self.catalog.runs(job))
        return sorted([*keys, *self.catalog.same_as], key=first_submitted)

    @cached_property
    def numbers(self) -> dict[GroupKey, int]:
        """In order of submission. They are stored before any group is removed, and so never change."""
        found, last = {}, self.stored.last_number
        for key in self._in_order():
            number = self.entry(key).get("number")
            if not isinstance(number, int):
                number = last = last + 1
            found[key] = number
        return found

    def find(self, word: str) -> list[GroupKey]:
        """The groups that have this name, or this number."""
        if re.fullmatch(r"#?[0-9]{1,9}", word):
            found = [key for key, number in self.numbers.items() if number == int(word.lstrip("#"))]
        else:
            named = (name for name, entry in self.stored.groups.items() if entry.get("name") == word)
            found = [(job, group) for job, _, group in (name.partition("/") for name in named)]
        firsts = dict.fromkeys(self.get(*key).key for key in found)
        return [each for key in firsts for each in self._with_other_names(key)]

    def names(self) -> set[str]:
        return {str(entry["name"]) for entry in self.stored.groups.values() if entry.get("name")}

    def describe(self, keys: Iterable[GroupKey], **texts: str | None) -> None:
        """Store a `name` or a `note`. None leaves it as it is. The caller holds the submit lock."""
        groups = self.stored.groups
        for key in keys:
            groups.setdefault("/".join(key), {}).update(
                {k: text for k, text in texts.items() if text is not None}
            )
        save(self.catalog.layout.experiments, self.stored)

    def with_numbers(self) -> ExperimentList:
        """What is stored, with every group's number. This machine's groups keep the ones they have."""
        own = self.catalog.own
        known = self.stored if own is self.catalog else ExperimentIndex(own).with_numbers()
        groups, last = dict(known.groups), known.last_number
        for name in map("/".join, self.numbers):
            if not isinstance(groups.get(name, {}).get("number"), int):
                last += 1
                groups[name] = {**groups.get(name, {}), "number": last}
        return ExperimentList(groups, last, known.removed)

    def edits(self, key: GroupKey) -> Mapping[str, str]:
        def above(key: GroupKey) -> list[GroupKey]:
            return [(job, group) for job, group, _ in self.catalog.spec(*key).upstream]

        for each in upstream_first([key], lambda key: [] if key in self._edits else above(key)):
            if each not in self._edits:
                inherited = {
                    name if "." in name else f"{up[0]}.{name}": text
                    for up in above(each)
                    for name, text in self._edits.get(up, {}).items()
                }
                self._edits[each] = self._edits_of_job(each[0]).get(each[1], {}) | inherited
        return self._edits[key]

    def _edits_of_job(self, job: str) -> Mapping[str, dict[str, str]]:
        if job not in self._own_edits:
            oldest_first = sorted(self.submissions(job), key=lambda group: self.get(job, group).time)
            known = {group: found for group in oldest_first if (found := self.get(job, group).definition)}
            is_script = any(SCRIPT_PARAM in self.catalog.spec(job, group).values for group in list(known)[:1])
            self._own_edits[job] = _edits(known, is_script)
        return self._own_edits[job]


def _edits(definitions: Mapping[str, Mapping[str, str]], is_script: bool) -> dict[str, dict[str, str]]:
    distinct = {(own.get("command", ""), own.get("params", "")) for own in definitions.values()}
    names = [set(params.split()) for _, params in distinct]
    unshared = set[str]().union(*names) - set.intersection(*names) if names else set()
    words = {command: _words_without(command, unshared) for command, _ in distinct}
    commands = list(dict.fromkeys(words[own.get("command", "")] for own in definitions.values()))
    labels = {
        command: f"v{place + 1}{'' if is_script else _telling_words(command, commands)}"
        for place, command in enumerate(commands)
    }
    has_versions = len({own.get("version") for own in definitions.values()}) > 1
    found: dict[str, dict[str, str]] = {}
    for group, own in definitions.items():
        found[group] = {"version": own.get("version") or "none"} if has_versions else {}
        if len(commands) > 1:
            found[group]["script" if is_script else "command"] = labels[words[own.get("command", "")]]
    return found


def _words_without(command: str, params: Collection[str]) -> tuple[str, ...]:
    """An option that only passes on a new parameter is no edit of its own: the parameter shows it."""
    words: list[str] = []
    for word in _WORD.findall(redact(command)):
        if not any(f"{{{{ {name} }}}}" in word for name in params):
            words.append(word)
        elif word.lstrip("'\"").startswith("{{") and words and words[-1].startswith("-"):
            words.pop()
    return tuple(words)


def _telling_words(command: Sequence[str], commands: Sequence[Sequence[str]]) -> str:
    """The words that the job's first command lacks, or for the first the second, if they are few."""
    other = commands[1 if command == commands[0] and len(commands) > 1 else 0]
    pieces: list[str] = []
    for place, word in enumerate(command):
        if word not in other:
            option = command[place - 1] if place and not word.startswith("-") else ""
            pieces += [option, word] if option.startswith("-") and option in other else [word]
    text = " ".join(pieces)
    return f" ({text})" if text and len(text) <= MOST_EDIT_LETTERS and "{{" not in text else ""
