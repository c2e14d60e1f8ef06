"""Does `rl` learn? Three seeds of GRPO and of PPO on PushCube, scored on held-out starts.

Everything runs through `hpcjobs submit` on this machine, so the same command continues after an interruption.
The exit status is 1 if a goal is missed.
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


@dataclass(frozen=True)
class Study:
    seeds: str = "0-2"
    cores_per_run: int = 1
    demonstrations: int = 3
    held_out: int = 100
    grpo_updates: int = 40
    ppo_updates: int = 70
    ppo_settle: int = 20
    curve_every: int = 10
    least_gain: float = 0.20
    least_success: float = 0.80


# So few episodes can show that PPO leaves zero, but of GRPO only that it does not ruin its warm start.
SHORT = Study(
    seeds="0",
    cores_per_run=2,
    demonstrations=5,
    held_out=20,
    grpo_updates=6,
    ppo_updates=10,
    ppo_settle=0,
    curve_every=0,
    least_gain=-0.10,
    least_success=0.10,
)


def configuration(study: Study) -> dict[str, Any]:
    # An evaluation spends a start on each demonstration, but not on the one that `train` validates on.
    starts = study.held_out + study.demonstrations - 1
    curve = {"curve_every": study.curve_every, "curve_starts": 30}
    jobs = {
        "demos": {"tasks": ["PushCube"], "episodes": study.demonstrations},
        "train": {"h": 4, "steps": 500},
        "eval-rollout": {"max_groups": starts},
        "rl": {"updates": study.grpo_updates, "groups": 4, "max_groups": starts, **curve},
    }
    adjusted = {job: {"params": jobs[job], "resources": {"cpus": study.cores_per_run}} for job in jobs}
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


def scores(runs: dict[int, Path]) -> list[float]:
    results = [json.loads((out / "online_rollout.json").read_text()) for out in runs.values()]
    return [result["_held_out"]["pass1"] for result in results]


def draw(runs: dict[str, dict[int, Path]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (title, seeds) in zip(figure.subplots(1, len(runs), sharey=True), runs.items(), strict=True):
        for seed, out in seeds.items():
            rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
            episodes = {0: 0} | {row["step"]: row["total_episodes"] for row in rows if "success" in row}
            for key, style in (
                ("success", {"alpha": 0.3, "linewidth": 1}),
                ("held_out_success", {"marker": "o", "label": f"seed {seed}"}),
            ):
                points = [row for row in rows if key in row]
                xs, ys = [episodes[row["step"]] for row in points], [row[key] for row in points]
                axes.plot(xs, ys, color=f"C{seed}", **style)
        axes.set(title=title, xlabel="training episodes", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("success (dots: held out; faint: training)")
    figure.axes[-1].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/learning"), help="the folder to work in")
    parser.add_argument("--short", action="store_true", help="one seed, few updates and low goals, for CI")
    arguments = parser.parse_args()
    study, folder = SHORT if arguments.short else Study(), arguments.out.absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "hpcjobs.yaml").write_text(yaml.safe_dump(configuration(study)))
    except OSError as error:
        parser.error(f"--out {folder}: {error.strerror}")

    warm = run(folder, study.seeds, "eval-rollout")
    grpo = run(folder, study.seeds, "rl", "algorithm=grpo", f"updates={study.grpo_updates}")
    sizes = [f"updates={study.ppo_updates}", f"settle={study.ppo_settle}"]
    sizes.append(f"max_groups={study.held_out + study.demonstrations}")
    ppo = run(folder, study.seeds, "rl", "algorithm=ppo", "groups=8", "k=4", "epochs=8", *sizes)

    rows = {"warm start": scores(warm), "GRPO": scores(grpo), "PPO": scores(ppo)}
    means = {name: statistics.fmean(values) for name, values in rows.items()}
    print(f"Success on {study.held_out} held-out starts, seeds {study.seeds}")
    for name, values in rows.items():
        print(f"{name:12}{'  '.join(f'{value:4.0%}' for value in values)}   mean {means[name]:.1%}")
    goals = {
        "GRPO's gain": (means["GRPO"] - means["warm start"], study.least_gain),
        "PPO's success": (means["PPO"], study.least_success),
    }
    met = {name: round(value, 9) >= goal for name, (value, goal) in goals.items()}
    for name, (value, goal) in goals.items():
        verdict = "PASS" if met[name] else "FAIL"
        print(f"{verdict} {name} is {100 * value:.1f} points; the goal is {100 * goal:.0f}")
    draw({"GRPO from a warm start": grpo, "PPO from scratch": ppo}, folder / "curves.png")
    print(f"Curves: {folder / 'curves.png'}")
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
