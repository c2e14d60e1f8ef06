"""The physics of some episodes of one task: one episode on physx_cpu, a whole batch on physx_cuda."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from hpcjobs.robot import maniskill
from hpcjobs.robot.errors import InputError
from hpcjobs.robot.tasks import Array, Start, Task, Tree, map_leaves, row, stack


@dataclass(frozen=True)
class Moment:
    """One episode between two steps."""

    observation: Tree
    state: Tree


@dataclass(frozen=True)
class Stretch:
    """What one episode did during a chunk of actions."""

    success: Array
    states: list[Tree]
    """After each step, if they were asked for."""
    end: Moment


class Scene:
    """Never draws, and so needs no Vulkan. `Studio` makes pictures from its states."""

    @torch.inference_mode()
    def __init__(self, task: Task, size: int = 1, backend: str = "physx_cpu") -> None:
        self.task = task
        self.size = size
        with maniskill.headless():
            self._env = maniskill.make_env(
                task, num_envs=size, obs_mode="state_dict", sim_backend=backend, render_backend="none"
            )
        if "success" not in self._env.get_info() or self._env.single_action_space.shape is None:
            raise InputError(
                f"{task.name} has no test of success, or has several robots. Leave it out with --tasks."
            )

    @property
    def action_size(self) -> int:
        return int(self._env.single_action_space.shape[0])

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start]) -> list[Moment]:
        # Only a rebuild isolates episodes: after a plain reset, contacts and solver caches carry over.
        with maniskill.headless():
            observation, _ = self._env.reset(
                seed=[start.seed for start in starts], options={"reconfigure": True}
            )
        states = [start.state for start in starts if start.state is not None]
        if not states:
            return self._moments(observation)
        moments = self.restore(states)
        self._env.agent.controller.reset()
        return moments

    @torch.inference_mode()
    def restore(self, states: Sequence[Tree]) -> list[Moment]:
        try:
            self._env.set_state_dict(map_leaves(self._tensor, stack(states)))
        except KeyError as error:
            raise InputError(
                f"the dataset's states of {self.task.name} name {error}, which ManiSkill {maniskill.VERSION} "
                "does not build. Use the version that recorded them."
            ) from error
        return self._moments(self._env.get_obs())

    @torch.inference_mode()
    def advance(self, chunks: Array, keep_states: bool = False) -> list[Stretch]:
        """Take `chunks`, of shape (size, steps, action size)."""
        successes, states = [], []
        for actions in self._tensor(chunks).unbind(dim=1):
            observation, _, _, _, info = self._env.step(actions)
            successes.append(info["success"].clone())
            if keep_states:
                states.append(to_arrays(self._env.get_state_dict()))
        success = torch.stack(successes, dim=1).bool().cpu().numpy()
        return [
            Stretch(success[index], [row(state, index) for state in states], end)
            for index, end in enumerate(self._moments(observation))
        ]

    def close(self) -> None:
        self._env.close()

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._env.device)

    def _moments(self, observation: Tree) -> list[Moment]:
        observations, states = to_arrays(observation), to_arrays(self._env.get_state_dict())
        return [Moment(row(observations, index), row(states, index)) for index in range(self.size)]


def to_arrays(tensors: Tree) -> Tree:
    arrays: Tree = map_leaves(lambda tensor: tensor.cpu().numpy().copy(), tensors)
    return arrays
