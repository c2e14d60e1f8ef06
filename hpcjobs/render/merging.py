"""Merge the groups of a sweep into one script: whatever differs among them becomes a shell variable."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..config.text import Text, Variable, as_written
from ..plan.groups import Group, ResolvedValue, Substitution, flag_words


def script_kind(group: Group) -> Hashable:
    """Equal for groups that one script can hold."""
    # Apptainer drops the CR of CR LF from a variable, but not from the script's own text.
    is_alone = group.job.container and _holds_carriage_return(group)
    return (
        group.job.name,
        group.job.resources,
        group.gathered,
        len(group.shards),
        group.name if is_alone else None,
    )


def _holds_carriage_return(group: Group) -> bool:
    texts = [value.text for value in group.values.values() if value]
    texts += [text for word in group.command for s in word if isinstance(s, Substitution) for text in s.words]
    return any("\r" in as_written(text) for text in texts)


class Merger:
    """`group` stands for all of `groups`. `values` gives each variable's text, for each of them in turn."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self.values: dict[str, list[Text]] = {}
        first = groups[0]
        values = {name: self.filled(name, [g.values[name] for g in groups]) for name in first.values}
        self.group = replace(
            first,
            values=values,
            command=tuple(
                tuple(self.part([g.command[w][p] for g in groups]) for p in range(len(word)))
                for w, word in enumerate(first.command)
            ),
            env={name: self.text(name, [g.env[name] for g in groups]) for name in first.env},
            result=self.filled("result", [g.result for g in groups]),
        )

    def text(self, name: str, texts: list[Text], is_optional: bool = False) -> Text:
        if len(set(texts)) == 1:
            return texts[0]
        variable = "HPCJOBS_" + re.sub(r"\W", "_", name).lower()
        while self.values.setdefault(variable, texts) != texts:
            variable += "_"
        return (Variable(variable, name, is_optional),)

    def filled(self, name: str, values: list[ResolvedValue | None]) -> ResolvedValue | None:
        return (
            ResolvedValue(self.text(name, [value.text if value else () for value in values]))
            if any(values)
            else None
        )

    def part(self, parts: list[str | Substitution]) -> str | Substitution:
        slots = [part for part in parts if isinstance(part, Substitution)]
        if not slots or len(set(slots)) == 1:
            return parts[0]
        if slots[0].name == "flags":
            return Substitution("flags", self.flags())
        if slots[0].name == "hydra":
            each = [dict(zip(slot.keys, slot.words, strict=True)) for slot in slots]
            keys = dict.fromkeys(key for slot in slots for key in slot.keys)
            return Substitution(
                "hydra", tuple(self.text(key, [e.get(key, ()) for e in each], True) for key in keys)
            )
        word = self.text(slots[0].name, [slot.words[0] for slot in slots])
        return Substitution(slots[0].name, (word,), all(slot.is_whole_number for slot in slots))

    def flags(self) -> tuple[Text, ...]:
        each = [flag_words(group.job, group.values) for group in self.groups]
        words = []
        for name in (name for name in self.groups[0].values if any(name in found for found in each)):
            values = [group.values[name] for group in self.groups]
            if all(value and not isinstance(value.number, bool) for value in values):
                words.append(flag_words(self.groups[0].job, {name: self.filled(name, values)})[name])
            else:
                words.append(
                    self.text(f"{name}_flag", [found.get(name, ()) for found in each], is_optional=True)
                )
        return tuple(words)
