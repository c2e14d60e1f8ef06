"""Keep the runs of a job whose command was respelt, or that has gained or lost a parameter.

Such an edit gives every group a new name. An alias leads from that name back to the recorded group, so no
folder moves, and the names of the groups downstream stay as they are.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..config.jobs import Job
from ..config.project import Config
from ..errors import InputError
from ..plan.groups import HASH_DIGITS, Group
from ..plan.resolving import resolve
from ..plan.runs import Plan, describe_runs
from ..records.advice import shell_word
from ..records.contents import some_names
from ..records.formats import Aliases, GroupSpec
from ..records.layout import Run, whole_run
from ..records.value_text import show
from ..status.select import matches
from ..status.state import LIVE
from ..status.states import get_states
from ..store.catalog import Catalog

log = logging.getLogger("hpcjobs")
Definition = Mapping[str, str] | None  # None for a submission of version 0.1.0.


@dataclass(frozen=True)
class RecordedGroup:
    spec: GroupSpec
    runs: Sequence[Run]
    time: float
    definition: Definition


def recorded_groups(catalog: Catalog, job: str, aliases: Aliases) -> list[RecordedGroup]:
    """The job's groups that have made an attempt, the last submitted first."""
    runs: dict[str, list[Run]] = {}
    for run in catalog.runs(job):
        runs.setdefault(run.group, []).append(run)
    found = []
    for group, own in runs.items():
        records = [catalog.record(run) for run in own]
        last = max((r.rows[-1].submission for r in records if r.rows), key=lambda s: s.time, default=None)
        definition = aliases.definitions.get(f"{job}/{group}", last and last.definition)
        if any(record.attempts for record in records):
            found.append(RecordedGroup(catalog.spec(job, group), own, last.time if last else 0, definition))
    return sorted(found, key=lambda group: -group.time)


def _own_params(spec: GroupSpec) -> set[str]:
    return {name for name in spec.params if "." not in name}


def _edit_in_words(old: RecordedGroup, job: Job, new: GroupSpec) -> str:
    added, removed = _own_params(new) - _own_params(old.spec), _own_params(old.spec) - _own_params(new)
    edits = [f"the new parameter {name}={show(new.params[name])}" for name in sorted(added)]
    edits += [f"the removal of the parameter {name}" for name in sorted(removed)]
    if not edits or (old.definition and old.definition["command"] != job.definition["command"]):
        edits.insert(0, "an edit to the script" if job.is_script else "an edit to the command")
    return some_names(edits)


def _may_be_same(old: RecordedGroup, job: Job, new: GroupSpec) -> bool:
    """Whether the groups differ in nothing but the command's text, and in which parameters they have."""
    was = old.spec
    is_same_version = not old.definition or old.definition["version"] == job.definition["version"]
    return (
        is_same_version
        and all(was.params[name] == new.params[name] for name in was.params.keys() & new.params.keys())
        and [tuple(up) for up in was.upstream] == [tuple(up) for up in new.upstream]
        and (was.seeded, was.gathered, was.gate) == (new.seeded, new.gathered, new.gate)
    )


def report_renamed_jobs(config: Config, catalog: Catalog, names: Sequence[str] = ()) -> None:
    """Say so if one of these jobs, or any with no runs, has the definition of a job that is gone."""
    known = catalog.jobs()
    for old in (job for job in known if job not in config.jobs):
        definitions = [group.definition for group in recorded_groups(catalog, old, config.aliases())]
        for new in names or (job for job in config.own_jobs if job not in known):
            if config.jobs[new].definition in definitions:
                log.info(
                    "If %s was called %s, this keeps its runs: hpcjobs accept %s --was %s", *[new, old] * 2
                )


def report_edited_jobs(config: Config, catalog: Catalog, plan: Plan) -> None:
    """Say so if runs start only because their job was edited or renamed."""
    known = catalog.jobs()
    fresh: dict[str, list[Group]] = {}
    for group in dict.fromkeys(plan.groups[run] for run in plan.start if whole_run(run) == run):
        if (
            group.name not in catalog.group_names(group.job.name)
            or not catalog.layout.spec(group.job.name, group.name).exists()
        ):
            fresh.setdefault(group.job.name, []).append(group)
    aliases = config.aliases() if fresh and known else Aliases({}, {})
    for name, groups in fresh.items():
        job = groups[0].job
        if name not in known:
            report_renamed_jobs(config, catalog, [name])
            continue
        last = recorded_groups(catalog, name, aliases)
        edited = [old for old in last if old.definition == last[0].definition != job.definition]
        pairs = ((old, new) for new in groups[:20] for old in edited if _may_be_same(old, job, new.spec))
        if pair := next(pairs, None):
            old, new = pair
            added = sorted(
                n for n in _own_params(new.spec) - _own_params(old.spec) if new.params[n] is not None
            )
            words = [shell_word(f"{n}={show(new.params[n])}") for n in added]
            log.info(
                "%s runs anew after %s. To keep its earlier runs instead, cancel any new ones and type: %s",
                name,
                _edit_in_words(old, job, new.spec),
                " ".join(["hpcjobs accept", name, *words]),
            )


