"""Sort groups into methods and tasks, as a paper's tables and figures show them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..records.columns import TASKS
from ..records.contents import some_names
from ..records.value_text import printable, show
from ..store.experiments import GroupKey
from .labels import EXPERIMENT, UNNAMED, Described, Label, differences, format_label, short_labels

_METHOD_WORDS = ("method", "algo", "algorithm", "agent", "name", "run", "exp", "variant")


def task_parameter(params: Mapping[str, Any]) -> str | None:
    """The parameter that names the task: the job's own if it has one, or else one upstream."""
    names = (
        name for name in params if name.rpartition(".")[2].lower().replace("-", "_") in (*TASKS, "tasks")
    )
    return next((name for name in names if params[name] is not None), None)


def task_of(params: Mapping[str, Any]) -> str:
    return show(params.get(task_parameter(params) or ""))


@dataclass(frozen=True)
class Methods:
    """`names` has each group's method. `aliases` are the other words by which a user may mean one."""

    names: Mapping[GroupKey, str]
    aliases: Mapping[str, set[str]]
    notes: Sequence[str]


def find_methods(groups: Mapping[GroupKey, Described], tasks: Mapping[GroupKey, Collection[str]]) -> Methods:
    """Groups are one method if they share no task, and differ only in that and in what goes with it."""
    traits, varying = _method_traits(groups)
    methods: dict[object, dict[GroupKey, set[str]]] = {}  # Each method's first group, and its tasks so far.
    leaders: dict[GroupKey, GroupKey] = {}
    for key, group in groups.items():
        alike = methods.setdefault((key[0], group.name, *traits[key].items()), {})
        leaders[key] = next((first for first, own in alike.items() if own.isdisjoint(tasks[key])), key)
        alike.setdefault(leaders[key], set()).update(tasks[key])
    labels = short_labels({key: Described(traits[key], groups[key].experiment) for key in leaders.values()})
    titles = job_titles({job for job, _ in groups})
    names = {
        key: _method_name(groups[key], label, titles[key[0]], len(titles) > 1)
        for key, label in labels.of.items()
    }
    uses = Counter(names.values())
    names = {key: name if uses[name] == 1 else f"{titles[key[0]]} {name}" for key, name in names.items()}
    aliases: dict[str, set[str]] = {name: set() for name in names.values()}
    for key, leader in leaders.items():
        group, label = groups[key], labels.of[leader]
        words = {key[0], titles[key[0]], format_label(label), *label.values(), group.number.lstrip("#")}
        aliases[names[leader]] |= words - {""}
    notes = [f"{titles[job]}, {line}" for job in labels.usual for line in labels.usual_line(job)]
    notes += [
        f"{titles[job]} has another {some_names(sorted(own))} for each task" for job, own in varying.items()
    ]
    return Methods({key: names[leader] for key, leader in leaders.items()}, aliases, notes)


def _method_traits(groups: Mapping[GroupKey, Described]) -> tuple[dict[GroupKey, Label], dict[str, set[str]]]:
    """What sets each group apart but for its task, and for each job the parameters that go with the task."""
    traits, varying = differences(groups), dict[str, set[str]]()
    families: dict[tuple[str, str], list[GroupKey]] = {}
    for key, group in groups.items():
        families.setdefault((key[0], group.name), []).append(key)
        traits[key].pop(task_parameter(group.params) or "", None)
    for (job, _), keys in families.items():
        tasks = {key: task_of(groups[key].params) for key in keys}
        for name in {name for key in keys for name in traits[key]}:
            values = {(tasks[key], traits[key].get(name)) for key in keys}
            if len(values) == len(set(tasks.values())) and len({value for _, value in values}) > 1:
                if any(task != value for task, value in values):
                    varying.setdefault(job, set()).add(name)
                for key in keys:
                    traits[key].pop(name, None)
    return traits, varying


def job_titles(jobs: Collection[str]) -> dict[str, str]:
    """A job's name. For a pattern of `--from`, the fixed parts of its path that the others lack."""
    fixed = {job: re.sub(r"(seed)?[_=-]*\{seed\}|\{.*?\}|\*", "", job) for job in jobs}
    words = {job: [part.strip("_-") for part in text.split("/")] for job, text in fixed.items()}
    parts = {job: [part for part in own if part and not part.startswith(".")] for job, own in words.items()}
    shared = set.intersection(*map(set, parts.values())) if len(jobs) > 1 else set()
    titles = {job: "/".join(part for part in own if part not in shared) for job, own in parts.items()}
    is_distinct = len(set(titles.values())) == len(jobs)
    return {job: (title or "results") if is_distinct else job for job, title in titles.items()}


def _method_name(group: Described, label: Label, job: str, has_jobs: bool) -> str:
    if not group.experiment:
        label = {name: show(group.params[name]) for name in _METHOD_WORDS if name in group.params} | label
    words = [
        text if name in (*_METHOD_WORDS, EXPERIMENT) else f"{name}={text}" for name, text in label.items()
    ]
    text = " ".join(word for word in words if word != UNNAMED)
    stands_alone = group.name or not has_jobs or not label.keys().isdisjoint(_METHOD_WORDS)
    return text if text and stands_alone else f"{job} {text}".strip()


class Relabelling:
    """The options `--label OLD=NEW`. They also give the order: what is labelled comes first, as listed."""

    def __init__(
        self, options: Sequence[str], methods: Mapping[str, set[str]], others: Iterable[str]
    ) -> None:
        """`others` are the tasks and the metrics."""
        known = {**{name: set[str]() for name in others}, **methods}
        self.new: dict[str, str] = {}
        for option in options:
            # Either side may have an equals sign of its own.
            cuts = [len(option), *(place for place in reversed(range(len(option))) if option[place] == "=")]
            found = ((cut, _meant(option[:cut], known)) for cut in cuts)
            cut, names = next(((cut, names) for cut, names in found if names), (0, []))
            if len(names) != 1:
                choices = ", ".join(
                    f'"{printable(name)}"' for name in (names or [*{**methods, **known}])[:20]
                )
                problem = "could mean several" if names else "names no method, task or metric here"
                raise InputError(f'--label "{option}" {problem}. Write OLD=NEW, with OLD one of: {choices}.')
            self.new[names[0]] = option[cut + 1 :] or names[0]

    def __call__(self, name: str) -> str:
        return self.new.get(name, name)

    def ordered(self, names: Iterable[str]) -> list[str]:
        places = {name: place for place, name in enumerate(self.new)}
        return sorted(dict.fromkeys(names), key=lambda name: places.get(name, len(places)))


def _meant(word: str, known: Mapping[str, set[str]]) -> list[str]:
    return [word] if word in known else [name for name, aliases in known.items() if word in aliases]
