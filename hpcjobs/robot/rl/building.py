"""Builds a fresh trainer from the settings: the tasks, the policy and its learner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from ...rollout_names import MANISKILL, simulator_of
from ...training.progress import say
from ..envs.actions import ActionRange
from ..envs.tasks import ObservationSpec
from ..evaluation.groups import HELD_OUT
from ..evaluation.simulation import Simulation
from ..policies.loading import CheckedPolicy
from ..policies.network import Checkpoint, ClonedPolicy
from ..program import InputError, fingerprint
from ..settings import RlSettings
from .actors import BuiltInActor
from .built_in_policy import LearnerBuilder, fresh_layout
from .demonstrations import check_actions, seen_starts, usable_demos
from .environments import Environment, SimulatorEnvironment
from .learners import Grpo, Hyperparameters, Learner
from .own_policy import OwnActor, OwnNetwork, load_own_policy
from .rollouts import GroupCollector, TaskInfo, describe
from .starts import StartSampler, make_curriculum
from .trainer import Trainer

if TYPE_CHECKING:  # They import ManiSkill and h5py, which other simulators do without.
    from ..data.dataset import Demo
    from ..evaluation.maniskill_simulation import ManiSkillSimulation

# A robot's controller moves little in one step. Other simulators' tasks may need a new action at each.
_ROBOT_HOLDS = {"ppo": 4, "sac": 2}


def build_trainer(
    settings: RlSettings,
    warm: Checkpoint | None,
    simulation: Simulation,
    collector: GroupCollector,
    device: str,
) -> Trainer:
    path = str(settings.warm_start) if settings.warm_start else None
    policy: Any = ClonedPolicy(warm, settings.warm_start, "cpu") if warm and settings.warm_start else None
    if settings.policy:
        policy = load_own_policy(settings.policy, path, settings.seed, device)
    checked = policy and CheckedPolicy(policy, str(settings.policy or path))
    if checked:
        simulation.prepare(checked)
    envs, demos = _environments(settings, simulation, checked, collector)
    seen = warm.starts if warm else {}
    simulation.plan(HELD_OUT, settings.max_groups, seen)  # Raise now what the final evaluation would raise.
    try:
        curriculum = make_curriculum(settings, list(envs))
    except ValueError as error:
        raise InputError(f"--curriculum {settings.curriculum}: {error}.") from error
    levels = max(lesson.level for lesson in curriculum.probabilities())
    usable = usable_demos(simulation, demos, seen) if levels > 1 else {}
    start_sampler = StartSampler(envs, usable, levels, settings.k, collector.plain_tasks.tasks())
    history = checked.history if checked else 1
    infos = dict(zip(envs, collector.map(describe, [(env, history) for env in envs.values()]), strict=True))
    action_range = _common_range(infos)
    shown = demos if settings.algorithm == "sac" else {}
    check_actions({**usable, **shown}, len(action_range.low))
    hyperparameters = _hyperparameters(settings, list(envs.values()), has_chunks=bool(policy))
    if settings.policy:
        actor = OwnActor(settings.policy, path, settings.seed, history, action_range)
        network = OwnNetwork(policy)
        for info in infos.values():
            actor.check(network, info.observations)
        learner: Learner = Grpo(actor, network, hyperparameters, action_range.middle_and_reach()[1])
        first = learner.snapshot(0)
    else:
        for info in infos.values() if checked else ():
            checked.reset(info.observations)
            checked.act(info.observations, len(action_range.low))
        layout = warm.layout if warm else fresh_layout(settings, infos, action_range)
        mode, starts = next(iter(envs.values())).task.control_mode, seen_starts(seen, {**usable, **shown})
        builder = LearnerBuilder(settings, hyperparameters, start_sampler, collector, device)
        learner, first = builder.build(
            BuiltInActor(layout, mode, starts, settings.seed), warm, action_range, shown
        )
    recipe = {
        "algorithm": settings.algorithm,
        "tasks": ",".join(envs),
        "seed": settings.seed,
        "warm_start_digest": fingerprint(settings.warm_start)
        if settings.warm_start and settings.warm_start.exists()
        else path,
        "hold": hyperparameters.hold,
        "curriculum": settings.curriculum,
        "levels": levels,
        "policy": settings.policy,
        "control_mode": next(iter(envs.values())).task.control_mode or None,
        "env_kwargs": settings.env_kwargs or None,
        "demonstrations": sum(map(len, shown.values())),
    }
    if settings.algorithm != "grpo":
        recipe |= {"width": layout.width, "depth": layout.depth}
    if settings.algorithm == "sac":  # Its replay buffer holds rewards that are already discounted.
        recipe |= {"reward": settings.reward, "discount": hyperparameters.discount}
    return Trainer(learner, first, bool(policy), curriculum, start_sampler, recipe)


def _environments(
    settings: RlSettings, simulation: Simulation, policy: CheckedPolicy | None, collector: GroupCollector
) -> tuple[dict[str, Environment], dict[str, Sequence["Demo"]]]:
    """Return each task's environment, and its demonstrations."""
    spec, envs = policy.obs_spec if policy else ObservationSpec("state", {}), dict[str, Environment]()
    if not settings.choices.rollouts.is_maniskill:
        for task in simulation.tasks:
            if not task.max_episode_steps:
                raise InputError(f"{task.name} has no limit on an episode's steps. Give --max-episode-steps.")
            envs[task.name] = SimulatorEnvironment(
                task, settings.reward, spec, settings.instruction, settings.success
            )
        return envs, {}
    from .maniskill_environment import ManiSkillEnvironment, suitable_control_mode, with_dense_reward

    maniskill, mode = cast("ManiSkillSimulation", simulation), simulation.tasks[0].control_mode
    if mode and settings.control_mode not in (None, mode):
        raise InputError(
            f"{settings.dataset} has the control mode {mode}. Remove control_mode, or leave dataset= empty."
        )
    mode = mode or settings.control_mode or collector.map(suitable_control_mode, [simulation.tasks])[0]
    say(f"control mode: {mode}")
    for task in simulation.tasks:
        own, reward = with_dense_reward(replace(task, control_mode=mode), settings.reward)
        backend = maniskill.render_config(task).render_backend
        envs[task.name] = ManiSkillEnvironment(own, reward, spec, settings.instruction, backend)
    return envs, {part.task.name: maniskill.applicable_demos(part) for part in maniskill.dataset}


