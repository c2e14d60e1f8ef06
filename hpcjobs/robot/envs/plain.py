"""The plain path: episodes through ManiSkill's own code, on the CPU or as a batch on the GPU."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from ..program import InputError
from . import maniskill
from .headless import headless
from .tasks import Array, ChunkResult, EnvState, Start, Task, Tree, map_leaves, row, stack


class PlainScene:
    """Any task, through ManiSkill's own `reset` and `step`. The fast path must match it."""

    @torch.inference_mode()
    def __init__(self, task: Task, size: int = 1, backend: str = "physx_cpu") -> None:
        self.task = task
        self.size = size
        with headless():
            self.env = maniskill.make_env(
                task, num_envs=size, obs_mode="state_dict", sim_backend=backend, render_backend="none"
            )
            has_test = "success" in self.env.get_info()
        if not has_test or self.env.single_action_space.shape is None:
            raise InputError(
                f"{task.name} has no test of success, or has several robots. Leave it out with --tasks."
            )
        self.action_space = self.env.single_action_space
        self.action_size = int(self.action_space.shape[0])

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start], rebuild: bool = True) -> list[EnvState]:
        """Without `rebuild`, contacts and solver caches carry over from the last episode."""
        self.env.reconfiguration_freq = 0
        with headless():
            observation, _ = self.env.reset(
                seed=[start.seed for start in starts], options={"reconfigure": rebuild}
            )
        states = [start.state for start in starts if start.state is not None]
        if not states:
            return self.env_states(observation)
        env_states = self.restore(states)
        self.env.agent.controller.reset()
        return env_states

    @torch.inference_mode()
    @headless()
    def restore(self, states: Sequence[Tree]) -> list[EnvState]:
        self.place(states)
        return self.env_states(self.env.get_obs())

    def place(self, states: Sequence[Tree]) -> None:
        try:
            state = map_leaves(self._tensor, stack(states))
            self.env.set_state_dict(state)
            # ManiSkill saves the target of a controller that has one, but does not restore it.
            if "controller" in state:
                self.env.agent.set_controller_state(state["controller"])
        except KeyError as error:
            raise InputError(
                f"the dataset's states of {self.task.name} name {error}, which ManiSkill {maniskill.VERSION} "
                "does not build. Use the version that recorded them."
            ) from error

    @torch.inference_mode()
    @headless()
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]:
        successes, rewards, states = [], [], []
        ends: dict[int, tuple[int, EnvState]] = {}
        for count, actions in enumerate(self._tensor(chunks).unbind(dim=1), start=1):
            observation, reward, success = self._step(actions)
            successes.append(success.clone())
            rewards.append(torch.as_tensor(reward).float().expand(self.size).clone())
            if keep_states:
                states.append(map_leaves(torch.clone, self.env.get_state_dict()))
            ending = set(success.nonzero()[:, 0].tolist()) if until_success else set()
            if count == chunks.shape[1]:
                ending = set(range(self.size))
            if ending := ending - ends.keys():
                env_states = self.env_states(self.env.get_obs() if observation is None else observation)
                ends |= {index: (count, env_states[index]) for index in ending}
            if len(ends) == self.size:
                break
        # What each step gave stays on the device until here.
        flags = torch.stack(successes, dim=1).bool().cpu().numpy()
        earned = torch.stack(rewards, dim=1).cpu().numpy()
        history = _to_arrays(map_leaves(lambda *steps: torch.stack(steps, dim=1), *states)) if states else {}
        return [
            ChunkResult(
                flags[index, :count],
                earned[index, :count],
                _rows(row(history, index), count if states else 0),
                end,
            )
            for index, (count, end) in sorted(ends.items())
        ]

    def close(self) -> None:
        self.env.close()

    def _step(self, actions: torch.Tensor) -> tuple[Any, Any, torch.Tensor]:
        """Return the observation, if one was computed, and each episode's reward and success."""
        observation, reward, _, _, info = self.env.step(actions)
        return observation, reward, info["success"]

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.env.device)

    def env_states(self, observation: Tree) -> list[EnvState]:
        observations = _rows(_to_arrays(observation), self.size)
        return list(map(EnvState, observations, self.states(), self._instructions()))

    def states(self) -> list[Tree]:
        return _rows(_to_arrays(self.env.get_state_dict()), self.size)

    def _instructions(self) -> Sequence[str | None]:
        """Return each episode's instruction. A user's task may give a single one for the whole batch."""
        own = self.env.get_language_instruction() if hasattr(self.env, "get_language_instruction") else None
        return [own] * self.size if own is None or isinstance(own, str) else [str(text) for text in own]


def _rows(tree: Tree, count: int) -> list[Tree]:
    return [row(tree, index) for index in range(count)]


def _to_arrays(tensors: Tree) -> Tree:
    arrays: Tree = map_leaves(lambda tensor: tensor.cpu().numpy().copy(), tensors)
    return arrays


class BatchedScene(PlainScene):
    """A batch in one scene on physx_cuda.

    Every start must include its state, because ManiSkill draws a whole batch from the first seed.
    """

    lean = False
    """Build the scene once, and observe only at the end of a chunk.

    This is safe for the tasks that have rules: no seed changes what they build, and observing them
    has no side effects.
    """

    def reset(self, starts: Sequence[Start], rebuild: bool = True) -> list[EnvState]:
        return super().reset(starts, rebuild and not self.lean)

    def _step(self, actions: torch.Tensor) -> tuple[Any, Any, torch.Tensor]:
        if not self.lean:
            return super()._step(actions)
        with mock.patch.object(self.env, "get_obs", lambda info, unflattened: None):
            return super()._step(actions)
