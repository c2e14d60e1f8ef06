"""The checks of `rl` in a preflight. Each returns what it found, or raises."""

import tempfile
from pathlib import Path

import torch

from ...training import Checkpoints
from ..devices import choose_device
from ..envs.processes import fork_workers
from ..program import RobotError, make_folder, write_text
from .trainer import Trainer


def check_rendering() -> str:
    from ..envs.renderer import open_renderer

    with fork_workers(None, 1) as (child,):
        return f"Vulkan draws on the {child.submit(open_renderer, 'cpu', '--video')()}"


def check_device(asked: str) -> str:
    chosen = choose_device(asked)
    total = torch.ones(2, device=chosen).sum()
    name = f" ({torch.cuda.get_device_name(total.device)})" if total.is_cuda else ""
    return f"updates on {total.device}{name}, rollouts on the CPU"


def check_writable_output(out: Path) -> str:
    make_folder(out)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        write_text(Path(folder) / "probe", "written\n")
    return str(out)


def check_round_trip(trained: Trainer, fresh: Trainer, folder: Path) -> str:
    """Check that `fresh`, after loading what `trained` saves, saves the same and draws the same."""
    first = Checkpoints(folder / "first").save(trained.step, trained.write)
    Checkpoints(folder / "first").resume("auto", fresh.read)
    second = Checkpoints(folder / "second").save(fresh.step, fresh.write)
    policies = [trainer.policy().weights for trainer in (trained, fresh)]
    states = [torch.load(path / "trainer.pt", weights_only=True) for path in (first, second)]
    tensors = [
        [policy, state.pop("learner"), state.pop("optimizer"), state["selection"].pop("weights")]
        for policy, state in zip(policies, states, strict=True)
    ]
    torch.testing.assert_close(tensors[0], tensors[1], rtol=0, atol=0)
    if states[0] != states[1] or trained.next_request().noise_seed != fresh.next_request().noise_seed:
        raise RobotError("the random state or the curriculum differs after a save and a load")
    return f"weights, optimiser, random state and curriculum are the same at update {fresh.step}"
