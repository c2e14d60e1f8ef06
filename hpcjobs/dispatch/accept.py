"""`accept`: keep runs after a change that the user knows to be harmless, and record who said so."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..config.project import Config
from ..errors import InputError
from ..plan.groups import HASH_DIGITS
from ..plan.sweeps import full_key
from ..records.contents import manifest_id, some_names
from ..records.formats import FAILED_AT_EXIT, Acceptances, Failure, load, save
from ..records.layout import Run, names_in, run_label, run_name
from ..records.processes import this_process
from ..records.secrets import redact
from ..records.staleness import UNCHECKED, changed_inputs
from ..records.texts import TextStore
from ..records.usage import COMMAND, FILE, INPUT, PACKAGE, Versions, key_name, key_of, split_key
from ..status.changes import ChangeFinder
from ..status.pulled import states_by_site
from ..status.select import Selection, all_runs, marked_states, select
from ..status.state import LIVE, UNHASHED, Change, RunState
from ..status.states import and_shards, get_states
from ..store.catalog import Catalog, RunRecord
from ..store.combined import CombinedCatalog, open_catalog
from ..store.lock import submit_lock
from ..store.versions import Origin
from .definitions import DefinitionMatcher, report_renamed_jobs
from .renaming import check_renaming, rename_job

log = logging.getLogger("hpcjobs")


@dataclass(frozen=True)
class AcceptRequest:
    """`runs` replace the selection, when `submit` has asked about them. `was` is the job's earlier name."""

    selection: Selection
    note: str = ""
    was: str | None = None
    dry_run: bool = False
    runs: Collection[Run] = ()


@dataclass
class Acceptance:
    """What is accepted for one run: in words, and the versions that count as alike from now on."""

    names: list[str] = field(default_factory=list)
    versions: Versions = field(default_factory=dict)

    def add(self, name: str, key: str, *versions: str) -> None:
        if key not in self.versions:
            self.names.append(name)
        self.versions.setdefault(key, set()).update(versions)

    @property
    def what(self) -> str:
        return some_names(self.names, most=8)


def accept(config: Config, request: AcceptRequest) -> dict[Run, Acceptance]:
    """The picked runs and those upstream of them. Returns those for which something was accepted."""
    if not config.layout.records.exists():
        return {}
    with contextlib.nullcontext() if request.dry_run else submit_lock(config.layout):
        renamed = _rename(config, request) if request.was else {}
        if renamed and request.dry_run:
            return renamed
        matcher = _match_definitions(config, request)
        catalog = Catalog(config.layout, matcher.specs.values(), math.inf)
        runs = request.runs or select(config, catalog, request.selection)
        runs = [*and_shards(catalog, (run for run in runs if not catalog.record(run).is_done)), *runs]
        unchecked = list(_unchecked(config, Catalog(config.layout, matcher.specs.values()), runs))
        found = _accept_changes(config, catalog, runs, {run.job for run in request.runs})
        elsewhere = {} if request.runs or request.was else _across_sites(config, request.selection)
        for run, key in unchecked:
            if run in found and key in found[run].versions:
                raise InputError(
                    f"{key_name(key)} has now been hashed, and is not what {run_label(run)} used. "
                    "Nothing was accepted. If the change is harmless, accept again."
                )
        if not (found or elsewhere or matcher.kept or renamed or request.runs):
            # Only `submit` names a variable that this shell lacks, so that is never accepted along with more.
            found = _accept_changes(config, catalog, runs, config.jobs)
            report_renamed_jobs(config, catalog)
            if not found and request.selection.job:
                return _keep_results(config, catalog, runs, request)
        for run, edit in matcher.kept.items():
            if run not in renamed or edit != "an edit to the command":
                found.setdefault(run, Acceptance()).names.insert(0, edit)
        for run, acceptance in renamed.items():
            found.setdefault(run, Acceptance()).names[:0] = acceptance.names
        if not request.dry_run:
            _save(config, catalog, matcher, found, request.note)
            for home, own in elsewhere.items():
                _keep_versions(config, home, own)
                _save_acceptances(config, home, own, request.note)
    return {run: each for own in elsewhere.values() for run, each in own.items()} | found


def _across_sites(config: Config, selection: Selection) -> dict[Catalog, dict[Run, Acceptance]]:
    """What has changed for runs that were pulled, and what differs between the sites' runs."""
    catalog = open_catalog(config.layout)
    if not isinstance(catalog, CombinedCatalog):
        return {}
    sites = states_by_site(config, catalog, select(config, catalog, selection))
    done = [state for states in sites for state in states.values() if state.record.is_done]
    origins = {catalog.origin(state.record) for state in done}
    found: dict[Catalog, dict[Run, Acceptance]] = {}
    for state in done:
        record, acceptance, origin = state.record, Acceptance(), catalog.origin(state.record)
        for change in state.outdated if state.pulled else ():
            if change.job == record.run.job and split_key(change.key)[0] != COMMAND:
                acceptance.add(change.name, change.key, change.old, change.new)
        for other in (each for each in origins if each.job == origin.job and (each.place or origin.place)):
            for key in (key for key in {**origin.used, **other.used} if split_key(key)[0] != FILE):
                ours, theirs = origin.version(key), other.version(key)
                if ours and theirs and catalog.comparer.differ(origin, other, key):
                    acceptance.add(key_name(key), key, ours, theirs)
        if acceptance.versions:
            found.setdefault(record.catalog, {})[record.run] = acceptance
    return found


