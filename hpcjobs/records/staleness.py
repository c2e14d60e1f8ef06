"""Whether a run's folder still rests on today's inputs and upstream runs."""

import contextlib
import functools
import json
import os
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Set

from .contents import HASH, MTIME, Contents, hash_file, some_names
from .fingerprints import FILES_IN_AN_OLD_STAMP, ITSELF, digest, file_info, list_files, stamp, stamp_of
from .formats import AttemptEnd, InputSnapshot, Usage, load
from .layout import run_label
from .result_files import fixed_part
from .run_files import RunFiles, is_written, names_inside
from .usage import INPUT, Versions, accepted_versions, key_of

UNLIT = "its policy saw frames that were drawn in software, with most things unlit"
# Raise it when `find_staleness` learns a new cause, so that every done run is checked once more.
STAT_DIGEST_VERSION = 3
UNCHECKED = "input-unchecked"


class Staleness(NamedTuple):
    """With the cause UNCHECKED, an input was too large to hash here, and the run may well be valid."""

    cause: str
    detail: str


@functools.lru_cache(4096)
def _cached_digest(*facts: Any) -> str:
    return digest((STAT_DIGEST_VERSION, facts))


def stat_digest(files: RunFiles, upstream: Dict[str, int], contents: Contents) -> str:
    """A digest of what `stat` says of the upstream attempts, the inputs and the outputs. It opens no file.

    While it stays the same, a done run needs no further check.
    """
    spec, layout = files.spec, files.layout
    inputs = [contents.stamp(path, files.ignored) for path in files.inputs().values()] if spec.inputs else []
    out, inside = layout.out_text(files.run), names_inside((*spec.outputs, fixed_part(spec.result)))
    if inside:
        outputs: List[Any] = [is_written(out + name) for name in inside]
    else:
        outside = files.outside_outputs()
        outputs = [stamp(p) if n in outside else is_written(p) for n, p in files.outputs().items()]
    has_folder = bool(inside and outputs[0]) or os.path.isdir(out)
    # A run whose records were removed counts its attempts from 1 again.
    starts = [
        file_info(layout.attempt_text(up, upstream[run_label(up)]) + "/start.json") for up in files.upstream
    ]
    return _cached_digest(
        *sorted(upstream.items()), tuple(starts), tuple(inputs), tuple(outputs), spec.result, has_folder
    )


def upstream_attempts(files: RunFiles) -> Dict[str, int]:
    return {run_label(up): files.layout.attempts(up) for up in files.upstream}


def upstream_contents(files: RunFiles, upstream: Dict[str, int]) -> Dict[str, str]:
    """The digest of what each upstream attempt made, where it is known."""
    folders = {run_label(up): files.layout.attempt(up, upstream[run_label(up)]) for up in files.upstream}
    ends = {label: load(AttemptEnd, folder / "end.json") for label, folder in folders.items()}
    return {label: end.content for label, end in ends.items() if end and end.content}


def redone_upstream(files: RunFiles, built_on: InputSnapshot, upstream: Dict[str, int]) -> List[str]:
    began = files.upstream_start_times(upstream)
    return [
        label
        for label, attempt in upstream.items()
        if built_on.upstream.get(label) != attempt
        or (label in began and built_on.began.get(label, began[label]) != began[label])
    ]


def find_staleness(files: RunFiles, upstream: Dict[str, int], contents: Contents) -> Optional[Staleness]:
    built_on = files.input_snapshot()
    if built_on is None:
        return Staleness("damaged-record", f"{files.layout.record(files.run)}/basis.json cannot be read")
    redone = redone_upstream(files, built_on, upstream)
    made = upstream_contents(files, upstream) if redone else {}
    for label in redone:
        if label not in made or made[label] != (built_on.made or {}).get(label):
            return Staleness("upstream-redone", f"{label} has run again since")
    if built_on.result and files.spec.result not in (None, built_on.result):
        return Staleness("result-changed", "the job now names another file as its result")
    if saw_unlit_frames(_last_result(files, built_on)):
        return Staleness("unlit-frames", UNLIT)
    changes = changed_inputs(files, built_on, contents).values()
    return min(changes, key=lambda change: change.cause == UNCHECKED, default=None)


