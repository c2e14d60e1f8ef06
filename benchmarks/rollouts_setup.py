"""What the rollout benchmarks share: the demo's policy, and a fresh process for each measurement."""

import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from hpcjobs.robot import eval_rollout
from hpcjobs.robot.data.dataset import read_dataset
from hpcjobs.robot.envs import maniskill
from hpcjobs.robot.evaluation.groups import EvalGroup, plan_groups
from hpcjobs.robot.evaluation.run import evaluate
from hpcjobs.robot.options import Option, Parser
from hpcjobs.robot.policies.network import load_checkpoint
from hpcjobs.robot.program import InputError, RobotError
from hpcjobs.robot.settings import EvalSettings

Reply = TypeVar("Reply")

OUTCOME = ("success_once", "success_at_end", "first_success_step", "final_state")


@dataclass(frozen=True)
class Evaluated:
    result: dict[str, Any]
    seconds: float
    """All of `eval_rollout` but its imports: forks, builds, checks, the journal and the result."""
    cpu_seconds: float

    @property
    def records(self) -> list[dict[str, Any]]:
        return list(self.result["_episodes"])


@dataclass(frozen=True)
class Demo:
    dataset: Path
    checkpoint: Path
    tasks: list[str]
    scratch: Path

    def groups(self, task: str, count: int) -> list[EvalGroup]:
        return plan_groups(
            read_dataset(self.dataset, (task,)), count, load_checkpoint(self.checkpoint).starts
        )

    def evaluate(self, tasks: Sequence[str], groups_each: int, *flags: str) -> Evaluated:
        words = [f"--dataset={self.dataset}", f"--checkpoint={self.checkpoint}", *flags]
        return timed_evaluation(self.scratch, tasks, groups_each, *words)


def timed_evaluation(scratch: Path, tasks: Sequence[str], groups_each: int, *flags: str) -> Evaluated:
    out = scratch / "result.json"
    words = [f"--out={out}", f"--tasks={','.join(tasks)}", f"--max-groups={groups_each * len(tasks)}"]
    words += ["--device=cpu", "--sim-backend=physx_cpu", *flags]
    settings = EvalSettings(**vars(eval_rollout.parser().parse_args(words)))
    with (scratch / "log").open("a") as log, redirect_stdout(log), redirect_stderr(log):
        stop = stopwatch()
        evaluate(settings)
        times = stop()
    return Evaluated(json.loads(out.read_text()), *times)


def parser(script: str, description: str | None, **own: Option) -> Parser:
    shared = {
        "dataset": Option(Path, None, "default: the demo's, recorded first"),
        "checkpoint": Option(Path, None, "default: the demo's, trained first"),
        "tasks": Option(tuple[str, ...], None, "default: all in the dataset"),
    }
    return Parser(f"python benchmarks/{script}.py", description, shared | own)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Begin a benchmark: say what the machine is, and keep torch to one thread."""
    if not hasattr(os, "sched_setaffinity"):
        raise InputError("this benchmark pins processes to cores, which needs Linux.")
    torch.set_num_threads(1)
    print(_machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="hpcjobs-rollouts-") as name:
        yield Path(name)


@contextmanager
def demo(dataset: Path | None, checkpoint: Path | None, tasks: tuple[str, ...] | None) -> Iterator[Demo]:
    with scratch_folder() as scratch:
        if dataset is None:
            _run("demos", f"--out={(dataset := scratch / 'demos')}")
        if checkpoint is None:
            _run("train", f"--dataset={dataset}", f"--out={scratch / 'run'}", "--device=cpu")
            checkpoint = scratch / "run/best.pt"
        load_checkpoint(checkpoint)
        yield Demo(dataset, checkpoint, [part.task.name for part in read_dataset(dataset, tasks)], scratch)


def apart(cores: Collection[int], function: Callable[..., Reply], *arguments: Any) -> Reply:
    """Call `function` in a new process that has the imports done, and that keeps to `cores`."""
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork, os.sched_setaffinity, (0, cores)) as pool:
        return pool.submit(function, *arguments).result()


def one_core() -> list[int]:
    return [min(os.sched_getaffinity(0))]


def silence() -> None:
    """For a process that tries tasks out: keep it from printing, and from asking whether to download."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)


def stopwatch() -> Callable[[], tuple[float, float]]:
    """Call the reply for the wall time since now, and the CPU time of this process and its ended children."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    return lambda: (time.perf_counter() - wall, sum(os.times()[:4]) - cpu)


def agreeing(ours: Sequence[dict[str, Any]], theirs: Sequence[dict[str, Any]], keys: Sequence[str]) -> int:
    return sum(all(one[key] == other[key] for key in keys) for one, other in zip(ours, theirs, strict=True))


def _run(program: str, *words: str) -> None:
    command = [sys.executable, "-m", f"hpcjobs.robot.{program}", *words]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise RobotError(f"{program} failed.")


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.machine())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model}, load {os.getloadavg()[0]:.1f}; Python "
        f"{platform.python_version()}, torch {torch.__version__}, ManiSkill {maniskill.VERSION}, SAPIEN "
        f"{maniskill.SAPIEN_VERSION}"
    )
