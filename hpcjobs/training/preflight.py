"""The program's side of `hpcjobs preflight`."""

import copy
import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .curricula import Curriculum, GroupResult, Lesson
from .progress import describe

VERSION = 1
_DEFAULT_STEPS = 3

_DRAWS = 5000
_GROUP = 8
_BATCH = 16
_MOST_BATCHES = 2000


@dataclass
class Check:
    detail: str = ""


class Preflight:
    """True under `hpcjobs preflight`, where the program should run `steps` steps and exit 0.

    In a real run it is false and records nothing.
    """

    def __init__(self) -> None:
        path = os.environ.get("HPCJOBS_PREFLIGHT")
        self._path = os.path.abspath(path) if path else None
        self.steps = _steps() if path else 0

    def __bool__(self) -> bool:
        return self._path is not None

    @contextmanager
    def check(self, name: str) -> Iterator[Check]:
        """Record PASS, with the `detail` that the block sets, or FAIL if it raises.

        In a preflight the program then goes on to its next check. In a real run the exception is left alone.
        """
        check = Check()
        try:
            yield check
        except Exception as error:
            if not self:
                raise
            self._record(check=name, passed=False, detail=describe(error))
        else:
            self._record(check=name, passed=True, detail=str(check.detail))

    def report(self, name: str, passed: bool | None, detail: str = "", fix: str = "") -> None:
        """Record PASS or FAIL, or with None a check that could not be made. `fix` is shown for a FAIL."""
        verdict = None if passed is None else bool(passed)
        self._record(check=name, passed=verdict, detail=detail, fix=fix if verdict is False else "")

    def step(self, done: int, total: int, unit: str = "step") -> None:
        """Record that `done` steps are done, of the `total` that the real run has. `unit` names one."""
        self._record(step=int(done), steps=int(total), unit=unit, time=time.time())

    def check_curriculum(self, curriculum: Curriculum, *, reward: float = 1.0) -> None:
        """Check copies of the curriculum. `reward` is what a correct episode earns."""
        if not self:
            return
        with self.check("curriculum state") as check:
            check.detail = _check_state(copy.deepcopy(curriculum))
        with self.check("curriculum draws") as check:
            check.detail = _check_draws(copy.deepcopy(curriculum))
        with self.check("curriculum promotion") as check:
            check.detail = _check_promotion(copy.deepcopy(curriculum), reward)

    def _record(self, **line: object) -> None:
        if self._path:
            # One write for each line, so that those of several ranks do not mix.
            with open(self._path, "ab", buffering=0) as stream:
                stream.write(json.dumps({"version": VERSION, **line}).encode() + b"\n")


def _steps() -> int:
    text = os.environ.get("HPCJOBS_PREFLIGHT_STEPS") or str(_DEFAULT_STEPS)
    if not text.isdecimal():
        raise ValueError(f"HPCJOBS_PREFLIGHT_STEPS must be a whole number, not {text!r}")
    return int(text)


def _check_state(curriculum: Curriculum) -> str:
    """Check that a restored curriculum continues like the original."""
    restored = copy.deepcopy(curriculum)
    _play(curriculum, 10)
    restored.load_state_dict(json.loads(json.dumps(curriculum.state_dict(), allow_nan=False)))
    if _play(restored, 20) != _play(curriculum, 20):
        raise AssertionError(
            "after load_state_dict it goes on differently, so state_dict leaves something out"
        )
    return f"the same {20 * _BATCH} lessons follow a save and a load"


def _check_draws(curriculum: Curriculum) -> str:
    """Check that the lessons drawn match the stated probabilities."""
    stated = curriculum.probabilities()
    if not math.isclose(total := math.fsum(stated.values()), 1):
        raise AssertionError(f"the probabilities add up to {total:g}")
    # A fixed seed that missed by chance would miss in every preflight, so only a miss that repeats counts.
    for _ in range(3):
        if not (miss := _worst_miss(curriculum, stated)):
            return f"{_DRAWS} draws match the stated probabilities"
    raise AssertionError(miss)


def _check_promotion(curriculum: Curriculum, reward: float) -> str:
    """Check that correct episodes raise the level."""
    top = max(lesson.level for lesson in curriculum.probabilities())
    if math.isclose(_mean_level(curriculum), top):
        return f"it is at its highest level, {top}"
    groups = _groups_until_move(curriculum, reward, correct=True)
    # One that starts as high as it goes has to come down before it can show a rise.
    if not groups and _groups_until_move(curriculum, 0, correct=False):
        groups = _groups_until_move(curriculum, reward, correct=True)
    if not groups:
        raise AssertionError(
            f"no level rose in {_MOST_BATCHES * _BATCH} correct groups with reward {reward:g}"
        )
    return f"the level rose within {groups} correct groups"


def _play(curriculum: Curriculum, batches: int) -> list[object]:
    seen: list[object] = []
    for batch in range(batches):
        lessons = [curriculum.sample() for _ in range(_BATCH)]
        curriculum.update([_mixed(lesson, _GROUP - (batch + n) % 5) for n, lesson in enumerate(lessons)])
        seen += [lessons, curriculum.metrics()]
    return seen


def _mixed(lesson: Lesson, correct: int) -> GroupResult:
    successes = [episode < correct for episode in range(_GROUP)]
    return GroupResult(lesson, successes, successes, [success - correct / _GROUP for success in successes])


def _worst_miss(curriculum: Curriculum, stated: dict[Lesson, float]) -> str | None:
    counts = Counter(curriculum.sample() for _ in range(_DRAWS))
    # With many tasks each lesson is too rare to tell, so the levels are also compared over all of them.
    shares: dict[str, list[float]] = {}
    for lesson in {**stated, **counts}:
        for name in (f"level {lesson.level}", f"{lesson.task} at level {lesson.level}"):
            share = shares.setdefault(name, [0, 0])
            share[0] += stated.get(lesson, 0)
            share[1] += counts[lesson] / _DRAWS
    for name, (chance, drawn) in shares.items():
        sigma = math.sqrt(max(0, chance * (1 - chance)) / _DRAWS)
        if abs(drawn - chance) > max(3 * sigma, 0.01) or (drawn and not chance):
            return f"{name} came up in {drawn:.1%} of {_DRAWS} draws, but its probability is {chance:.1%}"
    return None


def _mean_level(curriculum: Curriculum) -> float:
    return math.fsum(lesson.level * chance for lesson, chance in curriculum.probabilities().items())


def _groups_until_move(curriculum: Curriculum, reward: float, correct: bool) -> int | None:
    before = _mean_level(curriculum)
    for batch in range(1, _MOST_BATCHES + 1):
        lessons = [curriculum.sample() for _ in range(_BATCH)]
        curriculum.update(
            [GroupResult(x, [reward] * _GROUP, [correct] * _GROUP, [0] * _GROUP) for x in lessons]
        )
        if (_mean_level(curriculum) - before) * (1 if correct else -1) > 1e-9:
            return batch * _BATCH
    return None
