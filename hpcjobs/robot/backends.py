"""Checks the back ends for physics and drawing that the user names, or picks them."""

import re

import torch

from hpcjobs import lighting
from hpcjobs.robot import maniskill
from hpcjobs.robot.devices import require_cuda
from hpcjobs.training.progress import say

from .program import InputError

_FETCH = 'python -c "import sapien; sapien.physx.enable_gpu()"'


def sim_backend_name(asked: str) -> str:
    # GPU physics has not been compared with the CPU's, so it is used only on request.
    backend = (
        "physx_" + asked.removeprefix("physx_").replace("gpu", "cuda") if asked != "auto" else "physx_cpu"
    )
    if not re.fullmatch(r"physx_(cpu|cuda(:\d+)?)", backend):
        raise InputError(f'unknown --sim-backend "{asked}". Use auto, physx_cpu, physx_cuda or physx_cuda:N.')
    return backend


def check_sim_backend(asked: str) -> None:
    """This may touch CUDA, so call it once the workers are forked."""
    backend, library = sim_backend_name(asked), maniskill.gpu_physics_library()
    if backend != "physx_cpu":
        require_cuda("--sim-backend", asked, instead="physx_cpu")
        # SAPIEN would download it here, with no time-out and no lock against the other seeds.
        if not library.exists():
            raise InputError(f"--sim-backend {asked} needs {library}. Fetch it on the login node: {_FETCH}")
    say(f"sim backend: {backend}{' (auto)' if asked == 'auto' else ''}")


def check_render_backend(asked: str) -> str:
    """Its plain name. This may touch CUDA too."""
    backend = asked.removeprefix("sapien_").replace("gpu", "cuda")
    if not re.fullmatch(r"auto|none|cpu|cuda(:\d+)?", backend):
        raise InputError(f'unknown --render-backend "{asked}". Use auto, cpu, cuda, cuda:N or none.')
    if backend.startswith("cuda"):
        require_cuda("--render-backend", asked, instead="cpu")
    return backend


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
    if maniskill.render_mode(backend) == "software":
        _require_lit_frames()
    return backend


def _require_lit_frames() -> None:
    maniskill.open_software_renderer()
    if (look := lighting.draw_test_frame(maniskill.sapien, maniskill.sapien.Device("cpu"))) != "lit":
        raise InputError(
            f"SAPIEN {maniskill.SAPIEN_VERSION} draws {look} frames on the CPU, even with its shaders "
            "repaired. Install sapien==3.0.3 and mesa-lavapipe 26.2.3."
        )
