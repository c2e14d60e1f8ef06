"""One cluster and one image for the whole run; the cluster is put back in order after each test."""

import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from lab import Lab
from testbed import Cluster, Image, needs
from testbed.image import CHECKOUT, provide
from testbed.user import PlainUser


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    yield from running_cluster(needs.current_slurm())


@pytest.fixture(scope="module")
def old_cluster() -> Iterator[Cluster]:
    """The system's own Slurm, which on Debian 12 is 22.05."""
    yield from running_cluster(None)


def running_cluster(slurm: Path | None) -> Iterator[Cluster]:
    needs.programs("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "setpriv")
    needs.lmod()
    user = PlainUser.find()
    for path in (CHECKOUT, Path(sys.executable)):
        if not user.can_read(path):
            pytest.skip(f"jobs run as {user.name}, who cannot read {path}; test as a plain user or elsewhere")

    with ExitStack() as cleanup:
        # Python's default for SIGTERM would skip this teardown, and leave jobs running.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        # Not pytest's own folder: that is private to its user, and a socket's path must be short.
        root = Path(tempfile.mkdtemp(prefix="hpcjobs-cluster-", dir="/tmp"))
        if not os.environ.get("HPCJOBS_TEST_KEEP"):
            cleanup.callback(shutil.rmtree, root, ignore_errors=True)
        cluster = Cluster(root, user, slurm)
        cleanup.callback(cluster.stop)
        cluster.start()
        yield cluster


@pytest.fixture(scope="session")
def image() -> Image:
    return provide()


@pytest.fixture
def lab(cluster: Cluster) -> Lab:
    return Lab(cluster.folder(), cluster)


@pytest.fixture
def contained(lab, image):
    container = {
        "image": str(image.sandbox),
        "python": str(image.python),
        "binds": [*map(str, image.binds)],
        "render": "software",
        "render_libs": str(image.render_libs),
    }

    def configure(job, **changes):
        top = {"account": "def-lab_gpu", "modules": ["apptainer/1.4.5"], "container": container}
        lab.configure(json.dumps(top | {"jobs": {"a": job}} | changes))

    return configure


@pytest.fixture(autouse=True)
def _leave_the_cluster_idle(request: pytest.FixtureRequest) -> None:
    if "cluster" in request.fixturenames:
        request.addfinalizer(request.getfixturevalue("cluster").cancel_all)
