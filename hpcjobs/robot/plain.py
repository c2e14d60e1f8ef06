"""The plain path: any task, through ManiSkill's own `reset` and `step`. It defines what is right."""

from collections.abc import Sequence
from typing import Any

import torch

from hpcjobs.robot import maniskill
from hpcjobs.robot.moments import Moment, Stretch
from hpcjobs.robot.tasks import Array, Start, Task, Tree, map_leaves, row, stack

from .program import InputError


class PlainScene:
    @torch.inference_mode()
    def __init__(self, task: Task, size: int = 1, backend: str = "physx_cpu") -> None:
        self.task = task
        self.size = size
        with maniskill.headless():
            self.env = maniskill.make_env(
                task, num_envs=size, obs_mode="state_dict", sim_backend=backend, render_backend="none"
            )
        if "success" not in self.env.get_info() or self.env.single_action_space.shape is None:
            raise InputError(
                f"{task.name} has no test of success, or has several robots. Leave it out with --tasks."
            )

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start]) -> list[Moment]:
        # Without a rebuild, contacts and solver caches would carry over from the last episode.
        with maniskill.headless():
            observation, _ = self.env.reset(
                seed=[start.seed for start in starts], options={"reconfigure": True}
            )
        states = [start.state for start in starts if start.state is not None]
        if not states:
            return self._moments(observation)
        moments = self.restore(states)
        self.env.agent.controller.reset()
        return moments

    @torch.inference_mode()
    def restore(self, states: Sequence[Tree]) -> list[Moment]:
        self.place(states)
        return self._moments(self.env.get_obs())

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
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[Stretch]:
        successes, states = [], []
        ends: dict[int, tuple[int, Moment]] = {}
        for count, actions in enumerate(self._tensor(chunks).unbind(dim=1), start=1):
            observation, success = self._step(actions)
            successes.append(success.clone())
            if keep_states:
                states.append(map_leaves(torch.clone, self.env.get_state_dict()))
            ending = set(success.nonzero()[:, 0].tolist()) if until_success else set()
            if count == chunks.shape[1]:
                ending = set(range(self.size))
            if ending := ending - ends.keys():
                moments = self._moments(self.env.get_obs() if observation is None else observation)
                ends |= {index: (count, moments[index]) for index in ending}
            if len(ends) == self.size:
                break
        # What each step gave stays on the device until here.
        flags = torch.stack(successes, dim=1).bool().cpu().numpy()
        history = _to_arrays(map_leaves(lambda *steps: torch.stack(steps, dim=1), *states)) if states else {}
        return [
            Stretch(flags[index, :count], _rows(row(history, index), count if states else 0), end)
            for index, (count, end) in sorted(ends.items())
        ]

    def close(self) -> None:
        self.env.close()

    def _step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor]:
        """The observation, if one was made, and each episode's success."""
        observation, _, _, _, info = self.env.step(actions)
        return observation, info["success"]

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.env.device)

    def _moments(self, observation: Tree) -> list[Moment]:
        observations, states = _to_arrays(observation), _to_arrays(self.env.get_state_dict())
        return list(
            map(Moment, _rows(observations, self.size), _rows(states, self.size), self._instructions())
        )

    def _instructions(self) -> Sequence[str | None]:
        """ManiSkill's tasks give one for each episode; a user's may give one for all."""
        own = self.env.get_language_instruction() if hasattr(self.env, "get_language_instruction") else None
        return [own] * self.size if own is None or isinstance(own, str) else [str(text) for text in own]


def _rows(tree: Tree, count: int) -> list[Tree]:
    return [row(tree, index) for index in range(count)]


def _to_arrays(tensors: Tree) -> Tree:
    arrays: Tree = map_leaves(lambda tensor: tensor.cpu().numpy().copy(), tensors)
    return arrays
