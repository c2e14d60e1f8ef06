"""How a run was made, and whether two versions of something that it used are alike."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..records.contents import Contents, Difference, Ignored, Manifest
from ..records.fingerprints import digest, matcher
from ..records.formats import Usage, load_fields, save
from ..records.processes import output_of
from ..records.run_files import RunFiles
from ..records.texts import MOST_BYTES_PER_FILE, TextStore, masked
from ..records.usage import (
    DATA,
    FILE,
    GATE,
    IMAGE,
    INPUT,
    SETTING,
    UNSET,
    VARIABLE,
    WHOLE,
    Versions,
    key_name,
    key_of,
    split_key,
)
from .syntax import syntax_digest

# The digests in provenance.json, and what messages call them.
WHOLE_NAMES = {"code": "code", "setting": "settings", "image_stamp": "image"}


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """What a run used. Runs that were made alike share one, so what follows from it is worked out once.

    `used` is empty for a run of version 0.1.0, which has only `whole`. `accepted` has the versions that
    someone has declared alike. `gate` is the branch that its gate took. `has_lost_usage` is true for a done
    run whose used.json is damaged. `place` is that of its catalog.
    """

    job: str
    usage: Usage | None
    used: Mapping[str, str]
    whole: Mapping[str, str]
    accepted: Versions
    gate: str | None
    has_lost_usage: bool
    ignored: Ignored
    place: str | None = None

    def version(self, key: str) -> str | None:
        """None if the run did not use it. A setting or an image counts by its absence too."""
        if key == key_of(GATE, ""):
            return self.gate
        is_absent = self.usage and split_key(key)[0] in (SETTING, IMAGE) and not self.ignores(key)
        return self.used.get(key) or self.whole.get(key) or (UNSET if is_absent else None)

    def versions(self, key: str) -> set[str]:
        """The one that it used, and those accepted in its place."""
        return {*filter(None, [self.version(key)]), *self.accepted.get(key, ())}

    def is_assumed(self, key: str) -> bool:
        """Whether it counts only because nothing has reported. A live run may still report."""
        return bool(self.usage and key in self.usage.assumed and key not in self.usage.versions)

    def ignores(self, key: str) -> bool:
        return bool(self.ignored.patterns and matcher(self.ignored.patterns)(key_name(key)))


def origin_of(
    files: RunFiles, usage: Usage | None, accepted: Versions, provenance: Mapping[str, Any], is_done: bool
) -> Origin:
    used = {**usage.assumed, **usage.versions} if usage else {}
    is_ignored, gate = matcher(files.ignore_patterns), provenance.get("gate")
    return Origin(
        job=files.run.job,
        usage=usage,
        used={k: v for k, v in used.items() if not is_ignored(key_name(k))}
        if files.ignore_patterns
        else used,
        whole={
            key_of(WHOLE, name): str(provenance[k]) for k, name in WHOLE_NAMES.items() if provenance.get(k)
        },
        accepted=accepted,
        gate=("passed" if gate.get("passed") else "fell back") if isinstance(gate, dict) else None,
        has_lost_usage=bool(is_done and provenance.get("records_usage") and not usage),
        ignored=Ignored((str(files.layout.root), str(files.layout.records)), files.ignore_patterns),
    )


def _is_sites_own(one: Origin, other: Origin, key: str) -> bool:
    """Whether it is how each site provides its packages, which are compared instead, or a path there."""
    if key in (key_of(SETTING, "modules"), key_of(SETTING, "setup"), key_of(IMAGE, "")):
        return all(
            origin.usage and origin.usage.versions and not origin.usage.assumed for origin in (one, other)
        )
    is_path = all(str(origin.version(key)).startswith(("/", "~/")) for origin in (one, other))
    return is_path and split_key(key)[0] in (VARIABLE, SETTING)


class VersionComparer:
    """Files are alike if their syntax is, and folders if the files that count are."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.layout = contents.layout
        # Today's versions, which no run has stored.
        self.paths: dict[str, str] = {}
        self.manifests: dict[str, Manifest] = {}
        self.commits: dict[str, str] = {}  # Where git has a submitted version that no run has used yet.
        self._conflicts: dict[Origin, dict[str, set[str]]] = {}
        # Each Python writes its trees in its own way.
        self._trees_file = self.layout.known_hashes("trees-{}.{}".format(*sys.version_info))
        self._has_new_trees = False

    def are_alike(self, origin: Origin, key: str, one: str, other: str) -> bool:
        if one == other:
            return True
        kind, name = split_key(key)
        if kind in (DATA, IMAGE, INPUT):
            found = self._difference(origin, key, one, other)
            return found is not None and not any(found)
        return kind == FILE and self._tree(origin, name, one) == self._tree(origin, name, other)

    def is_unchecked(self, origin: Origin, key: str, old: str, new: str) -> bool:
        """Whether they may well be alike, but there was too much to hash."""
        found = self._difference(origin, key, old, new) if split_key(key)[0] in (DATA, IMAGE) else None
        return found is not None and not found.is_certain

    def _difference(self, origin: Origin, key: str, one: str, other: str) -> Difference | None:
        old, new = (self.manifests.get(version) or self.contents.load(version) for version in (one, other))
        path = self.layout.project / split_key(key)[1]
        return self.contents.between(old, new, path, origin.ignored) if old and new else None

    def is_covered(self, origin: Origin, key: str, version: str) -> bool:
        """Whether the run used this version or one like it, or has been accepted for it."""
        return any(self.are_alike(origin, key, own, version) for own in origin.versions(key))

    def differ(self, one: Origin, other: Origin, key: str) -> bool:
        """Whether two runs that both used it are unlike because of it."""
        kind = split_key(key)[0]
        if kind == WHOLE and one.usage and other.usage:
            return False
        if one.place == other.place and kind == INPUT:  # There a changed input makes a run stale.
            return False
        if one.place != other.place and _is_sites_own(one, other, key):
            return False
        if kind == VARIABLE:  # That both were accepted for a third value does not make them alike.
            return one.version(key) not in other.versions(key) and other.version(key) not in one.versions(key)
        return not any(self.is_covered(one, key, version) for version in other.versions(key))

    def conflicts(self, origin: Origin) -> dict[str, set[str]]:
        """For each key, the unlike versions that the run used too, or that were submitted in its place."""
        if origin not in self._conflicts:
            usage, found = origin.usage, {}
            for key in {*usage.earlier, *usage.submitted}.intersection(origin.used) if usage else ():
                others = [*usage.earlier.get(key, []), usage.submitted.get(key)] if usage else []
                if unlike := {v for v in others if v and not self.is_covered(origin, key, v)}:
                    found[key] = unlike
            self._conflicts[origin] = dict(sorted(found.items()))
        return self._conflicts[origin]

    def text(self, origin: Origin, name: str, version: str) -> bytes | None:
        """That version of a file, with secrets masked, if it is still to be had."""
        if (stored := TextStore(self.layout).read(version)) is not None:
            return stored
        data, path = None, self.paths.get(version)
        if path:
            with contextlib.suppress(OSError):
                data = Path(path).read_bytes() if Path(path).stat().st_size <= MOST_BYTES_PER_FILE else None
        elif commit := self.commits.get(version) or (origin.usage and origin.usage.commit):
            text = output_of(["git", "cat-file", "blob", f"{commit}:./{name}"], self.layout.project)
            data = None if text is None else text.encode(errors="surrogateescape")
        return masked(data) if data is not None and digest(data) == version else None

    @cached_property
    def _trees(self) -> dict[str, str]:
        found = load_fields(self._trees_file).get("trees")
        return found if isinstance(found, dict) else {}

    def _tree(self, origin: Origin, name: str, version: str) -> str:
        """A digest of the syntax tree. It is the version itself where there is no text to parse."""
        entry = version + Path(name).suffix
        if entry not in self._trees:
            text = self.text(origin, name, version)
            if text is None:
                return version
            self._trees[entry] = syntax_digest(name, text) or version
            self._has_new_trees = True
        return self._trees[entry]

    def remember(self) -> None:
        """Save the trees' digests, so that the next command need not parse the files again."""
        if self._has_new_trees:
            self._has_new_trees = False
            with contextlib.suppress(OSError):
                save(self._trees_file, {"trees": self._trees})
