"""The program's side of `hpcjobs preflight`."""

import copy
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import curriculum_checks
from .curriculum import Curriculum
from .messages import describe

VERSION = 1
_DEFAULT_STEPS = 3


@dataclass
class Check:
    detail: str = ""


class Preflight:
    """True in a preflight, where the program runs `steps` steps and exits 0. Elsewhere it records nothing."""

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

    def step(self, done: int, total: int) -> None:
        """Record that `done` steps are done, of the `total` that the real run has."""
        self._record(step=int(done), steps=int(total), time=time.time())

    def check_curriculum(self, curriculum: Curriculum, *, reward: float = 1.0) -> None:
        """Check copies of it, and leave it as it is. `reward` is what a correct episode earns."""
        if not self:
            return
        with self.check("curriculum state") as check:
            check.detail = curriculum_checks.state_round_trip(copy.deepcopy(curriculum))
        with self.check("curriculum draws") as check:
            check.detail = curriculum_checks.draws(copy.deepcopy(curriculum))
        with self.check("curriculum promotion") as check:
            check.detail = curriculum_checks.promotion(copy.deepcopy(curriculum), reward)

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
