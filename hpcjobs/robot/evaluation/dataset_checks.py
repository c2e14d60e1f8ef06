"""Checks an evaluation's set-up against its dataset: the recorded actions here, and the policy's there."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from ...training import Preflight
from ..data.dataset import Demo, TaskDemos, read_trajectory
from ..data.replay import replay_states
from ..envs.pool import StepOptions
from ..envs.renderer import DrawRequest
from ..envs.tasks import Array, Task
from .action_faults import compare_actions
from .groups import IN_DIST, EvalGroup
from .maniskill_simulation import ManiSkillSimulation, views_of
from .rollout import RolloutRunner
from .schedule import Histories, policy_seed
from .simulation import Rollout

DEMOS = 8
QUERIES = 8  # In each demonstration. A large model takes seconds for one.


def check_against_dataset(runner: RolloutRunner, preflight: Preflight) -> None:
    simulation = runner.simulation
    assert isinstance(simulation, ManiSkillSimulation)
    for part in simulation.dataset:
        name, demos = part.task.name, _usable_demos(simulation, part)
        if not demos:
            why = "none of its successful episodes can be started here"
            preflight.report(f"the dataset's actions, {name}", None, why)
            continue
        _check_replay(simulation, part.task, demos, preflight)
        _check_actions(runner, simulation, part.task, demos, preflight)


def _usable_demos(simulation: ManiSkillSimulation, part: TaskDemos) -> list[Demo]:
    successful = (demo for demo in part.demos if read_trajectory(demo).has_succeeded is not False)
    return list(islice((demo for demo in successful if simulation.can_reproduce(part.task, demo)), DEMOS))


def _check_replay(
    simulation: ManiSkillSimulation, task: Task, demos: Sequence[Demo], preflight: Preflight
) -> None:
    successes = late = 0
    for demo in demos:
        simulation.pool.reset(task, [demo.start])
        (result,) = simulation.pool.advance(read_trajectory(demo).actions[None], [0], StepOptions())
        is_in_time = bool(result.success[: task.max_episode_steps].any())
        successes += is_in_time
        late += bool(result.success.any()) and not is_in_time
    fix = (
        "Check the control mode and env_kwargs, and that the dataset was recorded on the CPU by this version."
    )
    if late:
        longest = max(demo.steps for demo in demos)
        fix = f"{late} succeed only after step {task.max_episode_steps}. Set max_episode_steps={longest}."
    detail = f"{successes} of {len(demos)} recorded episodes succeed here"
    preflight.report(f"the dataset's actions, {task.name}", successes > len(demos) / 2, detail, fix)


def _check_actions(
    runner: RolloutRunner,
    simulation: ManiSkillSimulation,
    task: Task,
    demos: Sequence[Demo],
    preflight: Preflight,
) -> None:
    pairs = [
        pair for n, demo in enumerate(demos) for pair in _both_actions(runner, simulation, task, n, demo)
    ]
    found = compare_actions(*(np.concatenate(side) for side in zip(*pairs, strict=True)))
    detail = f"{found.error:.2g} from the recorded ones on average, which vary by {found.spread:.2g}"
    fix = "Check its checkpoint, and how it normalises. If it never saw this dataset, leave dataset= empty."
    if found.faults:
        detail, fix = "; ".join(found.faults), "Correct that where the policy returns its actions."
    preflight.report(f"the policy's actions, {task.name}", found.is_near, detail, fix)


def _both_actions(
    runner: RolloutRunner, simulation: ManiSkillSimulation, task: Task, number: int, demo: Demo
) -> list[tuple[Array, Array]]:
    """Show the policy steps of the demonstration. Returns its actions at each, and the recorded ones."""
    recorded, schedule = read_trajectory(demo).actions, runner.schedule
    env_states = simulation.pool.call(replay_states, (task, demo))
    rollout = Rollout(EvalGroup(task, IN_DIST, number, demo.start, None), 0)
    seed = policy_seed(runner.settings.seed, rollout)
    histories, pairs, shown = Histories(task, [seed], schedule.history, runner.settings.instruction), [], -1
    for step in range(0, demo.steps, -(-demo.steps // QUERIES)):
        for earlier in range(max(shown + 1, step - schedule.history + 1), step + 1):
            request = DrawRequest(demo.start.seed, recorded[:earlier], env_states[earlier])
            histories.add(
                [0], views_of(simulation.pool, simulation.render_config(task), {0: request}), earlier
            )
        observations, shown = histories.observations([0], step), step
        if step == 0:
            runner.policy.reset(observations)
        (chunk,) = runner.policy.act(observations, recorded.shape[1])
        count = min(schedule.execute or len(chunk), demo.steps - step)
        pairs.append((chunk[:count], recorded[step : step + count]))
    return pairs
