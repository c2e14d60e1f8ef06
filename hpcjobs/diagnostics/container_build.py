"""Make what `container` names and is not there yet: the image, the venv, the libraries, the assets."""

from __future__ import annotations

import importlib.metadata
import logging
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..config.jobs import Job
from ..config.params import Value
from ..config.project import FILE, Config, data_folder
from ..config.resources import Resources
from ..config.sections import Container
from ..dispatch.checks import ICD
from ..errors import Error, InputError
from ..records.formats import load_fields, save
from ..records.layout import remove_tree
from ..remote.package import package_digest
from .checks import task_names
from .job import diagnostic_job, environment_only, with_command
from .torch_version import torch_to_install

log = logging.getLogger("hpcjobs")
PACKAGE = Path(__file__).parent.parent
RECORD = "hpcjobs-venv.json"


@dataclass(frozen=True)
class BuildOptions:
    base: str | None = None
    packages: Sequence[str] = ()
    tasks: Sequence[str] = ()
    bare: bool = False


def build(config: Config, name: str | None, options: BuildOptions) -> None:
    jobs = [config.job(name)] if name else [*map(config.job, config.own_jobs), config.job("eval-rollout")]
    job = next((job for job in jobs if job.container), None)
    if not job or not job.container:
        raise InputError(
            f"{FILE}: there is no `container` to build. Add one with the paths to make, like: "
            "container: {image: $SCRATCH/maniskill.sif, python: $SCRATCH/venv/bin/python}"
        )
    builder = _Builder(config, replace(job, secrets=(), secrets_file=None), job.container, options)
    done = [builder.image(), builder.venv(), builder.render_libs()]
    builder.assets()
    log.info("Built. To check it: hpcjobs doctor" if any(done) else "The container is already built.")


def requirements(extra: str) -> list[str]:
    declared = (line.partition(";") for line in importlib.metadata.requires("hpcjobs") or ())
    return [
        name.strip() for name, _, marker in declared if re.search(rf"""extra == ["']{extra}["']""", marker)
    ]


def definition(base: str | None) -> str:
    """maniskill.def with its arguments filled in, since SingularityCE has `%arguments` only from 4.0."""
    text = (data_folder("containers") / "maniskill.def").read_text()
    head, _, rest = text.partition("%arguments\n")
    defaults, _, body = rest.partition("\n\n")
    values = dict(re.findall(r"(\w+)=(.*)", defaults))
    if base and os.path.exists(base):
        values = {"bootstrap": "localimage", "base": str(Path(base).absolute())}
    elif base:
        values["base"] = base.removeprefix("docker://")
    if "#" in values["base"] or not values["base"].isprintable():
        raise InputError("--base: a definition file cannot name a path with # or a line break. Rename it.")
    return re.sub(r"\{\{ (\w+) \}\}", lambda match: values[match[1]], head) + body


