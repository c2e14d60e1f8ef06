"""A task of ManiSkill as RL plays it. An episode runs to the step limit, as in an evaluation."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from ...rl_names import DENSE, SUCCESS
from ...training.progress import say
from ..data.dataset import Demo, read_trajectory
from ..data.replay import Replayer
from ..envs import maniskill
from ..envs.actions import ActionRange
from ..envs.plain import PlainScene
from ..envs.pool import EnvWorker
from ..envs.renderer import DrawRequest, RenderConfig
from ..envs.scene import Scene
from ..envs.tasks import Array, Start, Task, Tree, View, flatten
from ..program import InputError
from .environments import Environment, RunningEpisode, Steps
from .rollouts import Demonstration

# These are solved without turning the hand, and fewer numbers in an action are quicker to learn.
_NEED_NO_TURN = (
    "PickCube",
    "PlaceSphere",
    "PokeCube",
    "PullCube",
    "PullCubeTool",
    "PushCube",
    "PushT",
    "RollBall",
    "StackCube",
)


@dataclass(frozen=True)
class ManiSkillEnvironment(Environment):
    render_backend: str

    def new_worker(self) -> EnvWorker:
        return EnvWorker()

    def start(self, worker: EnvWorker, start: Start, is_training: bool = False) -> RunningEpisode:
        # A scene checks its first episodes, which have no noise. So the first that has is checked too.
        check = True if is_training and worker.is_first(("training", self.task.name)) else None
        return _Episode(self, worker, start, check)

    def differed(self, worker: EnvWorker) -> bool:
        return self.fast and worker.differed(self.task)

    def scene(self, worker: EnvWorker) -> Scene:
        return worker.scene(self.task.name, self.task, self.fast)


class _Episode:
    def __init__(
        self, env: ManiSkillEnvironment, worker: EnvWorker, start: Start, check: bool | None
    ) -> None:
        self._env, self._worker, self._seed, self._scene = env, worker, start.seed, env.scene(worker)
        (self._latest,) = self._scene.reset([start], check)
        self._taken = np.zeros((0, self._scene.action_size), np.float32)
        self._limit = maniskill.episode_steps(env.task)
        self.action_range = ActionRange.of(self._scene.action_space, self._scene.action_size)

    def step(self, actions: Array) -> Steps:
        actions = actions[: self._limit - len(self._taken)]
        (result,) = self._scene.advance(actions[None])
        if not np.isfinite(result.rewards).all():
            raise InputError(
                f"{self._env.task.name} gave a reward of NaN or infinity from the seed {self._seed}."
            )
        self._latest, self._taken = result.end, np.concatenate([self._taken, actions])
        return Steps(result.rewards, result.success, has_ended=len(self._taken) == self._limit)

    def state(self) -> Tree:
        return self._latest.observation

    def view(self) -> View:
        env, latest = self._env, self._latest
        if not env.spec.cameras:
            return View(flatten(latest.observation), latest.observation, instruction=latest.instruction)
        config = RenderConfig(env.task, env.spec, env.render_backend, env.fast)
        return self._worker.view((config, 0, DrawRequest(self._seed, self._taken, latest)))


def with_dense_reward(task: Task, reward: str) -> tuple[Task, str]:
    """Return the task with its own reward switched on if need be, and the reward that it will have."""
    if reward == SUCCESS:
        return task, reward
    if mode := maniskill.dense_reward_mode(task):
        return replace(task, env_kwargs={"reward_mode": mode, **task.env_kwargs}), reward
    if reward == DENSE:
        say(f"{task.name} has no dense reward, so its reward is success")
    return task, SUCCESS if reward == DENSE else reward


def suitable_control_mode(_: EnvWorker, tasks: Sequence[Task]) -> str:
    """Return the mode that is quickest to learn, among those that all the tasks' robots have."""
    modes = ["pd_ee_delta_pose", "pd_joint_delta_pos"]
    if all(task.name.removesuffix("-v1") in _NEED_NO_TURN for task in tasks):
        modes.insert(0, "pd_ee_delta_pos")
    for task in tasks:
        with closing(PlainScene(task)) as scene:
            known = scene.env.agent.supported_control_modes
        if not (modes := [mode for mode in modes if mode in known]):
            raise InputError(f"set --control-mode. The robot of {task.name} has {', '.join(known)}.")
    return modes[0]


def has_fast_path(worker: EnvWorker, env: ManiSkillEnvironment) -> bool:
    """Whether the task began on the fast path, even if it has left it since."""
    scene = env.scene(worker)
    return scene.fast or scene.differed


def replay_demo(worker: EnvWorker, request: tuple[ManiSkillEnvironment, Demo]) -> Demonstration:
    """Follow a recording in the simulator, which alone knows its rewards."""
    env, demo = request
    trajectory = read_trajectory(demo, with_states=True)
    first, results = Replayer(env.scene(worker), worker.start_checker(env.task)).steps(demo, trajectory)
    states = [env_state.observation for env_state in (first, *(result.end for result in results))]
    steps = [
        env.with_reward(Steps(result.rewards, result.success), state, action, result.end.observation)
        for result, state, action in zip(results, states, trajectory.actions, strict=False)
    ]
    flat = np.stack(list(map(flatten, states)))
    return Demonstration(env.task.name, flat, trajectory.actions, Steps.join(steps), env.differed(worker))
