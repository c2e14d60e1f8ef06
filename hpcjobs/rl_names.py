"""Which settings of `rl` cannot go together. Both `submit` and the program ask here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from .rollout_names import FUNCTION_NAME, BadSetting, RolloutChoices, is_own_policy

DENSE, SUCCESS = "dense", "success"


@dataclass(frozen=True)
class RlChoices:
    """The settings that can be judged without a simulator. None leaves one to its default."""

    rollouts: RolloutChoices
    algorithm: str
    reward: str
    curriculum: str
    mode: str
    k: int | None
    hold: int | None
    width: int | None
    depth: int | None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> RlChoices:
        rollouts = RolloutChoices.of({**values, "checkpoint": values.get("warm_start")})
        others: dict[str, Any] = {part.name: values.get(part.name) for part in fields(cls)[1:]}
        return cls(rollouts, **others)

    @property
    def packages(self) -> list[str]:
        return list(dict.fromkeys(["torch", *self.rollouts.packages]))

    def check(self) -> None:
        """Raises BadSetting."""
        rollouts = self.rollouts
        if rollouts.policy:
            self._check_own_policy()
        rollouts.check_tasks()
        if self.algorithm == "grpo":
            self._check_grpo()
        elif self.mode == "async":
            raise BadSetting("mode", f"mode=async is for GRPO. Use mode=sync with {self.algorithm.upper()}.")
        if not (rollouts.tasks or rollouts.has_dataset or rollouts.checkpoint):
            raise BadSetting("tasks", "name the tasks, like tasks=PushCube or tasks=gym:Pendulum-v1.")
        if self.curriculum in ("difficulty", "phases") and not rollouts.has_dataset:
            raise BadSetting(
                "curriculum",
                f"curriculum={self.curriculum} starts episodes along demonstrations. Give it a dataset of "
                "these tasks, or use uniform or bandit.",
            )
        for name in ("width", "depth", *(["hold"] if self.algorithm == "ppo" else [])):
            if rollouts.checkpoint and getattr(self, name):
                raise BadSetting(name, f"the network is the warm start's. Remove {name} or warm_start.")
        self._check_reward()

    def _check_own_policy(self) -> None:
        policy = self.rollouts.policy
        if not is_own_policy(policy):
            raise BadSetting("policy", f"{policy} cannot be trained here. Name a policy as module:factory.")
        if self.algorithm != "grpo":
            raise BadSetting("policy", "only GRPO trains a policy of your own. Use algorithm=grpo.")
        self.rollouts.check()

    def _check_grpo(self) -> None:
        if not (self.rollouts.checkpoint or self.rollouts.policy):
            raise BadSetting(
                "algorithm",
                "GRPO improves a policy that you have: give warm_start=FILE or policy=module:factory. To "
                "learn from scratch, use algorithm=sac.",
            )
        if self.k == 1:
            raise BadSetting("k", "GRPO compares the rollouts of a group, so k must be at least 2.")

    def _check_reward(self) -> None:
        if self.reward not in (DENSE, SUCCESS) and not FUNCTION_NAME.fullmatch(self.reward):
            raise BadSetting(
                "reward",
                f'the reward is "{self.reward}". Use dense, success or, for shaped() in lab/rewards.py, '
                "lab.rewards:shaped.",
            )
        if self.reward == SUCCESS and self.rollouts.success == "none":
            raise BadSetting("reward", "reward=success needs a test of success. Change success=none.")
