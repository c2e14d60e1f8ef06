"""Does `rl` learn, and how soon? Each run has the default settings, one core and 100 held-out starts.

A run that has ended is not done again, so the same command continues after an interruption. With --short
it is a test, whose exit status is 1 if an algorithm fails to learn.
"""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
from matplotlib.figure import Figure

from hpcjobs.robot import program
from hpcjobs.robot.options import Option, Parser
from hpcjobs.robot.program import RobotError

HERE = Path(__file__).absolute().parent
HELD_OUT = 100
RACE_GOAL, RACE_LIMIT_S = 0.8, 400


@dataclass(frozen=True)
class Score:
    once: float
    at_end: float
    cpu_seconds: float | None = None

    @classmethod
    def of(cls, result: Path, cpu_seconds: float | None = None) -> "Score":
        figures = read_json(result)["_held_out"]
        return cls(figures["success_once"], figures["success_at_end"], cpu_seconds)

    def __str__(self) -> str:
        seconds = "" if self.cpu_seconds is None else f" {self.cpu_seconds:.0f} s"
        return f"{self.once:.0%} ({self.at_end:.0%}){seconds}"


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


class Process:
    """A Python program, whose log is beside `out`."""

    def __init__(self, out: Path, *words: object) -> None:
        self._log = out.with_name(f"{out.name}.log")
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        with self._log.open("a") as log:
            self.popen = subprocess.Popen(
                [sys.executable, *map(str, words)], stdout=log, stderr=log, cwd=HERE, env=env
            )
        self._seconds: dict[int, float] = {}

    def cpu_seconds(self) -> float:
        """Of the program and its workers, from its start, so with its imports."""
        with suppress(psutil.Error):
            root = psutil.Process(self.popen.pid)
            for process in (root, *root.children(recursive=True)):
                self._seconds[process.pid] = sum(process.cpu_times()[:2])
        return sum(self._seconds.values())

    def watch(self, limit_s: float, is_done: Callable[[], object]) -> float:
        """Wait until it is done or has ended, or until the limit. Return its CPU time."""
        while self.cpu_seconds() < limit_s and not is_done() and self.popen.poll() is None:
            time.sleep(0.2)
        return self.cpu_seconds()

    def wait(self, *allowed: int) -> int:
        if self.popen.wait() not in (0, *allowed):
            raise RobotError(f"a program failed. See {self._log}")
        return self.popen.returncode


def start(name: str, out: Path, **values: object) -> Process:
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]
    return Process(out, "-m", f"hpcjobs.robot.{name}", f"--out={out}", *flags)


def learn(out: Path, limit_s: float = float("inf"), **values: object) -> Score:
    """The time is all until final.pt is written. At the limit, it hands over what it has by then."""
    values = {"max_groups": HELD_OUT, "workers": 1, "device": "cpu", **values}
    process = start("rl", out, **values)
    seconds = process.watch(limit_s, (out / "final.pt").exists)
    if not (out / "final.pt").exists() and process.popen.poll() is None:
        process.popen.send_signal(signal.SIGTERM)
        seconds = process.watch(float("inf"), lambda: False)
    if process.wait(os.EX_TEMPFAIL):
        process = start("rl", out, updates=metrics(out)[-1]["step"], **values)
        seconds += process.watch(float("inf"), (out / "final.pt").exists)
        process.wait()
    return Score.of(out / "rl.json", seconds)


def from_demos(out: Path, seed: int, task: str, count: int, limit_s: float) -> dict[str, Score]:
    start("demos", out / "demos", tasks=task, episodes=count, seed=seed, workers=1).wait()
    values = {"dataset": out / "demos", "max_groups": HELD_OUT + count}
    return {
        f"{task}, SAC, {count} demonstrations": learn(
            out / "rl", limit_s, algorithm="sac", seed=seed, **values
        )
    }


def from_scratch(out: Path, seed: int, task: str, algorithm: str, **values: Any) -> dict[str, Score]:
    score = learn(out / "rl", algorithm=algorithm, tasks=task, seed=seed, **values)
    return {f"{task}, {algorithm.upper()}, no dataset": score}


