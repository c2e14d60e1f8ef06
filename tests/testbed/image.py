"""Builds containers/maniskill.def with no registry: mmdebstrap makes the base that one would supply."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import pytest

from testbed import needs
from testbed.user import PlainUser

CHECKOUT = Path(__file__).resolve().parents[2]
DEFINITION = CHECKOUT / "containers/maniskill.def"
SUITE = "bookworm"
SUITE_PYTHON = (3, 11)
# Not under HOME, where the cluster's plain user could not read root's.
CACHE = Path(f"/var/tmp/hpcjobs-test-images-{os.geteuid()}")
# The default, gzip, takes ten times as long.
FAST_COMPRESSION = {"APPTAINER_MKSQUASHFS_ARGS": "-comp lz4"}


@dataclass(frozen=True)
class Image:
    sif: Path
    sandbox: Path  # the same files as a folder, which starts much faster where there is no FUSE
    python: Path  # the Python that runs the tests, from outside the image
    binds: tuple[Path, ...]  # what `python` needs from the host, the checkout included
    render_libs: Path


def provide() -> Image:
    apptainer, render_libs, binds = needs.apptainer(), needs.render_libs(), _python_folders()
    recipe = DEFINITION.read_bytes() + Path(__file__).read_bytes()
    folder = CACHE / hashlib.sha256(recipe).hexdigest()[:16]
    CACHE.mkdir(exist_ok=True)
    if CACHE.lstat().st_uid != os.geteuid():
        pytest.fail(f"{CACHE} belongs to another user, so its images cannot be trusted")
    CACHE.chmod(0o755)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _build(apptainer, folder)
    return Image(folder / "image.sif", folder / "sandbox", Path(sys.executable), binds, render_libs)


def _python_folders() -> tuple[Path, ...]:
    folders = [CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)]
    if sys.base_prefix == "/usr" and sys.version_info[:2] != SUITE_PYTHON:
        pytest.skip("this venv links to a system Python of another version than the image's (Debian 12)")
    # The image has its own /usr, with the same Python at the same path.
    return tuple(folder for folder in dict.fromkeys(folders) if folder != Path("/usr"))


def _build(apptainer: Path, folder: Path) -> None:
    needs.programs("mmdebstrap", "setpriv", "unshare")
    draft = CACHE / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    (draft / "base").mkdir(parents=True)
    shutil.copy(DEFINITION, draft / "image.def")
    path = f"{apptainer}/bin:{needs.SYSTEM_PATH}"

    def run(*argv: str, otherwise: Callable[[str], NoReturn] = pytest.fail) -> None:
        environment = {**os.environ, **FAST_COMPRESSION, "PATH": path, "HOME": str(draft), "TMPDIR": "/tmp"}
        done = subprocess.run(argv, cwd=draft, env=environment, capture_output=True, text=True, timeout=1200)
        if done.returncode:
            otherwise(f"{shlex.join(argv)} failed:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}")

    user = PlainUser.find()
    # These two depend on the machine alone: on user namespaces, and on a Debian mirror in reach.
    run(*user.command("unshare", "--map-root-user", "true"), otherwise=pytest.skip)
    run("mmdebstrap", "--variant=minbase", SUITE, "base.tar", otherwise=pytest.skip)
    # The rest runs without root, as it does on a login node.
    user.own(draft)
    from_base = ["--build-arg=bootstrap=localimage", f"--build-arg=base={draft}/base"]
    run(*user.command("tar", "--extract", "--file=base.tar", "--directory=base", "--exclude=./dev/*"))
    run(*user.command("apptainer", "build", *from_base, "image.sif", "image.def"))
    run(*user.command("apptainer", "build", "--fix-perms", "--sandbox", "sandbox", "image.sif"))
    run(*user.command("rm", "-rf", "base", "base.tar"))
    draft.rename(folder)