@dataclass
class DefinitionMatcher:
    """Finds the recorded groups that today's definitions stand for. It writes nothing.

    `given` has the KEY=VALUE words by their full names. For a group that lacks the key it gives the value,
    and otherwise it picks groups. `specs` are the descriptions to store. `kept` says what was edited.
    """

    config: Config
    catalog: Catalog
    given: Mapping[str, str]
    aliases: Aliases
    specs: dict[tuple[str, str], GroupSpec] = field(default_factory=dict)
    kept: dict[Run, str] = field(default_factory=dict)

    def match(self, name: str, may_be_edited: bool) -> None:
        """Call it for upstream jobs first. Unless `may_be_edited`, only a renaming upstream is followed."""
        job, recorded = self.config.jobs[name], recorded_groups(self.catalog, name, self.aliases)
        resolved = [(old, new) for old in recorded if (new := self._today(old))]
        taken: dict[str, RecordedGroup] = {}
        for old, new in resolved:
            is_edited = new.name != old.spec.group and _may_be_same(old, job, new.spec)
            is_allowed = may_be_edited or old.definition in (None, job.definition)
            if not (is_edited and is_allowed and self._is_picked(old)):
                continue
            if not self._is_latest(old, resolved):
                if old.definition and old.definition["command"] != job.definition["command"]:
                    log.info(
                        "%s ran an earlier command, and there are later runs. To keep both: %s",
                        describe_runs(old.runs),
                        f"hpcjobs accept {name} group={old.spec.group[-HASH_DIGITS:]}",
                    )
                continue
            rival = taken.setdefault(new.name, old)
            if rival is old:
                self._keep(old, new)
            for gone in sorted(_own_params(old.spec) - _own_params(new.spec)):
                if rival.spec.params.get(gone, old.spec.params[gone]) != old.spec.params[gone]:
                    example = shell_word(f"{gone}={show(old.spec.params[gone])}")
                    raise InputError(
                        f"{name} no longer has {gone}, and its runs differ in that. Say which to keep, "
                        f"as in: hpcjobs accept {name} {example}"
                    )

    def refresh(self, name: str) -> None:
        """A group downstream of one that has gained a parameter shows that parameter too."""
        for old in recorded_groups(self.catalog, name, self.aliases):
            inherited = {
                key: text
                for job, group, _ in old.spec.upstream
                for key, text in self.specs.get((job, group), old.spec).overrides.items()
            }
            params = {
                key if "." in key else f"{job}.{key}": value
                for job, group, _ in old.spec.upstream
                if (job, group) in self.specs
                for key, value in self.specs[job, group].params.items()
            }
            spec = self.specs.get((name, old.spec.group), old.spec)
            if params.keys() - spec.params.keys():
                self.specs[name, spec.group] = spec._replace(
                    params=spec.params | params, overrides=inherited | spec.overrides
                )

    def _today(self, old: RecordedGroup) -> Group | None:
        """The group that today's definition makes of the recorded one's parameters, if it takes them."""
        spec = old.spec
        overrides = {key: text for key, text in self.given.items() if matches(spec, key, text) is None}
        for job, group, _ in spec.upstream:
            overrides |= self.specs.get((job, group), spec).overrides
        overrides |= spec.overrides
        try:
            new = resolve(self.config, spec.job, overrides, spec.gathered or (0,), self.aliases.groups)
            # A default may have changed since.
            moved = {key: value for key, value in spec.params.items() if new.params.get(key, value) != value}
            for key, value in moved.items():
                overrides[key if "." in key else f"{spec.job}.{key}"] = "" if value is None else show(value)
            return (
                resolve(self.config, spec.job, overrides, spec.gathered or (0,), self.aliases.groups)
                if moved
                else new
            )
        except InputError:
            return None

    def _is_picked(self, old: RecordedGroup) -> bool:
        own = (key for key in self.given if key == "group" or key.startswith(f"{old.spec.job}."))
        return all(matches(old.spec, key, self.given[key]) is not False for key in own)

    def _is_latest(self, old: RecordedGroup, resolved: Sequence[tuple[RecordedGroup, Group]]) -> bool:
        """Once a later definition has results, an earlier one is kept only if the user names it."""
        if "group" in self.given:
            return True
        is_named = any(matches(old.spec, key, text) is None for key, text in self.given.items())
        for other, new in resolved:
            is_todays = new.name == other.spec.group
            is_another = not is_named if is_todays else other.definition != old.definition
            if (
                other.time > old.time
                and is_another
                and any(self.catalog.record(r).is_done for r in other.runs)
            ):
                return False
        return True

    def _keep(self, old: RecordedGroup, new: Group) -> None:
        name = old.spec.job
        for param in sorted(_own_params(new.spec) - _own_params(old.spec)):
            if f"{name}.{param}" not in self.given and new.params[param] is not None:
                raise InputError(
                    f"{name} has a new parameter. Say which value its earlier runs had, as in: "
                    f"hpcjobs accept {name} {shell_word(f'{param}={show(new.params[param])}')}"
                )
        if rivals := list(self._with_results(new)):
            if old.definition == new.job.definition:
                return
            log.warning(
                "%s have run anew since the edit, so the earlier runs stay apart from them.",
                describe_runs(rivals),
            )
        else:
            self.aliases.groups[f"{name}/{new.name}"] = old.spec.group
        self.aliases.definitions[f"{name}/{old.spec.group}"] = new.job.definition
        self.specs[name, old.spec.group] = new.spec._replace(group=old.spec.group)
        self.kept |= dict.fromkeys(old.runs, _edit_in_words(old, new.job, new.spec))

    def _with_results(self, new: Group) -> Iterator[Run]:
        runs = [run for run in self.catalog.runs(new.job.name) if run.group == new.name]
        states = get_states(self.catalog, runs)
        if live := [run for run in runs if states[run].state in LIVE]:
            raise InputError(
                f"{describe_runs(live)} are running anew. "
                f"First: hpcjobs cancel {new.job.name} group={new.name[-HASH_DIGITS:]}"
            )
        return (run for run in runs if states[run].record.is_done)