def changed_inputs(files: RunFiles, built_on: InputSnapshot, contents: Contents) -> Dict[str, Staleness]:
    """By the inputs' declared names."""
    accepted = accepted_versions(files.layout, files.run, built_on.first) if files.spec.inputs else {}
    found = {
        name: _input_change(files, built_on, name, path, accepted.get(key_of(INPUT, name), set()), contents)
        for name, path in files.inputs().items()
    }
    return {name: change for name, change in found.items() if change}


def _input_change(
    files: RunFiles, built_on: InputSnapshot, name: str, path: Path, accepted: Set[str], contents: Contents
) -> Optional[Staleness]:
    own, top = (built_on.manifests or {}).get(name), files.layout.name_of(path)
    differences = [contents.since(old, path, files.ignored) for old in filter(None, [own, *accepted])]
    if any(found is None or not any(found) for found in differences):
        return None
    if not own and name not in files.spec.inputs:  # A further match of a pattern.
        return Staleness("input-changed", f"{top} is new")
    if not own and _is_as_before(files, built_on, name, path, contents):
        return None
    for found in differences:
        if found and not found.is_certain:
            names = some_names([top if name == ITSELF else f"{top}/{name}" for name in found.unchecked])
            return Staleness(UNCHECKED, f"{names} was copied or touched, and could not be hashed here")
    if not own or not differences[0]:
        return Staleness("input-changed", f"{top} has changed since")
    detail = differences[0].describe(top)
    if differences[0].added:
        detail += f". If that does not matter, list it under `ignore` in {files.run.job}"
    return Staleness("input-changed", detail)


def _is_as_before(
    files: RunFiles, built_on: InputSnapshot, name: str, path: Path, contents: Contents
) -> bool:
    """For an input with no manifest: it was declared after the run, or version 0.1.0 recorded it."""
    listing = contents.listing(path, files.ignored).files
    now: Dict[str, Any] = listing or contents.manifest(path, files.ignored)
    times = [entry[MTIME] / 1e9 for entry in now.values()]
    if name not in built_on.inputs or not now:
        return max(times, default=0) <= built_on.time
    old_stamp, old_content = built_on.inputs[name]
    ours = files.ignored.paths
    with_litter = list_files(path, lambda inside: f"{path}/{inside}" in ours).files
    if old_stamp in (stamp_of(each, FILES_IN_AN_OLD_STAMP) for each in (now, with_litter)):
        return max(times[FILES_IN_AN_OLD_STAMP:], default=0) <= built_on.time
    if not old_content:
        return False
    manifest = contents.manifest(path, files.ignored)
    hashes = {inside: entry[HASH] for inside, entry in manifest.items()}
    littered = [
        (inside, hashes[inside] if inside in hashes else hash_file(path / inside)) for inside in with_litter
    ]
    return old_content in (digest(list(hashes.items())), digest(littered))


def _last_result(files: RunFiles, built_on: InputSnapshot) -> Any:
    """The latest result that an attempt has recorded since `built_on` was taken, or None."""
    result, number = None, built_on.first
    while files.layout.attempt(files.run, number).exists():
        with contextlib.suppress(OSError, ValueError, RecursionError):
            path = files.layout.attempt(files.run, number) / "result.json"
            # Only eval-rollout's are of interest. A user's own may be too large to parse.
            result = json.loads(path.read_bytes()) if path.stat().st_size < 16 << 20 else None
        number += 1
    return result


def saw_unlit_frames(result: Any) -> bool:
    """Whether this is a score of eval-rollout from before it repaired the lighting and recorded `render`."""
    meta = result.get("_meta") if isinstance(result, dict) else None
    if not isinstance(meta, dict) or "policy_digest" not in meta or "render" in meta:
        return False
    return meta.get("render_backend") == "cpu" and meta.get("obs_mode") in ("rgb", "state+rgb")


def provenance_digest(provenance: Dict[str, Any], usage: Optional[Usage], accepted: Versions) -> str:
    """Runs that were made alike share it, so that the records of one can stand for all of them."""
    gate = provenance.get("gate")
    traits = [provenance.get(key) for key in ("code", "image_stamp", "setting")]
    branch = [gate.get("passed")] if isinstance(gate, dict) else False
    facts: List[Any] = [traits, branch]
    if usage or accepted:
        facts += [usage and usage._replace(written=[]), {key: sorted(v) for key, v in accepted.items()}]
    return digest(facts)[:10]


def index_summary(seconds: float, provenance_digest: str) -> str:
    """The end of a done run's index entry."""
    return f"{max(0, round(seconds))}@{provenance_digest}"
