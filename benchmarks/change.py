"""What it costs to record what runs use, and to compare that with today's files. It needs no Slurm.

python benchmarks/change.py programs
python benchmarks/change.py status PEER     # PEER is a checkout of another version of hpcjobs
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from on_testbed import HPCJOBS, both_versions, copy_seed_0, heading, medians, project, run, show, timed

PROGRAMS = {
    "a torch training loop, with its imports": """
import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8))
optimiser = torch.optim.Adam(model.parameters())
for _ in range(10000):
    optimiser.zero_grad()
    model(torch.randn(256, 64)).square().mean().backward()
    optimiser.step()
""",
    "Gymnasium's CartPole, with its imports": """
import gymnasium
env = gymnasium.make_vec("CartPole-v1", 8, vectorization_mode="sync")
env.reset(seed=0)
for _ in range(30000):
    env.step(env.action_space.sample())
""",
    "nothing but reading an empty file": """
for _ in range(200000):
    with open("ratios", "rb") as stream:
        stream.read()
""",
    "nothing but copy.deepcopy": """
import copy
for _ in range(200000):
    copy.deepcopy({"a": [1, 2, 3], "b": {"c": 1.0}})
""",
}
ROUNDS = 5
FILES, GROUPS, SEEDS = 1000, 20, 50
CONFIG = """
site: local
jobs:
  a: {command: "python3 main.py {{ lr }} > {{ out }}/result.json", params: {lr: 1}, result: result.json}
"""


def ratio(program: str) -> float:
    """Processor time with the job's PYTHONPATH and without. They share a core, and so the same load."""
    without = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-c", program]
    children = [os.posix_spawn(sys.executable, command, env) for env in (os.environ, without)]
    ours, plain = (os.wait4(child, 0) for child in children)
    if ours[1] or plain[1]:
        sys.exit("the program failed")
    return sum(ours[2][:2]) / sum(plain[2][:2])


def in_a_job() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name, program in PROGRAMS.items():
        ratios = [ratio(program) for _ in range(ROUNDS)]
        print(f"{name:<44}{statistics.median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")


def programs() -> None:
    command = f"{sys.executable} {Path(__file__).absolute()} in-a-job > ratios"
    folder = project(f"site: local\njobs: {{a: {{command: '{command}'}}}}")
    run(HPCJOBS, "submit", "a", cwd=folder)
    print((folder / "ratios").read_text(), end="")


def finished_project(hpcjobs: list[str]) -> Path:
    """Every run imports every file. An unused one is edited between groups, so no two are made alike."""
    folder = project(CONFIG)
    body = "".join(f"def f{number}(x):\n    return x + {number}\n\n\n" for number in range(100))
    for number in range(FILES):
        (folder / f"m{number}.py").write_text(f"NUMBER = {number}\n{body}")
    (folder / "main.py").write_text("".join(f"import m{number}\n" for number in range(FILES)) + "print(1)\n")
    for group in range(GROUPS):
        (folder / "plot.py").write_text(f"GROUP = {group}\n")
        run(*hpcjobs, "submit", "a", f"lr={group}", cwd=folder)
    copy_seed_0(folder, SEEDS)
    return folder


def status(peer: Path) -> None:
    sides = [([*hpcjobs, "status"], finished_project(hpcjobs)) for hpcjobs in both_versions(peer)]
    turns = [lambda side=side: timed(*side) for side in sides]
    heading()
    show(f"status, {FILES:,} files and {GROUPS * SEEDS:,} runs", *medians(turns, 21))
    for _, folder in sides:
        (folder / "m7.py").write_text("NUMBER = -7\n")
    show("  after an edit to a file that they used", *medians(turns, 21))
    if run(*sides[0][0], cwd=sides[0][1]).count("outdated: m7.py") != GROUPS:
        sys.exit("the edit was not noticed")


def main() -> None:
    if sys.argv[1:] == ["in-a-job"]:
        in_a_job()
        return
    peers = [Path(word).absolute() for word in sys.argv[2:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if sys.argv[1:] == ["programs"]:
            programs()
        elif sys.argv[1:2] == ["status"] and peers:
            status(peers[0])
        else:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
