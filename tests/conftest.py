"""What all tests share: a project folder, where optional programs are, and that CI tolerates no skip."""

import os
import signal
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest
from lab import Lab

# Where .ci/install-system puts them.
INSTALLED = {
    "HPCJOBS_TEST_SLURM": Path("/opt/hpcjobs/slurm"),
    "HPCJOBS_TEST_APPTAINER": Path("/opt/hpcjobs/apptainer"),
    "HPCJOBS_TEST_SINGULARITY": Path("/opt/hpcjobs/singularity"),
    "HPCJOBS_TEST_RENDER_LIBS": Path("/opt/hpcjobs/render-libs"),
    "HPCJOBS_TEST_OLD_PYTHON": Path("/opt/hpcjobs/python3.6/bin/python"),
    "HPCJOBS_TEST_PYTHON_3_10": Path("/opt/hpcjobs/python3.10/bin/python"),
}
CLUSTER_TESTS = Path(__file__).parent / "cluster"
IN_CI = os.environ.get("CI") == "true"


def pytest_configure() -> None:
    for variable, path in INSTALLED.items():
        if path.exists():
            os.environ.setdefault(variable, str(path))
    # No test may reach a Slurm that this machine has. The test cluster names its own file.
    os.environ["SLURM_CONF"] = os.devnull
    # Or tables would be laid out for the terminal that the tests were started from.
    os.environ["COLUMNS"] = "200"
    # Each local run starts python3, and a version manager's shim would add a tenth of a second to that.
    os.environ["PATH"] = f"{sys.base_prefix}/bin{os.pathsep}{os.environ['PATH']}"
    # There are more workers than cores, so a thread that spins while it waits takes another test's time.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # `nohup` and `&` ignore these, and every child would inherit that. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def lab(tmp_path: Path) -> Iterator[Lab]:
    project = Lab(tmp_path)
    yield project
    project.close()


def pytest_itemcollected(item: pytest.Item) -> None:
    if CLUSTER_TESTS in item.path.parents:
        item.add_marker(pytest.mark.cluster)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """The longest files go first, so that no worker is left with one at the end."""
    files: dict[Path, list[pytest.Item]] = {}
    for item in items:
        files.setdefault(item.path, []).append(item)

    def rank(item: pytest.Item) -> list[bool]:
        return [not files[item.path][0].get_closest_marker(name) for name in ("install", "cluster", "robot")]

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not item.get_closest_marker("gpu"):
        _refuse_skip_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    _refuse_skip_in_ci(report)
    return report


def _refuse_skip_in_ci(report: pytest.TestReport | pytest.CollectReport) -> None:
    # pytest files an expected failure under "skipped" too, but gives only a real skip as a tuple.
    if IN_CI and report.skipped and isinstance(report.longrepr, tuple):
        path, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{path}:{line}: with CI=true a skip is a failure. {reason}"
