"""What has changed between what runs used and what is there today."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

from ..config.jobs import Job
from ..config.project import Config
from ..errors import InputError
from ..records.code import CODE_SUFFIXES
from ..records.contents import HASH, Ignored, hash_file, manifest_id
from ..records.fingerprints import ITSELF, file_info
from ..records.formats import CodeList, load
from ..records.layout import Run
from ..records.packages import SitePackages
from ..records.texts import MOST_BYTES_PER_FILE
from ..records.usage import (
    COMMAND,
    DATA,
    FILE,
    IMAGE,
    LOST_USAGE,
    PACKAGE,
    SETTING,
    UNSET,
    VARIABLE,
    image_path,
    key_of,
    split_key,
    variable_version,
)
from ..store.catalog import Catalog, RunRecord
from ..store.versions import Origin
from .state import GONE, UNHASHED, UNREADABLE, Change, RunState, describe_changes
from .states import failed_upstream


def conflict_changes(catalog: Catalog, origin: Origin) -> list[Change]:
    """For each thing that the run used in two versions, or not as submitted: from another to its last."""
    conflicts = catalog.comparer.conflicts(origin).items()
    return [Change(origin.job, key, min(others), origin.used[key]) for key, others in conflicts]


class ChangeFinder:
    """`submitted_jobs` are about to run in this shell. Only for them does an unset variable count.

    Otherwise the user may just be looking from another shell.
    """

    def __init__(self, config: Config, catalog: Catalog, submitted_jobs: Collection[str] = ()) -> None:
        self.config = config
        self.catalog = catalog
        self.comparer = catalog.comparer
        self.layout = catalog.layout
        self.submitted_jobs = submitted_jobs
        self.changes = cache(self._changes)
        self.file_version = cache(self._file_version)
        self._todays_files: dict[str, str] = {}  # By key. Most runs share most files, so this spares work.
        self._data_version = cache(self._read_data_version)
        self._command = cache(
            lambda job: config.jobs[job].definition["command"] if job in config.jobs else None
        )
        self._site_packages = cache(SitePackages)
        self._code_list = cache(lambda name: load(CodeList, self.layout.manifest(name)))

    def mark(self, states: Mapping[Run, RunState]) -> dict[Run, RunState]:
        """The states, which are upstream first, with what has changed since each run used it."""
        marked: dict[Run, RunState] = {}
        for run, state in states.items():
            record = state.record
            if state.state == "pending":
                state = self._with_edits_since_submission(state)
            elif state.state in ("done", "stale", "running") or (
                state.is_gate_closed and record.files.upstream
            ):
                is_own = record.attempts and not (state.state == "running" and not record.is_unfinished)
                changes = self.own_changes(state) if is_own else ()
                if not record.is_done or record.is_forced:
                    begun = (
                        shard
                        for shard in state.shards
                        if shard.record.attempts and not shard.record.is_forced
                    )
                    changes = tuple(
                        dict.fromkeys([*changes, *(c for s in begun for c in self.own_changes(s))])
                    )
                changes += self._edited_command(record)
                if record.files.upstream:
                    upstream = [marked[up] for up in record.files.upstream]
                    not_needed = {up.record.run for up in failed_upstream(record, upstream)}
                    above = (c for up in upstream if up.record.run not in not_needed for c in up.outdated)
                    changes = tuple(dict.fromkeys([*changes, *above]))
                state = state._replace(outdated=changes) if changes else state
            marked[run] = state
        self.comparer.remember()
        return marked

    def own_changes(self, state: RunState) -> tuple[Change, ...]:
        origin = self.catalog.origin(state.record)
        if state.state == "running":
            return tuple(change for change in self.changes(origin) if not origin.is_assumed(change.key))
        return self.changes(origin)

    def _edited_command(self, record: RunRecord) -> tuple[Change, ...]:
        """A run of an earlier command is another run than today's, and must not pass for it."""
        job, group, _ = record.run
        today, was = self._command(job), record.rows[-1].submission.definition if record.rows else None
        if not today or not was or was.get("command") == today:
            return ()
        if self.catalog.aliases.definitions.get(f"{job}/{group}", {}).get("command") == today:
            return ()
        return (Change(job, key_of(COMMAND, ""), "", ""),)

    def _changes(self, origin: Origin) -> tuple[Change, ...]:
        if origin.has_lost_usage and LOST_USAGE not in origin.accepted:
            return (Change(origin.job, LOST_USAGE, "", UNREADABLE),)
        if not origin.usage:
            return ()
        job = self.config.jobs.get(origin.job)
        settings = {key_of(SETTING, name): version for name, version in job.settings.items()} if job else {}
        found = []
        keys = [key for key, version in origin.used.items() if self._todays_files.get(key) != version]
        for key in dict.fromkeys([*keys, *settings, key_of(IMAGE, "")]):
            old = origin.version(key)
            new = old and (settings.get(key) or self._today(origin, job, key))
            if old and new and new != old and not self.comparer.is_covered(origin, key, new):
                is_unchecked = self.comparer.is_unchecked(origin, key, old, new)
                found.append(Change(origin.job, key, old, UNHASHED if is_unchecked else new))
        return tuple(sorted(found, key=lambda change: split_key(change.key)[0] == PACKAGE))

    def _today(self, origin: Origin, job: Job | None, key: str) -> str | None:
        """Today's version, or None if it cannot be known here."""
        kind, name = split_key(key)
        if kind == FILE:
            return self.file_version(name)
        if kind == PACKAGE:
            folder = self._package_folder(origin, job, key)
            site = self._site_packages(folder) if folder else None
            return site.version(name) or GONE if site and site.entries else None
        if kind == VARIABLE:
            return self._variable_version(origin, job, key)
        if kind == DATA:
            return self._data_version(self.layout.project / name, origin.ignored)
        if kind == IMAGE and job and job.container and "image" in job.container.paths:
            with contextlib.suppress(InputError):
                image = self.layout.project / self.config.value(job.container.paths["image"])
                return self._data_version(image_path(image), Ignored())
        return UNSET if kind == SETTING and job else None

    def _file_version(self, name: str) -> str | None:
        path = os.path.join(self.layout.project, name)
        info = file_info(path)
        if not info:
            # A file outside the project, or in a folder of data, may just be on another machine.
            is_in_project = name.endswith(CODE_SUFFIXES) or os.path.isdir(os.path.dirname(path))
            is_searchable = os.access(os.path.dirname(path), os.X_OK) or not os.path.lexists(
                os.path.dirname(path)
            )
            return GONE if is_in_project and is_searchable and not os.path.isabs(name) else None
        if info.size > MOST_BYTES_PER_FILE:
            return (
                self.catalog.contents.manifest(Path(os.path.realpath(path)), Ignored())[ITSELF][HASH] or None
            )
        version = hash_file(path)
        if not version:
            return UNREADABLE
        self.comparer.paths[version] = path
        self._todays_files[key_of(FILE, name)] = version
        return version

    def _read_data_version(self, path: Path, ignored: Ignored) -> str | None:
        manifest = self.catalog.contents.manifest(path, ignored)
        if not manifest:
            return None
        version = manifest_id(manifest)
        self.comparer.manifests[version] = manifest
        return version

    def _variable_version(self, origin: Origin, job: Job | None, key: str) -> str | None:
        name = split_key(key)[1]
        is_exported = job and (job.exported is None or name in job.exported)
        if not is_exported and (job or origin.version(key) == UNSET):
            return None
        if name not in os.environ and origin.job not in self.submitted_jobs:
            return None
        return variable_version(os.environ.get(name))

    def _package_folder(self, origin: Origin, job: Job | None, key: str) -> Path | None:
        """Where the run found the package, or its place in the environment that the job names now."""
        usage = origin.usage
        if not usage or key not in usage.places:
            return None
        folder, environment = self.layout.project / usage.places[key], self._environment(job) if job else None
        if not environment or environment == usage.environment:
            return folder
        if usage.environment and self._top(usage.environment) not in folder.parents:
            return folder
        return min(self._top(environment).glob("lib/python*/site-packages"), default=None)

    def _top(self, environment: str) -> Path:
        """The folder of an environment, which a container names by its Python."""
        path = self.layout.project / environment
        return path.parent.parent if path.parent.name == "bin" else path

    def _environment(self, job: Job) -> str | None:
        setting = job.container.paths.get("python") if job.container else job.venv or job.conda
        with contextlib.suppress(InputError):
            return self.config.value(setting) if setting else None
        return None

    def edits_since_submission(self, record: RunRecord, names: Iterable[str] | None = None) -> list[Change]:
        """Of these files, or of all, those that are no longer as submitted. With a snapshot, none."""
        submission = record.rows[-1].submission if record.rows else None
        code = self._code_list(submission.code) if submission and submission.code else None
        if not code or not submission or submission.snapshot:
            return []
        found = []
        for name in code.hashes if names is None else filter(code.hashes.__contains__, names):
            key, old, new = key_of(FILE, name), code.hashes[name], self.file_version(name)
            if new and new != old and not {old, new} <= record.accepted.get(key, set()):
                origin = self.catalog.origin(record)
                if code.commit:
                    self.comparer.commits[old] = code.commit
                if not origin.ignores(key) and not self.comparer.are_alike(origin, key, old, new):
                    found.append(Change(record.run.job, key, old, new))
        return found

    def _with_edits_since_submission(self, state: RunState) -> RunState:
        record = state.record
        names = [os.path.normpath(word) for word in record.files.spec.named_files]
        if record.attempts and record.usage and not record.is_forced:
            names += [split_key(key)[1] for key in record.usage.versions if split_key(key)[0] == FILE]
        edits = self.edits_since_submission(record, dict.fromkeys(names)) if names else []
        if not edits:
            return state
        warning = f"it will be stale if it starts now: {describe_changes(edits)} changed since submission"
        return state._replace(detail=f"{state.detail}; {warning}")
