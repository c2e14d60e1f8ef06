"""Labels that tell a job's groups apart. `status` imports this module, so it must stay light."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..plan.groups import HASH_DIGITS
from ..records.value_text import printable, show
from ..store.experiments import Experiment, GroupKey

Label = dict[str, str]
# In a label, the key of a name, a number, or a text that stands for all of it. No parameter is called so.
EXPERIMENT = "\0"
UNNAMED = "unnamed"
LABEL_WIDTH = 56
VALUE_WIDTH = 32


class Described(NamedTuple):
    """What a label is made from. Results from `--from` have no experiment."""

    params: Mapping[str, Any]
    experiment: Experiment | None = None

    @property
    def name(self) -> str:
        return self.experiment.name if self.experiment else ""

    @property
    def number(self) -> str:
        return f"#{self.experiment.number}" if self.experiment and self.experiment.number else ""


def similar_names(names: Iterable[str]) -> Iterator[list[str]]:
    """Sets of names that differ only in letter case, Unicode form or a final dot."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    return (found for found in alike.values() if len(found) > 1)


def _by_job(keys: Iterable[GroupKey]) -> Iterable[list[GroupKey]]:
    jobs: dict[str, list[GroupKey]] = {}
    for key in keys:
        jobs.setdefault(key[0], []).append(key)
    return jobs.values()


def differing_params(groups: Mapping[GroupKey, Mapping[str, Any]]) -> dict[GroupKey, Label]:
    """For each group, the parameters that differ among its job's groups."""
    labels: dict[GroupKey, Label] = {}
    for keys in _by_job(groups):
        names = dict.fromkeys(name for key in keys for name in groups[key])
        differing = [name for name in names if len({show(groups[key].get(name)) for key in keys}) > 1]
        labels |= {key: {n: show(groups[key][n]) for n in differing if n in groups[key]} for key in keys}
    return labels


def _ambiguous(labels: Mapping[GroupKey, Label]) -> list[GroupKey]:
    counts = Counter((key[0], *label.items()) for key, label in labels.items())
    return [key for key, label in labels.items() if counts[(key[0], *label.items())] > 1]


def picking_labels(groups: Mapping[GroupKey, Mapping[str, Any]]) -> dict[GroupKey, Label]:
    """The KEY=VALUE words with which a suggested command picks each group."""
    labels = differing_params(groups)
    jobs = {job for job, _ in _ambiguous(labels)}
    return {
        key: own | ({"group": key[1][-HASH_DIGITS:]} if key[0] in jobs else {}) for key, own in labels.items()
    }


def differences(groups: Mapping[GroupKey, Described]) -> dict[GroupKey, Label]:
    """The parameters that differ among a job's groups, and the edits of its definition."""
    sizes = Counter(job for job, _ in groups)
    traits = {
        key: {**params, **{n: text for n, text in experiment.edits.items() if n not in params}}
        if experiment and sizes[key[0]] > 1
        else params
        for key, (params, experiment) in groups.items()
    }
    return differing_params(traits)


def _numbered(labels: dict[GroupKey, Label], groups: Mapping[GroupKey, Described]) -> dict[GroupKey, Label]:
    """Groups that nothing else tells apart get their number."""
    for key in _ambiguous(labels):
        text = f"{groups[key].number} {labels[key].get(EXPERIMENT, '')}".strip()
        labels[key] = {EXPERIMENT: "", **labels[key]} | {EXPERIMENT: text} if text else labels[key]
    return labels


def full_labels(groups: Mapping[GroupKey, Described]) -> dict[GroupKey, Label]:
    """For programs: each group's name, and all that differs among its job's groups."""
    labels = differences(groups)
    return _numbered(
        {k: ({EXPERIMENT: g.name} if g.name else {}) | labels[k] for k, g in groups.items()}, groups
    )


class ShortLabels(NamedTuple):
    """`usual` says, by job, which values the labels leave out because most groups share them."""

    of: Mapping[GroupKey, Label]
    usual: Mapping[str, str]

    def usual_line(self, job: str) -> list[str]:
        return [self.usual[job]] if job in self.usual else []


