"""Checks the back ends for physics and drawing that the user names, or picks them."""

import re
from dataclasses import dataclass

import torch

from hpcjobs.robot import maniskill
from hpcjobs.robot.devices import require_cuda
from hpcjobs.robot.errors import InputError
from hpcjobs.robot.progress import say
from hpcjobs.robot.workers import forked

_FETCH = 'python -c "import sapien; sapien.physx.enable_gpu()"'


@dataclass(frozen=True)
class Renderer:
    backend: str
    problem: str | None = None

    def require(self, purpose: str) -> str:
        if self.problem:
            raise InputError(f"{purpose} needs a renderer, but {self.problem}")
        return self.backend


def choose_sim_backend(asked: str) -> str:
    """Asks in a child, so that this process can still fork its workers."""
    with forked(asked, 1) as (child,):
        return child.submit(_sim_backend)()


def find_renderer(asked: str) -> Renderer:
    """A problem is no error yet: an evaluation from state draws nothing, whatever the flag says."""
    backend = asked.removeprefix("sapien_").replace("gpu", "cuda")
    if not re.fullmatch(r"auto|none|cpu|cuda(:\d+)?", backend):
        raise InputError(f'unknown --render-backend "{asked}". Use auto, cpu, cuda, cuda:N or none.')
    if backend == "none":
        return Renderer(backend, "--render-backend is none. Use auto.")
    if backend == "auto":
        on_gpu = _try_renderer("cuda")
        return _try_renderer("cpu") if on_gpu.problem else on_gpu
    return _try_renderer(backend, must_exist=backend != "cpu")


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


def _try_renderer(backend: str, must_exist: bool = False) -> Renderer:
    with forked(backend, 1) as (child,):
        return Renderer(backend, child.submit(_renderer_problem, must_exist)())


def _renderer_problem(backend: str, must_exist: bool) -> str | None:
    if must_exist:
        require_cuda("--render-backend", backend, instead="cpu")
    if backend != "cpu" and not torch.cuda.is_available():
        return "there is no CUDA device."
    if problem := maniskill.renderer_problem(backend):
        return (
            f'Vulkan has no usable "{backend}" device ({problem}). Install conda-forge\'s mesa-lavapipe, '
            "point VK_ICD_FILENAMES at its share/vulkan/icd.d/lvp_icd.x86_64.json, and use "
            "--render-backend cpu."
        )
    return None
