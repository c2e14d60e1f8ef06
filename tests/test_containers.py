"""The recipe for the software-render libraries. tests/cluster builds and runs the image definition."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[1] / "containers/render-libs.sh"
MANIFEST = f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"

needs_installer = pytest.mark.skipif(
    not any(map(shutil.which, ("micromamba", "mamba", "conda"))),
    reason="none of micromamba, mamba and conda is on PATH",
)


def install(*arguments: str | Path, **environment: str) -> subprocess.CompletedProcess[str]:
    argv = ["bash", RECIPE, *arguments]
    return subprocess.run(argv, env={**os.environ, **environment}, capture_output=True, text=True)


@pytest.mark.install
@needs_installer
def test_the_driver_is_installed_once_and_a_moved_prefix_is_noticed(tmp_path: Path) -> None:
    prefix = tmp_path / "R&D libs"
    first = install(prefix)
    assert first.returncode == 0, first.stderr
    driver = Path(json.loads((prefix / MANIFEST).read_text())["ICD"]["library_path"])
    assert driver == prefix / "lib/libvulkan_lvp.so"
    assert driver.is_file()
    assert list(tmp_path.iterdir()) == [prefix]

    again = install(prefix)
    assert (again.returncode, "already holds" in again.stderr) == (0, True)

    moved = install(prefix.rename(tmp_path / "moved"))
    assert (moved.returncode, "another path" in moved.stderr) == (2, True)


@pytest.mark.install
@needs_installer
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_install_leaves_no_prefix(tmp_path: Path, number: signal.Signals) -> None:
    prefix = tmp_path / "libs"
    with subprocess.Popen(["bash", RECIPE, prefix], start_new_session=True) as process:
        while not any(tmp_path.glob("*/env/lib/*")):
            assert process.poll() is None, "the recipe ended before it could be interrupted"
            time.sleep(0.005)
        os.killpg(process.pid, number)
    assert not prefix.exists()
    if number == signal.SIGTERM:
        assert not any(tmp_path.iterdir())


def test_a_folder_with_other_files_is_left_alone(tmp_path: Path) -> None:
    (tmp_path / "thesis.tex").write_text("draft")
    done = install(tmp_path)
    assert (done.returncode, "holds something else" in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "usage"), (["--help"], "usage"), (["a:b"], "LD_LIBRARY_PATH")]
)
def test_bad_arguments_are_refused(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, arguments: list[str], message: str
) -> None:
    monkeypatch.chdir(tmp_path)
    done = install(*arguments)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_missing_installer_is_named(tmp_path: Path) -> None:
    for name in ("bash", "realpath", "uname"):
        (tmp_path / name).symlink_to(str(shutil.which(name)))
    done = install(tmp_path / "libs", PATH=str(tmp_path))
    assert (done.returncode, "micromamba" in done.stderr) == (2, True)


FETCH = """
import sys, zipfile
from pathlib import Path
import assets

served = Path("served").absolute()
source = assets.assets.DATA_SOURCES["ycb"]
source.url, source.checksum = f"file://{served}/ycb.zip", None
assets.PHYSX_RELEASES = f"file://{served}"
if sys.argv[1] == "up":
    release = served / assets.sapien.physx.version()
    release.mkdir(parents=True)
    names = {served / "ycb.zip": "mani_skill2_ycb/mesh", release / "linux-so.zip": "libPhysXGpu_64.so"}
    for path, name in names.items():
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, "bytes")
assets.main(["PickSingleYCB-v1", "PushCube-v1", "--gpu"])
assert assets.missing(["PickSingleYCB-v1"], gpu=True) == []
"""


@pytest.mark.robot
def test_assets_are_complete_or_absent(lab):
    """Local files stand in for the servers."""
    pytest.importorskip("mani_skill")
    lab.write("assets.py", (Path(__file__).parent.parent / "containers/assets.py").read_text())
    lab.write("fetch.py", FETCH)
    lab.env = {"HOME": str(lab.folder), "MS_ASSET_DIR": str(lab.folder / "ms")}
    assert "cannot fetch ycb" in lab.run([sys.executable, "fetch.py", "down"], status=1).stderr
    assert list(lab.folder.glob("ms/data/*/*")) == []
    lab.run([sys.executable, "fetch.py", "up"])
    assert (lab.folder / "ms/data/assets/mani_skill2_ycb/mesh").read_text() == "bytes"
    assert [path.name for path in lab.folder.glob(".sapien/physx/*/*")] == ["libPhysXGpu_64.so"]