def _common_range(infos: Mapping[str, TaskInfo]) -> ActionRange:
    action_range, *others = {info.action_range for info in infos.values()}
    if others:
        listed = "; ".join(f"{name} takes {info.action_range}" for name, info in infos.items())
        raise InputError(
            f"one policy needs actions of one size and range, but {listed}. Choose with --tasks."
        )
    return action_range


def _hyperparameters(settings: RlSettings, envs: Sequence[Environment], has_chunks: bool) -> Hyperparameters:
    limit = max(env.task.max_episode_steps or 1 for env in envs)
    hold = 1
    if settings.algorithm == "sac" or not has_chunks:
        are_robots = all(simulator_of(env.task.name) in (MANISKILL, "metaworld") for env in envs)
        hold = settings.hold or (_ROBOT_HOLDS[settings.algorithm] if are_robots else 1)
    horizon = min(max(limit / (4 if settings.algorithm == "sac" else 2), 10), 100)
    return Hyperparameters(
        lr=settings.lr,
        noise=settings.noise,
        epochs=settings.epochs,
        mini_batch=settings.mini_batch or max(1, settings.groups // 4),
        hold=hold,
        discount=1 - 1 / horizon if settings.discount is None else settings.discount,
        entropy_bonus=settings.entropy_bonus,
        target_entropy=settings.target_entropy,
        gradient_steps=settings.gradient_steps,
    )
