"""Does `rl` learn? Three seeds of GRPO and of PPO on PushCube, scored on held-out starts.

Everything runs through `hpcjobs submit` on this machine, so the same command continues after an interruption.
With --short it is a test, whose exit status is 1 if either algorithm fails to learn.
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure

from hpcjobs.robot.policies.network import load_checkpoint, save_checkpoint


@dataclass(frozen=True)
class Study:
    seeds: str = "0-2"
    demonstrations: int = 3
    h: int = 4
    lift: float = 0.0
    """Added to the upward part of each of the warm start's actions."""
    held_out: int = 100
    grpo_updates: int = 40
    ppo_updates: int = 70
    ppo_settle: int = 20
    validation_starts: int = 100


# A few updates cannot make up for missing demonstrations, but they can undo an error that is the same at
# every start. So this warm start is good, except that its hand passes over the cube. PPO's few successes
# are a matter of luck this early, but its reward rises steadily.
SHORT = Study(
    seeds="0",
    demonstrations=10,
    h=16,
    lift=0.1,
    held_out=20,
    grpo_updates=5,
    ppo_updates=12,
    ppo_settle=0,
    validation_starts=10,
)
# What --short requires: GRPO's gain in success, and the rise of PPO's training reward from the first update
# to the mean of the last four.
LEAST_GAIN, LEAST_RISE = 0.40, 0.07


def configuration(study: Study) -> dict[str, Any]:
    # An evaluation spends a start on each demonstration, but not on the one that `train` validates on.
    starts = study.held_out + study.demonstrations - 1
    jobs = {
        "demos": {"tasks": ["PushCube"], "episodes": study.demonstrations},
        "train": {"h": study.h, "steps": 500},
        "rl": {"max_groups": starts, "validation_starts": study.validation_starts},
    }
    adjusted = {job: {"params": jobs[job], "resources": {"cpus": 1}} for job in jobs}
    return {"site": "local", "jobs": adjusted}


def hpcjobs(folder: Path, *words: str) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "hpcjobs", *words], cwd=folder, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        sys.exit(f"error: `hpcjobs {' '.join(words)}` failed in {folder}")
    return done.stdout


def run(folder: Path, seeds: str, job: str, *params: str) -> dict[int, Path]:
    """Each seed's folder."""
    hpcjobs(folder, "submit", job, "--seeds", seeds, *params)
    runs = json.loads(hpcjobs(folder, "status", job, "--seeds", seeds, *params, "--json"))["runs"]
    return {one["seed"]: folder / one["dir"] for one in runs}


def lifted(warm_start: Path, lift: float, path: Path) -> Path:
    policy = load_checkpoint(warm_start)
    *_, output_bias = policy.weights.values()
    output_bias.view(policy.layout.h, -1)[:, 2] += lift
    save_checkpoint(path, policy)
    return path


def scores(runs: dict[int, Path], name: str) -> list[dict[str, float]]:
    return [json.loads((out / name).read_text())["_held_out"] for out in runs.values()]


def rates(figures: list[dict[str, float]]) -> str:
    return f"{mean(figures):.1%} ({mean(figures, 'success_at_end'):.1%})".rjust(17)


def mean(figures: list[dict[str, float]], key: str = "success_once") -> float:
    return statistics.fmean(one[key] for one in figures)


def metrics(out: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def rise_in_reward(out: Path) -> float:
    rewards: list[float] = [row["reward"] for row in metrics(out) if "reward" in row]
    return statistics.fmean(rewards[-4:]) - rewards[0]


def draw(runs: dict[str, dict[int, Path]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (title, seeds) in zip(figure.subplots(1, len(runs), sharey=True), runs.items(), strict=True):
        for seed, out in seeds.items():
            rows = metrics(out)
            episodes = {0: 0} | {row["step"]: row["total_episodes"] for row in rows if "success" in row}
            for key, style in (
                ("success", {"alpha": 0.3, "linewidth": 1}),
                ("validation_success", {"marker": "o", "label": f"seed {seed}"}),
            ):
                points = [row for row in rows if key in row]
                xs, ys = [episodes[row["step"]] for row in points], [row[key] for row in points]
                axes.plot(xs, ys, color=f"C{seed}", **style)
        axes.set(title=title, xlabel="training episodes", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("success (dots: validation; faint: training)")
    figure.axes[-1].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/learning"), help="the folder to work in")
    parser.add_argument("--short", action="store_true", help="one seed and few updates, for CI")
    arguments = parser.parse_args()
    study, folder = SHORT if arguments.short else Study(), arguments.out.absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "hpcjobs.yaml").write_text(yaml.safe_dump(configuration(study)))
    except OSError as error:
        parser.error(f"--out {folder}: {error.strerror}")

    # The default rate and noise suit a good warm start, and this one is poor.
    params = ["lr=1e-4", "noise=0.2", "groups=4", f"updates={study.grpo_updates}"]
    if study.lift:
        (trained,) = run(folder, study.seeds, "train").values()
        path = lifted(trained / "best.pt", study.lift, folder / "lifted.pt")
        params.append(f"warm_start={path}")
    grpo = run(folder, study.seeds, "rl", *params)
    sizes = [f"updates={study.ppo_updates}", f"settle={study.ppo_settle}"]
    sizes.append(f"max_groups={study.held_out + study.demonstrations}")
    ppo = run(folder, study.seeds, "rl", "algorithm=ppo", "groups=8", "k=4", "epochs=8", *sizes)

    rows = {
        "warm start": scores(grpo, "before.json"),
        "GRPO": scores(grpo, "rl.json"),
        "PPO": scores(ppo, "rl.json"),
    }
    means = {name: mean(figures) for name, figures in rows.items()}
    print(f"Success at any step (at the last) on {study.held_out} held-out starts, seeds {study.seeds}")
    for name, figures in rows.items():
        print(f"{name:12}{''.join(rates([one]) for one in figures)}   mean{rates(figures)}")
    draw({"GRPO from a warm start": grpo, "PPO from scratch": ppo}, folder / "curves.png")
    print(f"Curves: {folder / 'curves.png'}")
    gains = [
        ("GRPO's gain", means["GRPO"] - means["warm start"], LEAST_GAIN),
        ("PPO's rise in reward", statistics.fmean(map(rise_in_reward, ppo.values())), LEAST_RISE),
    ]
    failed = False
    for name, value, least in gains:
        line = f"{name} is {100 * value:.1f} points"
        if arguments.short:
            passed = round(value, 9) >= least
            failed = failed or not passed
            line = f"{'PASS' if passed else 'FAIL'} {line}; at least {100 * least:.0f} are required"
        print(line)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
