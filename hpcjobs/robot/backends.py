"""Checks the back ends for physics and drawing that the user names, or picks them."""

import re

import torch

from hpcjobs.robot import maniskill
from hpcjobs.robot.devices import require_cuda
from hpcjobs.robot.errors import InputError
from hpcjobs.robot.progress import say
from hpcjobs.robot.workers import forked

_FETCH = 'python -c "import sapien; sapien.physx.enable_gpu()"'


def check_backends(sim_backend: str, render_backend: str) -> tuple[str, str]:
    """The chosen physics, and the renderer's plain name. A child asks CUDA, so that this process can fork."""
    with forked(sim_backend, 1) as (child,):
        return child.submit(_check_both, render_backend)()


def open_renderer(_: object, asked: str, purpose: str) -> str:
    """Run in a worker, and only if something will be drawn: a broken Vulkan must not stop other work."""
    if asked == "none":
        raise InputError(f"{purpose} needs a renderer, but --render-backend is none. Use auto.")
    if asked == "auto" and torch.cuda.is_available() and not maniskill.renderer_problem("cuda"):
        return "cuda"
    backend = "cpu" if asked == "auto" else asked
    if problem := maniskill.renderer_problem(backend):
        raise InputError(
            f'{purpose} needs a renderer, but Vulkan has no usable "{backend}" device ({problem}). Install '
            "conda-forge's mesa-lavapipe, point VK_ICD_FILENAMES at its "
            "share/vulkan/icd.d/lvp_icd.x86_64.json, and use --render-backend cpu."
        )
    return backend


def _check_both(sim_backend: str, render_backend: str) -> tuple[str, str]:
    return _sim_backend(sim_backend), _render_backend(render_backend)


def _sim_backend(asked: str) -> str:
    library = maniskill.gpu_physics_library()
    if asked == "auto":
        gpu = torch.cuda.is_available()
        backend = "physx_cuda" if gpu and library.exists() else "physx_cpu"
        reason = f"; physx_cuda needs {library}" if gpu and not library.exists() else ""
        say(f"sim backend: {backend} (auto{reason})")
        return backend
    backend = "physx_" + asked.removeprefix("physx_").replace("gpu", "cuda")
    if not re.fullmatch(r"physx_(cpu|cuda(:\d+)?)", backend):
        raise InputError(f'unknown --sim-backend "{asked}". Use auto, physx_cpu, physx_cuda or physx_cuda:N.')
    if backend != "physx_cpu":
        require_cuda("--sim-backend", asked, instead="physx_cpu")
        # SAPIEN would download it here, with no time-out and no lock against the other seeds.
        if not library.exists():
            raise InputError(f"--sim-backend {asked} needs {library}. Fetch it on the login node: {_FETCH}")
    say(f"sim backend: {backend}")
    return backend


def _render_backend(asked: str) -> str:
    backend = asked.removeprefix("sapien_").replace("gpu", "cuda")
    if not re.fullmatch(r"auto|none|cpu|cuda(:\d+)?", backend):
        raise InputError(f'unknown --render-backend "{asked}". Use auto, cpu, cuda, cuda:N or none.')
    if backend.startswith("cuda"):
        require_cuda("--render-backend", asked, instead="cpu")
    return backend
