"""Tell by content whether files have changed. Each is hashed once, and then remembered by `stat`.

A manifest maps each file's name to its size, its modification time and its hash. The hash is empty if the
file could not be read, or if there was no time to read it. Size and time then stand in for it.
"""

import contextlib
import hashlib
import math
import os
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Tuple, Union

from .fingerprints import ITSELF, LITTER, FileInfo, Listing, digest, file_info, list_files, matcher
from .formats import load_fields, save
from .layout import Layout

Manifest = Dict[str, List[Any]]
SIZE, MTIME, HASH, CTIME = range(4)  # The fields of an entry. Only a remembered one has CTIME.
# A file that is written twice within one tick of its file system's clock keeps its times.
SECONDS_PER_TICK = 2
BYTES_WORTH_WAITING_FOR = 1 << 30
SECONDS_BETWEEN_SAVES = 20


class Ignored(NamedTuple):
    """What to leave out of a folder besides litter: some whole paths, and the job's `ignore` patterns."""

    paths: Tuple[str, ...] = ()
    patterns: Tuple[str, ...] = ()


class Difference(NamedTuple):
    """Names of files. `unchecked` ones have their old size and another time, and could not be hashed."""

    changed: List[str]
    added: List[str]
    removed: List[str]
    unchecked: List[str]

    @property
    def is_certain(self) -> bool:
        return bool(self.changed or self.added or self.removed)

    def describe(self, top: str) -> str:
        """Such as `data/a.json has changed, and data/b and 3 more are gone`."""
        kinds = [
            (self.changed, "has changed", "have changed"),
            (self.added, "is new", "are new"),
            (self.removed, "is gone", "are gone"),
        ]
        parts = []
        for names, singular, plural in kinds:
            paths = [top if name == ITSELF else os.path.join(top, name) for name in names]
            if paths:
                parts.append(f"{some_names(paths)} {singular if len(paths) == 1 else plural}")
        return ", and ".join(parts)


def some_names(names: List[str], most: int = 3) -> str:
    shown = names if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def difference(old: Manifest, new: Manifest) -> Difference:
    found = Difference([], [name for name in new if name not in old], [n for n in old if n not in new], [])
    for name, before in old.items():
        now = new.get(name, before)
        if before[HASH] and now[HASH]:
            if before[HASH] != now[HASH]:
                found.changed.append(name)
        elif before[SIZE] != now[SIZE] or (before[MTIME] != now[MTIME] and not before[HASH]):
            found.changed.append(name)
        elif before[MTIME] != now[MTIME]:
            found.unchecked.append(name)
    return found


def manifest_id(manifest: Manifest) -> str:
    return digest([(name, entry[HASH] or entry[:HASH]) for name, entry in manifest.items()])


def hash_file(path: Union[Path, str], should_stop: Callable[[], bool] = lambda: False) -> str:
    """The same as `digest` of its bytes. Empty if it is unreadable or no plain file, or when stopped."""
    hasher = hashlib.sha256()
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb", buffering=0) as stream:
            for piece in iter(lambda: stream.read(1 << 18), b""):
                if should_stop():
                    return ""
                hasher.update(piece)
    except OSError:
        return ""
    return hasher.hexdigest()[:16]


