"""Which of PyPI's builds of torch runs on the site's GPUs and driver."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import NamedTuple

from ..config.project import Config
from ..errors import InputError
from ..records.processes import output_of

log = logging.getLogger("hpcjobs")


class TorchBuild(NamedTuple):
    version: str
    cuda: int  # The major version that the driver must support.
    dropped_gpus: str | None  # A pattern for the models that it has no code for.


_BEFORE_VOLTA = r"\b(p100|p40|p4|p[456]000|m40|m60|(gtx ?)?10[678]0( ?ti)?|titan ?xp?)\b"
_VOLTA = r"\b(g?v100[a-z]?|titan ?v)\b"
# Newest first. The first is the one that the tests use, and each other is the last for some driver or GPU.
BUILDS = (
    TorchBuild("2.13.0", 13, f"{_VOLTA}|{_BEFORE_VOLTA}"),
    TorchBuild("2.10.0", 12, _BEFORE_VOLTA),
    TorchBuild("2.7.1", 12, None),
)


def torch_to_install(config: Config, venv: Path) -> list[str]:
    """pip's argument, or none if the venv has a torch that is not known to be too new."""
    found = [
        path.stem.partition("-")[2] for path in venv.glob("lib*/python*/site-packages/torch-*.dist-info")
    ]
    if found and "+" in found[0]:  # A build from another index is the user's own choice.
        return []
    report = output_of(["nvidia-smi"]) or ""  # A login node with a driver usually has the nodes'.
    shown = re.search(r"CUDA (?:\w+ )?Version *: *(\d+)", report)
    cuda = config.site.cuda or (int(shown[1]) if shown else None)
    gpus = report if config.site.is_local else _gpu_names(config)
    gpus = re.sub(r"[_-]", " ", gpus.lower())
    fitting = [
        build
        for build in BUILDS
        if build.cuda <= (cuda or build.cuda)
        and not (build.dropped_gpus and re.search(build.dropped_gpus, gpus))
    ]
    if found and (
        not fitting or fitting[0] == BUILDS[0] or _numbers(found[0]) <= _numbers(fitting[0].version)
    ):
        return []
    if not fitting:
        raise InputError(
            f"the driver supports CUDA {cuda}, and PyPI's torch needs 12 or later. Use PyTorch's index: "
            "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cu118 "
            "hpcjobs container build --package torch==2.7.1+cu118"
        )
    build = fitting[0]
    if cuda or config.site.is_local:
        log.info("Taking torch %s, which is built for CUDA %d.", build.version, build.cuda)
    else:
        # A newer driver runs an older build, so this is the safe guess.
        build = next(each for each in fitting if each.cuda == BUILDS[-1].cuda)
        log.info(
            "The nodes' driver is not known, so taking torch %s, which runs on any for CUDA %d or later. "
            "To choose, set `cuda` in the site file, or add --package torch==VERSION.",
            *(build.version, build.cuda),
        )
    return [f"torch=={build.version}"]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _gpu_names(config: Config) -> str:
    """The GPUs that the jobs name, or all of the site's unless each job with a GPU names one."""
    asked = [job.resources for job in config.jobs.values() if job.resources.wants_gpu]
    names = [each.gpu.name for each in asked if each.gpu and each.gpu.name]
    if not names or len(names) < len(asked):
        names += [gpu.name for gpu in config.site.gpus or config.discovered_site().gpus]
    return ", ".join(names)