def _keep_results(
    config: Config, catalog: Catalog, runs: Collection[Run], request: AcceptRequest
) -> dict[Run, Acceptance]:
    """Call runs done that failed only at exit. That too is never accepted along with more."""
    states = get_states(catalog, runs)
    ends = {run: states[run].record.end for run in runs if states[run].cause == FAILED_AT_EXIT}
    found = {run: Acceptance(["the failure at exit"]) for run in ends}
    if not request.dry_run:
        _save_acceptances(config, catalog, found, request.note)
        for run, end in ends.items():
            if end:
                save(states[run].record.folder / "end.json", end._replace(state="done", cause=None))
    return found


def _rename(config: Config, request: AcceptRequest) -> dict[Run, Acceptance]:
    old, new, catalog = str(request.was), request.selection.job, Catalog(config.layout)
    if not new:
        raise InputError(f"name the job that was {old}, as in: hpcjobs accept JOB --was {old}")
    config.job(new)
    check_renaming(config, catalog, old, new)
    runs = [run._replace(job=new) for run in catalog.runs(old)]
    if not request.dry_run:
        rename_job(config.layout, catalog, old, new)
    return {run: Acceptance([f"its renaming from {old}"]) for run in runs}


def _match_definitions(config: Config, request: AcceptRequest) -> DefinitionMatcher:
    catalog, selection = Catalog(config.layout), request.selection
    given = {_full_name(config, selection.job, key): text for key, text in selection.params.items()}
    if len(selection.only) > 1:
        raise InputError(
            "that name stands for several experiments. Accept each by its number, or name the job."
        )
    if selection.only and (group := selection.only[0][1]):
        given["group"] = group[-HASH_DIGITS:]
    matcher = DefinitionMatcher(config, catalog, given, config.aliases())
    if request.runs:
        return matcher
    everything = get_states(catalog, all_runs(catalog))  # Upstream first.
    picked = get_states(catalog, catalog.runs(selection.job)) if selection.job else everything
    renamed = {request.selection.job} if request.was else set()
    for job in dict.fromkeys(run.job for run in everything):
        specs = (catalog.spec(*run[:2]) for run in everything if run.job == job)
        if any(up[0] in renamed for spec in specs for up in spec.upstream):
            renamed.add(job)  # Its command names the job, or its name follows from that job's.
        is_picked = any(run.job == job for run in picked)
        if job in config.jobs and (is_picked or job in renamed):
            matcher.match(job, may_be_edited=is_picked)
        matcher.refresh(job)
    return matcher


def _full_name(config: Config, job: str | None, key: str) -> str:
    """The key as JOB.PARAMETER. It may also be `group`, or a parameter that only earlier runs have."""
    if key == "group" or job not in config.jobs:
        return key
    try:
        return full_key(config, config.jobs[str(job)], key)
    except InputError:
        return key if "." in key else f"{job}.{key}"


def _unchecked(config: Config, catalog: Catalog, runs: Collection[Run]) -> Iterator[tuple[Run, str]]:
    """What `status` finds too large to hash. The user cannot have known that it has changed."""
    for run, state in marked_states(config, catalog, runs).items():
        yield from ((run, change.key) for change in state.outdated if change.new == UNHASHED)
        files, built_on = state.record.files, state.cause == UNCHECKED and state.record.files.input_snapshot()
        for name in changed_inputs(files, built_on, catalog.contents) if built_on else ():
            yield run, key_of(INPUT, name)


def _accept_changes(
    config: Config, catalog: Catalog, runs: Collection[Run], submitted_jobs: Collection[str]
) -> dict[Run, Acceptance]:
    states, finder = get_states(catalog, runs), ChangeFinder(config, catalog, submitted_jobs)
    origins: dict[str, set[Origin]] = {}
    for state in (state for state in states.values() if state.record.is_done):
        origins.setdefault(state.record.run.job, set()).add(catalog.origin(state.record))
    found = {}
    for run, state in states.items():
        acceptance = _of_run(finder, state)
        if state.record.is_done:
            _among_seeds(acceptance, catalog.origin(state.record), origins[run.job])
        if acceptance.versions:
            found[run] = acceptance
    _warn_of_joined_rows(catalog, {run: each for run, each in found.items() if states[run].record.is_done})
    return found


