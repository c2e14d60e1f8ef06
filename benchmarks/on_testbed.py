"""Runs a benchmark as a plain user on the tests' own Slurm, so that no real cluster is flooded."""

import compileall
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import hpcjobs

HPCJOBS = str(Path(sys.executable).with_name("hpcjobs"))


def main(measure: Callable[[], None]) -> None:
    if sys.argv[1:2] == ["--inside"]:
        measure()
        return
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from testbed import Cluster
    from testbed.user import PlainUser

    compileall.compile_dir(Path(hpcjobs.__file__).parent, quiet=1)  # As pip does, and has for the peers.
    root = Path(tempfile.mkdtemp(prefix="hpcjobs-cluster-", dir="/tmp"))
    cluster = Cluster(
        root, PlainUser.find(), Path(os.environ.get("HPCJOBS_TEST_SLURM", "/opt/hpcjobs/slurm"))
    )
    try:
        cluster.start()
        command = [sys.executable, "-u", Path(sys.argv[0]).absolute(), "--inside", *sys.argv[1:]]
        child = cluster.popen(["bash", "-c", '"$@" 2>&1', "bash", *command], cwd=cluster.folder())
        sys.stdout.writelines(child.stdout or ())
        sys.exit(child.wait())
    finally:
        cluster.stop()
        shutil.rmtree(root, ignore_errors=True)


def run(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def timed(command: Sequence[object], cwd: Path | None = None) -> float:
    began = time.perf_counter()
    run(*command, cwd=cwd)
    return time.perf_counter() - began


def processor_time(command: Sequence[object], cwd: Path | None = None) -> float:
    """That of the command, and of all that it starts."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run(*command, cwd=cwd)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def both_versions(peer: Path) -> list[list[str]]:
    """The `hpcjobs` command of this checkout, then that of the checkout `peer`."""
    checkouts = Path(__file__).absolute().parent.parent, peer
    for checkout in checkouts:
        if not (checkout / "hpcjobs/__main__.py").is_file():
            sys.exit(f"{checkout} is no checkout of hpcjobs")
        compileall.compile_dir(checkout / "hpcjobs", quiet=1)
    return [["env", f"PYTHONPATH={checkout}", sys.executable, "-m", "hpcjobs"] for checkout in checkouts]


def medians(sides: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """The sides take turns, so that they meet the same load. The first round warms the caches."""
    results = [[side() for side in sides] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def show(work: str, ours: float, peer: float, unit: str = "ms") -> None:
    scale = 1000 if unit == "ms" else 1
    print(f"{work:<58}{ours * scale:>9,.0f}{peer * scale:>9,.0f} {unit:<6}{ours / peer:>7.3f}")


def heading() -> None:
    print(f"{'':<58}{'ours':>9}{'peer':>9}{'ours/peer':>14}")


def project(config: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir="."))
    (folder / "hpcjobs.yaml").write_text(config)
    return folder.absolute()


def copy_seed_0(folder: Path, seeds: int) -> None:
    """Make each group of the job `a` look as if it had run this many seeds."""
    for first in list(folder.glob("outputs/hpc/r*/a/*/seed_0")):
        for seed in range(1, seeds):
            shutil.copytree(first, first.with_name(f"seed_{seed}"))
    for path in folder.glob("outputs/hpc/records/a/submissions/*"):
        fields = json.loads(path.read_text())
        rows = [[seeds * row[0] + seed, row[1], seed, 0] for row in fields["rows"] for seed in range(seeds)]
        path.write_text(json.dumps(fields | {"rows": rows}))


def wait_until_idle() -> None:
    while run("squeue", "-h"):
        time.sleep(0.2)