class _Builder:
    """`image`, `venv` and `render_libs` return whether they had anything to do."""

    def __init__(self, config: Config, job: Job, container: Container, options: BuildOptions) -> None:
        self.config = config
        self.job = job
        self.options = options
        self.values = {key: config.value(setting) for key, setting in container.paths.items()}
        kept = {key: setting for key, setting in container.paths.items() if key in ("image", "ca_bundle")}
        self.plain_image = container._replace(paths=kept, render="none")
        self.python = self.path("python") if "/" in self.values.get("python", "") else None

    def path(self, key: str) -> Path:
        return self.config.folder / self.values[key]

    def run(self, what: str, container: Container | None, words: Sequence[object], *paths: Path) -> None:
        job = replace(self.job, container=container, venv=None, conda=None, snapshot=False)
        job = job if container else replace(job, params={})  # They may name what is still to be built.
        # This is the login node, which is online whatever the compute nodes are.
        online = {name: Value(("0",), job.where) for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE")}
        job = replace(job, resources=Resources(), env={**job.env, **online})
        group = environment_only(self.config, job, paths)
        with diagnostic_job(self.config, group) as diagnostic:
            diagnostic.add("step.sbatch", with_command(self.config, group, [str(word) for word in words]))
            status = diagnostic.attach()
        if status == 130:
            raise KeyboardInterrupt
        if status:
            raise Error(f"could not {what}; the lines above say why. The same command goes on from here.")

    def image(self) -> bool:
        image = self.path("image")
        if "://" in self.values["image"] or image.exists():
            return False
        log.info("Building %s.", image)
        image.parent.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(prefix=f".{image.name}.partial-", dir=image.parent)
        try:
            Path(draft, "image.def").write_text(definition(self.options.base))
            script = data_folder("containers") / "build-image.sh"
            self.run("build the image", None, ["bash", script, f"{draft}/image.sif", f"{draft}/image.def"])
            Path(draft, "image.sif").rename(image)
        finally:
            remove_tree(draft)
        return True

    def venv(self) -> bool:
        """A venv cannot be built elsewhere and renamed, so a record in it says how complete it is.

        A venv without that record is the user's own.
        """
        if not self.python or str(self.python).startswith(("/usr/", "/opt/conda/")):
            return False
        venv = self.python.parent.parent
        record = load_fields(venv / RECORD)
        if not record and venv.exists() and any(venv.iterdir()):
            log.info("%s was not made by hpcjobs, so it is left as it is.", venv)
            return False
        if not self.options.bare and platform.machine() != "x86_64":
            raise InputError(f"ManiSkill has no build for {platform.machine()}. Add --bare to leave it out.")
        wanted = [] if self.options.bare else requirements("robot")
        if any(job.ray for job in self.config.jobs.values()):
            wanted += requirements("ray")
        if any(job.server for job in self.config.jobs.values()):
            wanted += requirements("servers")
        wanted += self.options.packages
        have, sources = record.get("packages"), package_digest()
        names_torch = any(re.match(r"torch\b(?![-_])", name) for name in self.options.packages)
        torch = [] if self.options.bare or names_torch else torch_to_install(self.config, venv)
        is_installed = have is not None and set(wanted) <= set(have) and not torch
        if is_installed and record.get("hpcjobs") == sources:
            return False
        log.info("Making %s.", venv)
        if have is None:
            save(venv / RECORD, {"packages": None})
            self.run("make the venv", self.plain_image, ["python3", "-m", "venv", venv], venv)
        if wanted and not is_installed:
            words = [self.python, "-m", "pip", "install", *torch, *wanted]
            # The Alliance's settings for pip prefer its own wheels, which do not load in an image.
            if os.environ.get("PIP_CONFIG_FILE", "").startswith("/cvmfs/"):
                words = ["env", "-u", "PIP_CONFIG_FILE", *words]
            self.run("install the packages", self.plain_image, words, venv)
        _copy_hpcjobs(venv)
        save(venv / RECORD, {"packages": sorted({*(have or ()), *wanted}), "hpcjobs": sources})
        return True

    def render_libs(self) -> bool:
        if "render_libs" not in self.values or (self.path("render_libs") / ICD).exists():
            return False
        words = ["bash", data_folder("containers") / "render-libs.sh", self.path("render_libs")]
        self.run("install the render libraries", None, words)
        return True

    def assets(self) -> None:
        if not self.python or not any(
            self.python.parent.parent.glob("lib*/python*/site-packages/mani_skill")
        ):
            return
        words = [*task_names(self.config), *self.options.tasks]
        if any(job.resources.wants_gpu for job in self.config.jobs.values()):
            words.append("--gpu")
        program = data_folder("containers") / "assets.py"
        self.run("fetch the assets", self.job.container, [self.python, program, *words], program)


def _copy_hpcjobs(venv: Path) -> None:
    """Copy the running hpcjobs into the venv. A package index may have another version under that name."""
    for packages in venv.glob("lib/python*/site-packages"):
        draft, old = packages / ".hpcjobs-new", packages / ".hpcjobs-old"
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.copytree(PACKAGE, draft, ignore=shutil.ignore_patterns("__pycache__"))
        if (packages / "hpcjobs").exists():
            (packages / "hpcjobs").rename(old)
        draft.rename(packages / "hpcjobs")
        shutil.rmtree(old, ignore_errors=True)