def short_labels(groups: Mapping[GroupKey, Described], width: int = LABEL_WIDTH) -> ShortLabels:
    """For people: a group's name, or else what differs. If that is too long, only what is unusual."""
    every, labels, usual = differences(groups), dict[GroupKey, Label](), {}
    for keys in _by_job(groups):
        own = {key: every[key] for key in keys}
        if not groups[keys[0]].experiment:
            labels |= own
            continue
        own = _readable(own)
        by_name: dict[str, list[GroupKey]] = {}
        for key in keys:
            by_name.setdefault(groups[key].name, []).append(key)
        unnamed = by_name.pop("", [])
        is_long = any(len(format_label(own[key])) > width for key in unnamed)
        if is_long:
            own_usual = _usual_values(list(own.values()))
            if own_usual:
                exception = "has a name or says" if by_name else "says"
                usual[keys[0][0]] = f"unless a row {exception} otherwise: {format_label(own_usual)}"
            for key in unnamed:
                unusual = {name: own[key].get(name, "") for name in {**own[key], **own_usual}}
                unusual = {
                    name: text or "(none)"
                    for name, text in unusual.items()
                    if text != own_usual.get(name, "")
                }
                labels[key] = {EXPERIMENT: _fitted(unusual, width, groups[key].number) or "usual values"}
        else:
            labels |= {
                key: {EXPERIMENT: format_label(own[key]) or UNNAMED} if by_name else own[key]
                for key in unnamed
            }
        for name, alike in by_name.items():
            for key, label in differing_params({key: own[key] for key in alike}).items():
                rest = _fitted(label, max(20, width - len(name)), groups[key].number)
                labels[key] = {EXPERIMENT: f"{name} {rest}".strip()}
    return ShortLabels(_numbered({key: labels[key] for key in groups}, groups), usual)


def _usual_values(labels: Sequence[Label]) -> Label:
    names = dict.fromkeys(name for label in labels for name in label)
    commonest = {
        name: Counter(label.get(name, "") for label in labels).most_common(1)[0][0] for name in names
    }
    return {name: text for name, text in commonest.items() if text}


def _fitted(label: Label, width: int, number: str) -> str:
    """As many parameters as fit. The number then leads to the rest, through `diff`."""
    words = [format_label({name: text}) for name, text in label.items()]
    if len(" ".join(words)) <= width:
        return " ".join(words)
    kept = next((n for n in range(len(words), 0, -1) if len(" ".join(words[:n])) <= width - 14), 1)
    more = [f"+{len(words) - kept} more"] if kept < len(words) else []
    return " ".join(filter(None, [number, *words[:kept], *more]))


def _readable(labels: Mapping[GroupKey, Label]) -> dict[GroupKey, Label]:
    names = dict.fromkeys(name for label in labels.values() for name in label)
    short = {name: _short_values({label.get(name, "") for label in labels.values()}) for name in names}
    return {key: {name: short[name][text] for name, text in label.items()} for key, label in labels.items()}


def _short_values(values: set[str]) -> dict[str, str]:
    """With no placeholders, no hashes of groups, and of long paths only the part that differs."""
    plain = {value: _without_codes(value) for value in values}
    paths = [text.split("/") for text in plain.values() if "/" in text]
    if max(map(len, plain.values())) > VALUE_WIDTH and paths:
        shared = shared_length([parts[:-1] for parts in paths])
        plain = {
            v: "…/" + text.split("/", shared)[-1] if shared and "/" in text else text
            for v, text in plain.items()
        }
    half = VALUE_WIDTH // 2
    return {
        value: text if len(text) <= VALUE_WIDTH + 8 else f"{text[:half]}…{text[-half:]}"
        for value, text in plain.items()
    }


def shared_length(paths: Sequence[Sequence[str]]) -> int:
    """How many leading parts they all have in common."""
    return len(list(itertools.takewhile(lambda same: len(set(same)) == 1, zip(*paths, strict=False))))


def _without_codes(value: str) -> str:
    value = re.sub(r"\{\{ ([\w.-]+?)(\.outs?)? \}\}", lambda found: f"<{found[1]}>", value)
    return re.sub(rf"(?:_|/)[0-9a-f]{{{HASH_DIGITS}}}(?=/(seed_|shared|work/)|/?$)", "", value)


def format_label(label: Mapping[str, str]) -> str:
    return " ".join(
        printable(value) if name == EXPERIMENT else f"{name}={printable(value)}"
        for name, value in label.items()
    )


def heading(name: str, names: Collection[str]) -> str:
    """Of a label's column, among the columns `names`."""
    if name != EXPERIMENT:
        return name
    return "experiment_name" if "experiment" in names else "experiment"
