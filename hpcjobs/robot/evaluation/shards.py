"""One seed's episodes over several array tasks: each task's share, its file, and the merging of those.

The supervisor sets HPCJOBS_SHARD for a shard, and HPCJOBS_SHARD_OUTS for the run that merges them.
"""

import json
import os
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..program import RobotError, make_folder, write_json
from .checkpoints import Candidate
from .episodes import choose_videos
from .groups import IN_DIST, EvalGroup, batches
from .results import EpisodeRecord, Scores

FORMAT_VERSION = 1
# Each shard may have its own working folder, and find the same files there under other paths. Whether
# their code was alike is for the records to say, which know what is a comment and what was accepted.
_MAY_DIFFER = ("checkpoint", "dataset", "policy_digest", "warnings", "fast_path")


@dataclass(frozen=True)
class Shard:
    """`number` counts from 1."""

    number: int
    count: int

    def share(self, groups: Sequence[EvalGroup], together: int) -> list[EvalGroup]:
        """The shards take turns. `together` groups stay in one batch, as they would be without shards."""
        own = list(batches(groups, together))[self.number - 1 :: self.count]
        return [group for batch in own for group in batch]


def this_shard() -> Shard | None:
    number, _, count = os.environ.get("HPCJOBS_SHARD", "").partition("/")
    return Shard(int(number), int(count)) if number else None


def shard_folders(out: Path) -> list[Path]:
    """Return the folders to merge, or none if this run is to play its episodes itself. `out` is its own."""
    names = filter(None, os.environ.get("HPCJOBS_SHARD_OUTS", "").split(os.pathsep))
    return [Path(os.path.normpath(out.absolute() / name)) for name in names]


def write_shard(path: Path, candidates: Sequence[Candidate], parts: Mapping[str, Scores]) -> None:
    """The file has none of a result's figures, so that nothing can take it for a whole seed's."""
    stored = {name: asdict(scores) for name, scores in parts.items()}
    content = {"version": FORMAT_VERSION, "checkpoints": list(map(asdict, candidates)), "parts": stored}
    write_json(path, {"_shard": content})


class MergedShards:
    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self._contents = list(map(_read, files))
        self.candidates = [Candidate(**fields) for fields in self._contents[0]["checkpoints"]]
        if any(content["parts"].keys() != self._contents[0]["parts"].keys() for content in self._contents):
            raise RobotError("the shards found different checkpoints. Submit the seed again with --force.")

    def scores(self, part: str, videos: int, folder: Path) -> Scores:
        """Join one part of all the shards, and copy to `folder` the videos that one run would have made."""
        shares = [content["parts"][part] for content in self._contents]
        _check_alike([share["meta"] for share in shares])
        found = [
            (EpisodeRecord(**fields), file.parent / part)
            for share, file in zip(shares, self._files, strict=True)
            for fields in share["records"]
        ]
        found.sort(key=lambda pair: (pair[0].task, pair[0].split == IN_DIST, pair[0].group, pair[0].rollout))
        records, planned = [record for record, _ in found], shares[0]["planned"]
        if not len(records) == len({(*record.group_key, record.rollout) for record in records}) == planned:
            raise RobotError(
                f"the shards hold {len(records)} episodes, and not each of the {planned} once. "
                "Submit the seed again with --force."
            )
        kept = set(choose_videos(records, Counter(), videos))
        for number, (record, source) in enumerate(found):
            if record.video and number in kept:
                make_folder((folder / record.video).parent)
                shutil.copyfile(source / record.video, folder / record.video)
            else:
                records[number] = replace(record, video=None)
        return Scores(records, planned, shares[0]["splits"], shares[0]["meta"])


def _read(file: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())["_shard"]
    except (OSError, ValueError, KeyError) as error:
        raise RobotError(f"{file} is not a whole shard. Submit the seed again with --force.") from error
    if content["version"] > FORMAT_VERSION:
        raise RobotError(f"{file} was written by a later hpcjobs. Upgrade.")
    return content


def _check_alike(metas: Sequence[dict[str, Any]]) -> None:
    first = metas[0]
    for number, meta in enumerate(metas, 1):
        if meta["warnings"]:
            raise RobotError(
                f"in shard {number}, {meta['warnings'][0]} The other shards cannot be trusted. "
                "Submit the seed again with plain=true and --force."
            )
        for key in (
            key for key in first | meta if key not in _MAY_DIFFER and first.get(key) != meta.get(key)
        ):
            raise RobotError(
                f"shard 1 has the {key} {first.get(key)}, and shard {number} has {meta.get(key)}. "
                "Submit the seed again with --force."
            )
