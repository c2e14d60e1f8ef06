"""Time and peak memory of `collect` on long logs, as ratios to each format's usual reader."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorboardX import SummaryWriter

ROUNDS = 3
PEERS = {
    "events": (
        "from tensorboard.backend.event_processing.event_accumulator import EventAccumulator\n"
        "print(EventAccumulator('events', {'scalars': 0}).Reload().Scalars('success')[-1].value)"
    ),
    "log.jsonl": "import pandas; print(pandas.read_json('log.jsonl', lines=True).success.dropna().iloc[-1])",
    "log.csv": "import pandas; print(pandas.read_csv('log.csv').success.dropna().iloc[-1])",
}


def write_logs(folder: Path) -> None:
    """A million steps as text, and 100,000 as events. Each has three metrics, and ten evaluations."""
    with (folder / "log.jsonl").open("w") as lines, (folder / "log.csv").open("w") as table:
        table.write("step,loss,lr,entropy,success\n")
        for step in range(1_000_000):
            row = {"step": step, "loss": round(1 / (step + 1), 8), "lr": 3e-4, "entropy": 0.654321}
            evaluation = {} if step % 100_000 else {"success": 0.5}
            lines.write(json.dumps(row | evaluation) + "\n")
            table.write(",".join(map(str, [*row.values(), evaluation.get("success", "")])) + "\n")
    with SummaryWriter(str(folder / "events")) as writer:
        for step in range(100_000):
            for tag in ("loss", "lr", "entropy", *(() if step % 10_000 else ("success",))):
                writer.add_scalar(tag, 0.5, step)


def measure(words: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and megabytes. GNU time starts the command, so that this process's memory does not count."""
    began = time.perf_counter()
    command = ["/usr/bin/time", "--format=%M", sys.executable, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert "0.5" in done.stdout, done.stdout
    return time.perf_counter() - began, int(done.stderr.split()[-1]) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_logs(folder)
        for log, peer in PEERS.items():
            sides = [["-m", "hpcjobs", "collect", "--from", log, "--metric", "success"], ["-c", peer]]
            rounds = [[measure(side, folder) for side in sides] for _ in range(ROUNDS)]
            for place, unit in enumerate(("s", "MB")):
                ours, theirs = (statistics.median(each[side][place] for each in rounds) for side in (0, 1))
                print(
                    f"{log:10} {ours:7.1f} {unit:2} against {theirs:7.1f} {unit:2}  ratio {ours / theirs:.2f}"
                )


if __name__ == "__main__":
    main()