def _warn_of_joined_rows(catalog: Catalog, found: Mapping[Run, Acceptance]) -> None:
    first: dict[tuple[str, str, str], Origin] = {}
    joined = set()
    for run, acceptance in found.items():
        origin = catalog.origin(catalog.record(run))
        for key in (key for key in acceptance.versions if split_key(key)[0] == FILE and key in origin.used):
            other = first.setdefault((run.job, run.group, key), origin)
            if not any(catalog.comparer.is_covered(other, key, version) for version in origin.versions(key)):
                joined.add((run.job, key_name(key)))
    for job, name in sorted(joined):
        log.warning("the seeds of %s used different versions of %s. Accepted, they share a row.", job, name)


def _of_run(finder: ChangeFinder, state: RunState) -> Acceptance:
    record, acceptance = state.record, Acceptance()
    changes: list[Change] = finder.edits_since_submission(record) if state.state in LIVE else []
    if record.attempts and not record.is_forced:
        origin = finder.catalog.origin(record)
        changes = [*finder.changes(origin), *changes]
        for key, others in finder.comparer.conflicts(origin).items():
            changes += [Change(origin.job, key, other, origin.used[key]) for other in sorted(others)]
        _accept_inputs(acceptance, finder, record)
    for change in changes:
        acceptance.add(change.name, change.key, change.old, change.new)
    return acceptance


def _accept_inputs(acceptance: Acceptance, finder: ChangeFinder, record: RunRecord) -> None:
    files, contents, built_on = record.files, finder.catalog.contents, record.files.input_snapshot()
    with contextlib.suppress(Failure):
        for name in changed_inputs(files, built_on, contents) if built_on else ():
            path = files.inputs()[name]
            manifest = contents.manifest(path, files.ignored)
            finder.comparer.manifests[manifest_id(manifest)] = manifest
            acceptance.add(files.layout.name_of(path), key_of(INPUT, name), manifest_id(manifest))


def _among_seeds(acceptance: Acceptance, origin: Origin, others: Collection[Origin]) -> None:
    """Differences that today's files cannot show: in packages on a node, and in the digests of 0.1.0."""
    packages = [key for key in origin.used if split_key(key)[0] == PACKAGE]
    for other in others:
        for key in packages if origin.usage and other.usage else origin.whole:
            theirs = other.version(key)
            if theirs and origin.versions(key).isdisjoint(other.versions(key)):
                acceptance.add(key_name(key), key, theirs, *origin.versions(key))


def _save(
    config: Config, catalog: Catalog, matcher: DefinitionMatcher, found: Mapping[Run, Acceptance], note: str
) -> None:
    layout = config.layout
    _keep_versions(config, catalog, found)
    for (job, group), spec in matcher.specs.items():
        save(layout.spec(job, group), spec)
    if matcher.kept:
        save(layout.aliases, matcher.aliases)
    _save_acceptances(config, catalog, found, note)


def _keep_versions(config: Config, catalog: Catalog, found: Mapping[Run, Acceptance]) -> None:
    """Store today's files and manifests, so that later ones can be compared with them."""
    comparer = catalog.comparer
    versions = {version for each in found.values() for alike in each.versions.values() for version in alike}
    TextStore(config.layout, config.secret_values).keep(
        (Path(comparer.paths[v]), v) for v in versions & comparer.paths.keys()
    )
    for version in versions & comparer.manifests.keys():
        catalog.contents.store(comparer.manifests[version])


def _save_acceptances(config: Config, catalog: Catalog, found: Mapping[Run, Acceptance], note: str) -> None:
    layout = catalog.layout
    signature = {
        "user": this_process()["user"],
        "date": time.strftime("%Y-%m-%d %H:%M"),
        "note": redact(note, config.secret_values),
    }
    _remove_from_index(catalog, list(found))
    for run, acceptance in found.items():
        record, earlier = catalog.record(run), load(Acceptances, layout.accepted(run))
        entry = signature | {
            "attempt": record.attempts + bool((record.open_rows and not record.is_done) or record.is_forced),
            "what": acceptance.what,
            "versions": {key: sorted(alike) for key, alike in acceptance.versions.items()},
        }
        save(layout.accepted(run), Acceptances([*(earlier.entries if earlier else []), entry]))
    _remove_from_index(catalog, list(found))  # A `status` may have indexed them again meanwhile.


def _remove_from_index(catalog: Catalog, runs: Sequence[Run]) -> None:
    for job in {run.job for run in runs}:
        picked = {(run.group, run_name(run.seed), "done") for run in runs if run.job == job}
        for name in names_in(catalog.layout.index(job)):
            fields = name.split("@")
            if len(fields) > 3 and (fields[0], fields[1], fields[3]) in picked:
                (catalog.layout.index(job) / name).unlink(missing_ok=True)
