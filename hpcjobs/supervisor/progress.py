"""Tell from its logs and files whether a run gets further from one time limit to the next.

A program may keep its state anywhere, so every doubt counts as progress.
"""

import contextlib
import re
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Set

from ..records.code import checkpoints_written
from ..records.fingerprints import LITTER, LOGS, list_files, matcher
from ..records.formats import AttemptEnd, AttemptStart, Failure, load
from ..records.run_files import RunFiles

BYTES_READ = 1 << 18  # Of each end of an attempt's log.
_UNITS = r"(?:step|epoch|iter|iteration|episode|update|frame|timestep)s?"
# "global_step=12", "Epoch [3/50]", "| total_timesteps | 2048 |", or a progress bar's "12/500".
COUNTER = re.compile(rf"(?i)(?<![a-z_])([a-z_]{{0,20}}{_UNITS})['\"]?[ :=|\[#]+(\d[\d,]{{0,14}})(?![.\d]\d)")
BAR = re.compile(r"(?<![\d/.])(\d{1,12})/(\d{1,12})(?![\d/.])")
MEASUREMENT = re.compile(
    r"(?i)(?<![\w/])([\w/]{0,30}(?:loss|return|rew|acc|success|score)\w{0,20})"
    r"['\"]?[ :=|\[]+(-?\d+\.?\d*(?:e-?\d+)?)"
)
RESUMES = re.compile(r"(?i)resum(ing|ed)|restor(ing|ed)|continuing|load(ing|ed) .*(checkpoint|ckpt)")
NOT_THE_PROGRAMS = re.compile(r"^(\[hpcjobs |slurmstepd|srun: |\[[\dT:.-]+\] ?error: ).*", re.MULTILINE)
CHANGES_ANYWAY = re.compile(r"\d+(?:[.:-]\d+)+")  # Times, dates and measurements.


class Logged(NamedTuple):
    start: AttemptStart
    end: AttemptEnd
    text: str
    progress: str

    @property
    def seconds(self) -> float:
        return max(1, self.end.time - self.start.time)


def lack_of_progress(files: RunFiles, number: int, start: AttemptStart, end: AttemptEnd) -> Optional[str]:
    """In words, why another attempt would get no further than this one, which has hit the time limit."""
    built_on = files.input_snapshot()
    earlier = (_logged(files, n) for n in range(built_on.first if built_on else number, number))
    timed_out = [attempt for attempt in earlier if attempt and attempt.end.cause == "time-limit"]
    if not timed_out:
        return None
    now = Logged(start, end, _log_text(start, {}), _progress(files, number))
    if not RESUMES.search(now.text) and _starts_over(timed_out[0], now):
        return "it started from the beginning again after the time limit, so it would never finish"
    last = timed_out[-1]
    is_same = last.progress == now.progress and _repeats(last, now)
    if is_same and not (end.may_have_saved or _has_saved(files, last.start.time, end.time)):
        return "two attempts in a row hit the time limit, and saved nothing to resume from"
    return None


def _logged(files: RunFiles, number: int) -> Optional[Logged]:
    start, following = (
        load(AttemptStart, files.layout.attempt(files.run, n) / "start.json") for n in (number, number + 1)
    )
    end = files.last_word(number)
    if not (start and end and following):
        return None
    return Logged(start, end, _log_text(start, following.logs), _progress(files, number))


def _progress(files: RunFiles, number: int) -> str:
    with contextlib.suppress(OSError), open(
        files.layout.attempt(files.run, number) / "progress", "rb"
    ) as stream:
        return stream.readline(200).decode(errors="replace")
    return ""


def _log_text(start: AttemptStart, ends: Dict[str, int]) -> str:
    pieces = []
    for path, first in sorted(start.logs.items()):
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            last = ends.get(path, Path(path).stat().st_size)
            stream.seek(first)
            pieces.append(stream.read(max(0, min(BYTES_READ, last - first))))
            if last - first > BYTES_READ:
                tail = stream.seek(max(first + BYTES_READ, last - BYTES_READ))
                pieces[-1] = pieces[-1].rstrip(b"0123456789/")  # A number that is cut would mislead.
                pieces.append(stream.read(last - tail).lstrip(b"0123456789/"))
    return NOT_THE_PROGRAMS.sub("", b"\n".join(pieces).decode(errors="replace"))


def _counters(text: str) -> Dict[str, List[int]]:
    found: Dict[str, List[int]] = {}
    for name, value in COUNTER.findall(text):
        found.setdefault(name.lower(), []).append(int(value.replace(",", "")))
    for value, total in BAR.findall(text):
        found.setdefault(f"of {total}", []).append(int(value))
    return found


def _starts_over(first: Logged, now: Logged) -> bool:
    """A counter rose in both from the same place, and none began or ended further on than time explains.

    A program that resumes may still count its episodes from 1. So the counter must be named for the whole
    training, or a loss or a return must be back where it began.
    """
    before, after = _counters(first.text), _counters(now.text)
    pairs = {name: (before[name], after[name]) for name in before if name in after}
    # A program that resumes may count through what it skips, and then goes as far again.
    reach = now.seconds / first.seconds + 0.5
    if any(new[0] > old[0] or max(new) > max(old) * max(1, reach) for old, new in pairs.values()):
        return False
    repeated = [
        name
        for name, (old, new) in pairs.items()
        if old == sorted(old) and new == sorted(new) and old[-1] > old[0] < new[-1]
    ]
    if any(name.startswith(("global", "total")) for name in repeated):
        return True
    earlier, later = _measurements(first.text), _measurements(now.text)
    return bool(repeated) and any(
        _begins_alike(earlier[name], later[name]) for name in earlier if name in later
    )


def _measurements(text: str) -> Dict[str, List[float]]:
    found: Dict[str, List[float]] = {}
    for name, value in MEASUREMENT.findall(text):
        found.setdefault(name, []).append(float(value))
    return found


def _begins_alike(old: List[float], new: List[float]) -> bool:
    """With the very same values, or among those from which the earlier attempt had clearly moved on."""
    shared = min(8, len(old), len(new))
    if old[:shared] == new[:shared] and len(set(old[:shared])) >= 3:
        return True
    began, ended, again = (sorted(values)[len(values) // 2] for values in (old[:8], old[-8:], new[:8]))
    has_moved = max(old[:8]) < min(old[-8:]) or min(old[:8]) > max(old[-8:])
    return has_moved and 3 * abs(again - began) < abs(again - ended)


def _repeats(last: Logged, now: Logged) -> bool:
    """It began with nothing that it had not logged before."""
    before, after = _counters(last.text), _counters(now.text)
    if any(after[name][0] > before[name][0] for name in before if name in after):
        return False
    if any(len(set(values)) > 1 for values in after.values()):
        return all(
            name in before and max(values) <= 1.2 * max(before[name]) for name, values in after.items()
        )
    return not RESUMES.search(now.text) and _words(now.text) <= _words(last.text)


def _words(text: str) -> Set[str]:
    return set(CHANGES_ANYWAY.sub("", text).split())


def _has_saved(files: RunFiles, since: float, until: float) -> bool:
    layout = files.layout
    places = [files.out, layout.work(files.run), *files.outside_outputs().values()]
    with contextlib.suppress(Failure):
        places += [
            path for path in map(files.resolve, files.spec.paths) if path not in files.inputs().values()
        ]
    listings = (list_files(place, matcher(LITTER + LOGS)).files for place in places)
    if any(info.mtime / 1e9 > since for listing in listings for info in listing.values()):
        return True
    return any(checkpoints_written(layout, since, until))
