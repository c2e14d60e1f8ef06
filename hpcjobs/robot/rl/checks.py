"""What a preflight checks, beyond the imports and the curriculum. Each returns a detail, or raises."""

import tempfile
from pathlib import Path

import torch

from hpcjobs.robot.devices import choose_device
from hpcjobs.robot.rl.trainer import Trainer
from hpcjobs.training import Checkpoints

from ..envs.processes import forked
from ..envs.renderer import open_renderer
from ..policies.network import load_checkpoint
from ..program import RobotError, make_folder, write_text


def rendering() -> str:
    with forked(None, 1) as (child,):
        return f"Vulkan draws on the {child.submit(open_renderer, 'cpu', '--video')()}"


def device(asked: str) -> str:
    chosen = choose_device(asked)
    total = torch.ones(2, device=chosen).sum()
    name = f" ({torch.cuda.get_device_name(total.device)})" if total.is_cuda else ""
    return f"updates on {total.device}{name}, physics on physx_cpu"


def writable_output(out: Path) -> str:
    make_folder(out)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        write_text(Path(folder) / "probe", "written\n")
    return str(out)


def round_trip(trained: Trainer, fresh: Trainer, folder: Path) -> str:
    """`fresh` reads what `trained` saves, and must then save the same and draw the same."""
    first = Checkpoints(folder / "first").save(trained.step, trained.write)
    Checkpoints(folder / "first").resume("auto", fresh.read)
    second = Checkpoints(folder / "second").save(fresh.step, fresh.write)
    policies = [load_checkpoint(path / "policy.pt").weights for path in (first, second)]
    states = [torch.load(path / "trainer.pt", weights_only=True) for path in (first, second)]
    tensors = [
        [policy, state.pop("learner"), state.pop("optimizer"), state["selection"].pop("weights")]
        for policy, state in zip(policies, states, strict=True)
    ]
    torch.testing.assert_close(tensors[0], tensors[1], rtol=0, atol=0)
    if states[0] != states[1] or trained.order().noise_seed != fresh.order().noise_seed:
        raise RobotError("the random state or the curriculum differs after a save and a load")
    return f"weights, optimiser, random state and curriculum are the same at update {fresh.step}"