class Contents:
    """The files as one command sees them: it lists each folder once, and hashes at most `budget` bytes."""

    def __init__(
        self, layout: Layout, budget: float = math.inf, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self.layout = layout
        self.budget = budget
        self.should_stop = should_stop
        self._listings: Dict[Tuple[Path, Ignored], Listing] = {}
        self._stamps: Dict[Tuple[Path, Ignored], str] = {}
        self._manifests: Dict[Tuple[Path, Ignored], Manifest] = {}
        self._differences: Dict[Tuple[str, Path, Ignored], Optional[Difference]] = {}

    def leave_out(self, path: Path, ignored: Ignored) -> Callable[[str], Any]:
        """A test of names inside the folder."""
        prefix, is_litter, is_ignored = f"{path}/", matcher(LITTER), matcher(ignored.patterns)
        inside = tuple(other[len(prefix) :] + "/" for other in ignored.paths if other.startswith(prefix))
        top = self.layout.name_of(path) if self.layout.project in path.parents else path.name
        return lambda name: (
            name != ITSELF
            and (is_litter(name) or (name + "/").startswith(inside) or is_ignored(f"{top}/{name}"))
        )

    def _key(self, path: Path, ignored: Ignored) -> Tuple[Path, Ignored]:
        """Runs that differ only in paths outside the folder share its listing."""
        prefix = f"{path}/"
        return path, Ignored(tuple(p for p in ignored.paths if p.startswith(prefix)), ignored.patterns)

    def listing(self, path: Path, ignored: Ignored) -> Listing:
        key = self._key(path, ignored)
        if key not in self._listings:
            self._listings[key] = list_files(path, self.leave_out(path, ignored))
        return self._listings[key]

    def stamp(self, path: Path, ignored: Ignored) -> str:
        """It changes whenever `manifest` may, and it opens no file."""
        key = self._key(path, ignored)
        if key not in self._stamps:
            files = self.listing(path, ignored).files
            self._stamps[key] = digest(list(files.items()) or file_info(self._memo_file(path)))
        return self._stamps[key]

    def manifest(self, path: Path, ignored: Ignored) -> Manifest:
        """What is there now. A folder that is purged, absent or unreadable has what was last seen in it."""
        key = self._key(path, ignored)
        if key not in self._manifests:
            listing, leave_out = self.listing(path, ignored), self.leave_out(path, ignored)
            unseen = tuple(listing.unreadable) if listing.files else ("",)
            entries = self._hash(path, listing.files, lambda name: leave_out(name) or name.startswith(unseen))
            self._manifests[key] = {n: entry[:CTIME] for n, entry in entries.items() if not leave_out(n)}
        return self._manifests[key]

    def code_hashes(self, names: Iterable[str]) -> Dict[str, str]:
        """The hashes of these files of the project. Those that cannot be read are left out."""
        project = self.layout.project
        found = ((name, file_info(os.path.join(project, name))) for name in names)
        files = {name: info for name, info in found if info}
        entries = self._hash(project, files, lambda _: True, "code")
        return {name: entries[name][HASH] for name in files if entries[name][HASH]}

    def since(self, old_id: str, path: Path, ignored: Ignored) -> Optional[Difference]:
        """From a stored manifest to now. None if nothing is known of the files now."""
        key = (old_id, *self._key(path, ignored))
        if key not in self._differences:
            self._differences[key] = self._since(old_id, path, ignored)
        return self._differences[key]

    def _since(self, old_id: str, path: Path, ignored: Ignored) -> Optional[Difference]:
        now = self.manifest(path, ignored)
        if not now:
            return None
        old = now if manifest_id(now) == old_id else self.load(old_id)
        return Difference([ITSELF], [], [], []) if old is None else self.between(old, now, path, ignored)

    def between(self, old: Manifest, new: Manifest, path: Path, ignored: Ignored) -> Difference:
        """The job's `ignore` may have grown since either manifest was made."""
        leave_out = self.leave_out(path, ignored)
        old, new = ({name: entry for name, entry in m.items() if not leave_out(name)} for m in (old, new))
        return difference(old, new)

    def store(self, manifest: Manifest) -> str:
        name = manifest_id(manifest)
        if not self.layout.manifest(name).exists():
            save(self.layout.manifest(name), {"files": manifest})
        return name

    def load(self, name: str) -> Optional[Manifest]:
        return _load_entries(self.layout.manifest(name), CTIME)

    def _memo_file(self, path: Path, purpose: str = "") -> Path:
        return self.layout.known_hashes(purpose or digest(self.layout.name_of(path)))

    def _hash(
        self, top: Path, files: Dict[str, FileInfo], keep: Callable[[str], Any], purpose: str = ""
    ) -> Manifest:
        """Entries for these files, then the remembered ones that `keep` picks. All are remembered."""
        memo_file = self._memo_file(top, purpose)
        memo = _load_entries(memo_file, CTIME + 1) or {}
        unknown = [name for name, info in files.items() if not _is_remembered(memo.get(name), info)]
        is_long = self.budget == math.inf and sum(files[n].size for n in unknown) > BYTES_WORTH_WAITING_FOR
        marker = memo_file.with_suffix(".busy")
        if is_long and self._wait_for(marker):
            return self._hash(top, files, keep, purpose)
        entries = {name: _trusted_entry(memo.get(name), info) for name, info in files.items()}
        entries.update({name: entry for name, entry in memo.items() if name not in files and keep(name)})
        next_save = time.monotonic() + (0 if is_long else math.inf)

        def between_pieces() -> bool:
            nonlocal next_save
            if time.monotonic() >= next_save:
                next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
                with contextlib.suppress(OSError):
                    save(memo_file, {"files": entries})
                    marker.touch()
            return self.should_stop()

        for name in unknown:
            info = files[name]
            if info.size <= self.budget and not self.should_stop():
                self.budget -= info.size
                is_settled = time.time() - info.ctime / 1e9 > SECONDS_PER_TICK
                found = hash_file(top if name == ITSELF else os.path.join(top, name), between_pieces)
                if found:
                    entries[name] = [info.size, info.mtime, found, info.ctime if is_settled else 0]
        with contextlib.suppress(OSError):  # A reader who may not write only has to hash again.
            if entries != memo and self.layout.records.exists():
                save(memo_file, {"files": entries})
            if is_long:
                marker.unlink()
        return entries

    def _wait_for(self, marker: Path) -> bool:
        """Wait while another seed hashes the same files. Returns whether it waited."""
        has_waited = False
        while not self.should_stop():
            info = file_info(marker)
            if not info or abs(time.time() - info.mtime / 1e9) > 3 * SECONDS_BETWEEN_SAVES:
                break
            has_waited = True
            time.sleep(1)
        return has_waited


def _is_remembered(entry: Optional[List[Any]], info: FileInfo) -> bool:
    return bool(entry and entry[HASH] and (entry[SIZE], entry[MTIME], entry[CTIME]) == info)


def _trusted_entry(entry: Optional[List[Any]], info: FileInfo) -> List[Any]:
    """Until a file is hashed again, as after `cp -a` or `chmod`, its size and time vouch for its hash."""
    is_alike = entry and (entry[SIZE], entry[MTIME]) == info[:2]
    return entry if entry and is_alike else [info.size, info.mtime, "", 0]


def _load_entries(path: Path, length: int) -> Optional[Manifest]:
    entries = load_fields(path).get("files")
    if isinstance(entries, dict) and all(isinstance(e, list) and len(e) == length for e in entries.values()):
        return entries
    return None
