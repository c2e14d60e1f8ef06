"""Our own network as RL begins with it, fresh or from a warm start, and its learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...training import Lesson
from ...training.progress import say
from ..envs.actions import ActionRange
from ..policies.network import Checkpoint, NetworkLayout, VisionLayout, load_checkpoint
from ..program import InputError
from ..settings import RlSettings
from .actors import BuiltInActor, Snapshot
from .learners import Grpo, Hyperparameters, Learner, Ppo
from .rollouts import Demonstration, GroupCollector, GroupRequest, TaskInfo, demonstrate
from .sac import Sac
from .starts import StartSampler

if TYPE_CHECKING:  # They import ManiSkill and h5py, which other simulators do without.
    from ..data.dataset import Demo

_FIRST_EPISODES = 12  # Of each task. They set the scales of states and rewards.
_SHOWN_EPISODES = 20  # Of each task. A warm start plays them as demonstrations for SAC.
_WIDTH, _DEPTH = 128, 2
# The first episodes seldom move the objects, whose states must not look huge once the policy does.
_LEAST_SCALE = 0.2


def load_warm_start(settings: RlSettings) -> Checkpoint | None:
    """Return the warm start, if it is a checkpoint of ours."""
    path = settings.warm_start
    if path is None or settings.policy:
        return None
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give --warm-start the best.pt of `train`.")
    warm = load_checkpoint(path)
    if isinstance(warm.layout, VisionLayout):
        raise InputError(f"{path} sees pictures, and RL trains our policy from state. Train it from state.")
    if not all(tensor.isfinite().all() for tensor in warm.weights.values()):
        raise InputError(f"{path} holds NaN or infinity. Train it again.")
    return warm


def fresh_layout(
    settings: RlSettings, infos: Mapping[str, TaskInfo], action_range: ActionRange
) -> NetworkLayout:
    sizes = {name: len(info.observations[0].state) for name, info in infos.items()}
    if blind := [name for name, size in sizes.items() if not size]:
        raise InputError(f"{blind[0]} gives only pictures, and our policy learns from state. Give --policy.")
    layout = NetworkLayout(
        sizes, action_range.output_size, 1, settings.width or _WIDTH, settings.depth or _DEPTH
    )
    return replace(layout, action_range=_needed_range(settings, action_range))


def _needed_range(settings: RlSettings, action_range: ActionRange) -> ActionRange | None:
    """ManiSkill clips actions by itself."""
    return None if action_range.is_unit and settings.choices.rollouts.is_maniskill else action_range


@dataclass(frozen=True)
class LearnerBuilder:
    """Builds the learner of our own policy. PPO and SAC need a few episodes for that."""

    settings: RlSettings
    hyperparameters: Hyperparameters
    start_sampler: StartSampler
    collector: GroupCollector
    device: str

    def build(
        self,
        actor: BuiltInActor,
        warm: Checkpoint | None,
        action_range: ActionRange,
        demos: Mapping[str, Sequence["Demo"]],
    ) -> tuple[Learner, Snapshot]:
        """Return the learner, and the policy of update 0."""
        torch.manual_seed(self.settings.seed)
        first = Snapshot(actor, warm.weights, 0) if warm else None
        learner: Learner
        if self.settings.algorithm == "sac":
            learner = self._sac(actor, first, action_range, demos)
        else:
            network = (warm.network() if warm else actor.layout.network()).to(self.device)
            if self.settings.algorithm == "grpo":
                learner = Grpo(actor, network, self.hyperparameters, np.ones(actor.layout.action_size))
            else:
                learner = Ppo(actor, network, self.hyperparameters)
                learner.prepare(self._first_episodes(learner, [], fit=not warm))
        return learner, first or learner.snapshot(0)

    def _sac(
        self,
        actor: BuiltInActor,
        warm: Snapshot | None,
        action_range: ActionRange,
        demos: Mapping[str, Sequence["Demo"]],
    ) -> Sac:
        """SAC has no chunks. So it copies a warm start's first action, and learns the rest by watching."""
        layout = replace(
            actor.layout, h=2, squash=True, action_range=_needed_range(self.settings, action_range)
        )
        network, shown = layout.network(), list[Demonstration]()
        if any(demos.values()):
            from .maniskill_environment import replay_demo

            say(f"replaying {sum(map(len, demos.values()))} demonstrations for their rewards")
            envs: Mapping[str, Any] = {name: self.start_sampler.env(name) for name in demos}
            shown += self.collector.play(
                replay_demo, [(envs[name], demo) for name, own in demos.items() for demo in own]
            )
        if warm:
            weights, size = network.state_dict(), layout.action_size
            for name in list(weights)[-2:]:
                weights[name][:size] = warm.weights[name][:size]
            network.load_state_dict({**warm.weights, **dict(list(weights.items())[-2:])})
            jobs = [(request, warm.sampler()) for request in self._requests(_SHOWN_EPISODES, stream=2)]
            shown += self.collector.play(demonstrate, jobs)
        learner = Sac(replace(actor, layout=layout), network.to(self.device), self.hyperparameters)
        learner.prepare(self._first_episodes(learner, shown, fit=not warm), shown)
        return learner

    def _first_episodes(self, learner: Ppo | Sac, shown: Sequence[Demonstration], fit: bool) -> list[Any]:
        groups = self.collector.collect(self._requests(_FIRST_EPISODES, stream=1), learner.sampler(0))
        episodes = [group.episodes[0] for group in groups]
        if fit:
            inputs = [np.stack(episode.inputs) for episode in episodes]
            inputs += [learner.actor.layout.encode(demo.task, demo.states) for demo in shown]
            learner.network.fit_scales(torch.tensor(np.concatenate(inputs), device=self.device), _LEAST_SCALE)
        return episodes

    def _requests(self, of_each_task: int, stream: int) -> list[GroupRequest]:
        sampler, random = self.start_sampler, np.random.default_rng([self.settings.seed, stream])
        lessons = [Lesson(name, sampler.levels) for name in sampler.envs] * of_each_task
        return [replace(sampler.request(lesson, random), k=1) for lesson in lessons]