def default_job(out: Path, seed: int) -> dict[str, Score]:
    start("demos", out / "demos", workers=1).wait()
    start("train", out / "train", dataset=out / "demos", seed=seed, device="cpu").wait()
    values = {"dataset": out / "demos", "warm_start": out / "train/best.pt", "max_groups": 2 * HELD_OUT}
    after = learn(out / "rl", seed=seed, **values)
    return {"the default job's warm start": Score.of(out / "rl/before.json"), "the default job": after}


def race(out: Path, seed: int) -> dict[str, Score]:
    """Both save a policy about every 1,000 steps, and wait while that is scored."""
    values = {"algorithm": "sac", "tasks": "PushCube", "seed": seed, "workers": 1, "device": "cpu"}
    ours = start("rl", out / "rl", save_every=3, keep_every=1, **values)
    first = first_at_goal(ours, out / "rl", "checkpoints/step_*/policy.pt")
    (out / "peer").mkdir()
    peer = Process(out / "peer", "learning_peer.py", "PushCube-v1", seed, out / "peer")
    second = first_at_goal(peer, out / "peer", "step_*.zip", policy="learning_peer:Policy")
    return {"PushCube to 80%, our SAC": first, "PushCube to 80%, Stable-Baselines3's": second}


def first_at_goal(process: Process, folder: Path, pattern: str, **values: object) -> Score:
    scored, result, last = set[Path](), folder / "score.json", Score(0, 0)
    try:
        while last.once < RACE_GOAL and (last.cpu_seconds or 0) < RACE_LIMIT_S:
            seconds = process.watch(float("inf"), lambda: set(folder.glob(pattern)) - scored)
            if not (new := set(folder.glob(pattern)) - scored):
                process.wait()
                break
            scored.update(new)
            process.popen.send_signal(signal.SIGSTOP)
            # A fifth of the starts is enough to rule most policies out.
            for starts in (HELD_OUT // 5, HELD_OUT):
                given = {"checkpoint": max(new, key=os.path.getmtime), "max_groups": starts, "workers": 1}
                start("eval_rollout", result, tasks="PushCube", device="cpu", **given, **values).wait()
                if (last := Score.of(result, seconds)).once < RACE_GOAL - 0.15:
                    break
            process.popen.send_signal(signal.SIGCONT)
    finally:
        process.popen.kill()
        process.popen.wait()
    return last


PARTS: dict[str, Callable[[Path, int], dict[str, Score]]] = {
    "push": lambda out, seed: from_demos(out, seed, "PushCube", 3, limit_s=79),
    "race": race,
    "pick": lambda out, seed: from_demos(out, seed, "PickCube", 10, limit_s=288),
    "other": lambda out, seed: from_scratch(out, seed, "metaworld:door-open-v3", "sac", limit_s=540),
    "default": default_job,
    "ppo": lambda out, seed: from_scratch(out, seed, "PushCube", "ppo", updates=70),
}


def metrics(out: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def measure(folder: Path, parts: Sequence[str], seeds: Sequence[int]) -> dict[str, list[Score]]:
    """Each core takes one run at a time."""
    cores = sorted(os.sched_getaffinity(0))
    free = list(cores)

    def run(part: str, seed: int) -> dict[str, Score]:
        out = folder / f"{part}_{seed}"
        if not (out / "scores.json").exists():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            program.write_json(
                out / "scores.json", {row: asdict(own) for row, own in PARTS[part](out, seed).items()}
            )
        return {row: Score(**own) for row, own in read_json(out / "scores.json").items()}

    rows: dict[str, list[Score]] = {}
    # A thread's affinity is its own, and its children inherit it.
    with ThreadPoolExecutor(len(cores), initializer=lambda: os.sched_setaffinity(0, [free.pop()])) as pool:
        for running in [pool.submit(run, part, seed) for part in parts for seed in seeds]:
            for row, score in running.result().items():
                rows.setdefault(row, []).append(score)
    return rows


def print_table(rows: dict[str, list[Score]], seeds: Sequence[int]) -> None:
    print(f"Success at any step (at the last) on {HELD_OUT} held-out starts, and CPU time")
    print(" " * 42 + "".join(f"{heading:>20}" for heading in (*(f"seed {seed}" for seed in seeds), "mean")))
    for row, scores in rows.items():
        columns = zip(*(asdict(score).values() for score in scores), strict=True)
        mean = Score(*(statistics.fmean(column) for column in columns if None not in column))
        print(f"{row:42}" + "".join(f"{score!s:>20}" for score in (*scores, mean)))


def draw(folder: Path, parts: Sequence[str], seeds: Sequence[int]) -> None:
    figure = Figure(figsize=(3.3 * min(3, len(parts)), 2.8 * -(-len(parts) // 3)), layout="constrained")
    for place, part in enumerate(parts, start=1):
        axes = figure.add_subplot(-(-len(parts) // 3), min(3, len(parts)), place)
        for colour, seed in enumerate(seeds):
            rows = metrics(folder / f"{part}_{seed}/rl")
            steps = {0: 0} | {
                row["step"]: row["total_env_steps"] / 1000 for row in rows if "total_env_steps" in row
            }
            validated = [row for row in rows if "validation_success" in row]
            for key, style in (("validation_success", "o-"), ("validation_success_at_end", ":")):
                xs, ys = [steps[row["step"]] for row in validated], [row[key] for row in validated]
                axes.plot(xs, ys, style, color=f"C{colour}", markersize=3)
        title = list(read_json(folder / f"{part}_{seeds[0]}/scores.json"))[-1]
        axes.set_title(title.removeprefix("metaworld:"), fontsize="medium")
        axes.set(xlabel="thousand training steps", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("success on the validation starts", fontsize="medium")
    figure.legend(
        figure.axes[0].lines[:2],
        ["at any step", "at the last step"],
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    figure.savefig(folder / "curves.png", dpi=110)
    print(f"Curves, with a colour for each seed: {folder / 'curves.png'}")


def short_checks(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Yield what each algorithm reaches, and what it must. None has demonstrations to copy."""
    from hpcjobs.robot.policies.network import load_checkpoint, save_checkpoint

    small = {"max_groups": 20, "validation_starts": 0}
    learn(folder / "sac", algorithm="sac", tasks="PushCube", updates=8, **small)
    rewards = [row["reward"] for row in metrics(folder / "sac")]
    yield "SAC's reward on PushCube, over its first", rewards[-1] / rewards[0], 2

    values = {"tasks": "gym:CartPole-v1", "success": "return>=150", "max_episode_steps": 150}
    yield (
        "PPO's success on CartPole",
        learn(folder / "ppo", algorithm="ppo", updates=10, **values, **small).once,
        0.8,
    )

    # A few updates can undo an error that is the same at every start: this hand passes over the cube.
    start("demos", folder / "demos", tasks="PushCube", episodes=10, workers=1).wait()
    start("train", folder / "train", dataset=folder / "demos", steps=500, device="cpu").wait()
    policy = load_checkpoint(folder / "train/best.pt")
    *_, output_bias = policy.weights.values()
    output_bias.view(policy.layout.h, -1)[:, 2] += 0.1
    save_checkpoint(folder / "lifted.pt", policy)
    values = {"warm_start": folder / "lifted.pt", "lr": 1e-4, "noise": 0.2, "groups": 4, "updates": 5}
    after = learn(folder / "grpo", **values, **small)
    yield "GRPO's gain on PushCube", after.once - Score.of(folder / "grpo/before.json").once, 0.4


def main() -> None:
    options = {
        "out": Option(Path, "outputs/learning", "the folder to work in"),
        "parts": Option(tuple[str, ...], tuple(PARTS), "what to measure", choices=tuple(PARTS)),
        "seeds": Option(tuple[int, ...], (0, 1, 2), "separated by commas"),
        "short": Option(bool, False, "a few updates of each algorithm, for CI"),
    }
    asked = Parser("python benchmarks/learning.py", __doc__, options).values()
    folder = asked.out.absolute()
    program.make_folder(folder)
    if asked.short:
        checks = list(short_checks(folder))
        for name, value, least in checks:
            print(
                f"{'PASS' if value >= least else 'FAIL'} {name} is {value:.2f}; at least {least} is required"
            )
        sys.exit(any(value < least for _, value, least in checks))
    print_table(measure(folder, asked.parts, asked.seeds), asked.seeds)
    if curves := [part for part in asked.parts if part != "race"]:
        draw(folder, curves, asked.seeds)


if __name__ == "__main__":
    program.run(main)
