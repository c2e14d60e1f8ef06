"""The arithmetic of `rl`, and what a group is."""

# ruff: noqa: E402

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("hpcjobs.robot.envs.maniskill", exc_type=ModuleNotFoundError)

from hpcjobs.robot.data.dataset import read_dataset
from hpcjobs.robot.envs.pool import EnvWorker
from hpcjobs.robot.envs.scene import Scene
from hpcjobs.robot.envs.tasks import Start, Task
from hpcjobs.robot.evaluation.groups import FIRST_HELD_OUT_SEED, held_out_seeds, validation_seeds
from hpcjobs.robot.policies.network import ChunkNetwork, NetworkLayout, load_checkpoint
from hpcjobs.robot.rl import objectives
from hpcjobs.robot.rl.learners import Grpo, Hyperparameters, Ppo
from hpcjobs.robot.rl.objectives import SHAPING_TARGETS, shaped_reward
from hpcjobs.robot.rl.rollouts import (
    Episode,
    GroupRequest,
    RolloutGroup,
    reproducible_demos,
    run_group,
    run_group_with,
    state_and_action_sizes,
)
from hpcjobs.robot.rl.starts import StartSampler
from hpcjobs.robot.rl.trainer import PolicySelector
from hpcjobs.training import Lesson

HYPERPARAMETERS = Hyperparameters(lr=1e-4, noise=0.2, epochs=1, mini_batch=1)
PUSH = Task("PushCube-v1", "pd_ee_delta_pos")
# An episode's success at any step, and at the last.
STAYS, LEAVES, FAILS = (True, True), (True, False), (False, False)


@pytest.fixture(scope="module")
def worker():
    return EnvWorker()


@pytest.fixture
def asynchronous():
    return pytest.importorskip("hpcjobs.robot.rl.asynchronous", exc_type=ModuleNotFoundError)


@pytest.fixture
def grpo(checkpoint):
    return Grpo(load_checkpoint(checkpoint).network(), HYPERPARAMETERS)


def test_an_advantage_is_over_the_groups_deviation_with_n_less_one():
    advantages = objectives.group_advantages(np.array([1.0, 1, 0, 0, 0, 0, 0, 0]))
    spread = math.sqrt(1.5 / 7) + 1e-6
    assert advantages == pytest.approx([0.75 / spread] * 2 + [-0.25 / spread] * 6, rel=1e-9)
    assert objectives.group_advantages(np.ones(8)).tolist() == [0] * 8


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "learns"),
    [
        (1.25, 2, -2.5, True),
        (1.3, 2, -2.56, False),
        (0.5, 2, -1, True),
        (0.85, -2, 1.7, True),
        (0.7, -2, 1.6, False),
        (9, -2, 18, True),
        (11, -2, 20, False),
        (1e60, -2, 20, False),
    ],
)
def test_the_ratio_is_clipped_twice(ratio, advantage, loss, learns):
    log_ratio = torch.tensor(math.log(ratio), requires_grad=True)
    found = objectives.clipped_loss(log_ratio, torch.tensor(float(advantage)))
    found.backward()
    assert found.item() == pytest.approx(loss)
    assert log_ratio.grad.item() == pytest.approx(loss if learns else 0)


def test_generalised_advantages_add_up_the_later_surprises():
    found = objectives.generalised_advantages(np.array([1.0, 2]), np.array([0.5, 1, 4]), 0.5, 0.8)
    assert found == pytest.approx([1 + 0.4 * 3, 3])


def test_log_probabilities_are_the_normal_distributions():
    actions, means, log_std = torch.randn(3, 5, 4), torch.randn(3, 5, 4), torch.randn(4)
    expected = torch.distributions.Normal(means, log_std.exp()).log_prob(actions).sum(-1)
    torch.testing.assert_close(objectives.log_probabilities(actions, means, log_std), expected)


def test_the_staleness_bound_counts_what_is_carried_over(asynchronous):
    limit = asynchronous.StalenessLimit(groups=16, sync_every=4, staleness=0.5, updates=11)
    assert limit.bound == 96
    assert [limit.allowance(step) for step in (0, 3, 4, 8)] == [96, 96, 64 + 96, 11 * 16]
    assert replace(limit, staleness=0).allowance(5) == 8 * 16


def test_an_idle_share_includes_the_wait_that_is_under_way(asynchronous, monkeypatch):
    times = iter([10, 11, 13, 14])
    monkeypatch.setattr(asynchronous, "time", type("Clock", (), {"monotonic": lambda: next(times)}))
    idle = asynchronous.IdleTimer()
    with idle.waiting():
        pass
    with idle.waiting():
        assert idle.share() == 0.5
        times = iter([15])


def test_a_group_shares_its_start_and_owes_nothing_to_the_one_before(worker, grpo):
    request, sampler = GroupRequest(PUSH, Start(1), 3, noise_seed=0), grpo.sampler(0)
    first = run_group_with(worker, (request, sampler))
    run_group_with(worker, (replace(request, start=Start(2), k=1), sampler))
    again = run_group_with(worker, (request, sampler))
    assert len({episode.states[0].tobytes() for episode in first.episodes}) == 1
    assert len({episode.actions.tobytes() for episode in first.episodes}) == 3
    assert [e.states.tobytes() for e in first.episodes] == [e.states.tobytes() for e in again.episodes]


def test_later_rollouts_of_a_group_really_begin_at_its_start(worker, grpo):
    first, second = run_group_with(
        worker, (GroupRequest(PUSH, Start(1), 2, noise_seed=None), grpo.sampler(0))
    ).episodes
    assert np.abs(first.states[1] - first.states[0]).max() > 0.1
    assert second.states[1] == pytest.approx(first.states[1], abs=0.02)


@pytest.mark.parametrize("mode", ["pd_ee_target_delta_pos", "pd_joint_target_delta_pos"])
def test_a_controllers_target_does_not_carry_over_to_the_next_rollout(mode):
    worker, task = EnvWorker(), Task(PUSH.name, mode, max_episode_steps=8)
    state_size, action_size = state_and_action_sizes(worker, task)
    torch.manual_seed(0)
    sampler = Grpo(
        ChunkNetwork(NetworkLayout({task.name: state_size}, action_size, h=4)), HYPERPARAMETERS
    ).sampler(0)
    first, second = run_group_with(
        worker, (GroupRequest(task, Start(1), 2, noise_seed=None), sampler)
    ).episodes
    assert np.abs(first.states[1] - first.states[0]).max() > 0.01
    assert second.states == pytest.approx(first.states, abs=1e-3)


def test_an_interrupted_episode_keeps_each_actions_own_log_probability(worker):
    layout = NetworkLayout({PUSH.name: state_and_action_sizes(worker, PUSH)[0]}, action_size=4, h=10)
    learners = [Grpo(ChunkNetwork(layout), HYPERPARAMETERS) for _ in range(2)]
    samplers = itertools.chain([learners[0].sampler(0)], itertools.repeat(learners[1].sampler(1)))
    (episode,) = run_group(
        worker, GroupRequest(PUSH, Start(1), 1, noise_seed=0), lambda: next(samplers)
    ).episodes
    assert episode.versions[:2].tolist() == [0, 1]
    for row, learner in enumerate(learners):
        (means,) = learner.network(torch.tensor(layout.encode(PUSH.name, episode.states[row : row + 1])))
        own = objectives.log_probabilities(torch.tensor(episode.actions[row]), means, learner.log_std)
        assert episode.log_probs[row] == pytest.approx(own.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("at_goal", "score", "rewards"),
    [(range(12, 50), 1, [0.25, 1, 1, 1]), (range(12, 24), 0.5, [0.25, 0.5, 0, 0]), ((), 0, [0, 0, 0, 0])],
    ids=["stays", "leaves", "fails"],
)
def test_an_episode_runs_to_its_limit_and_earns_more_for_staying(
    worker, grpo, monkeypatch, at_goal, score, rewards
):
    advance, clock = Scene.advance, itertools.count()

    def scripted(scene, chunks):
        (chunk_result,) = advance(scene, chunks)
        return [
            replace(chunk_result, success=np.array([next(clock) in at_goal for _ in chunk_result.success]))
        ]

    monkeypatch.setattr(Scene, "advance", scripted)
    group = run_group_with(worker, (GroupRequest(PUSH, Start(1), 1, noise_seed=0), grpo.sampler(0)))
    assert group.episodes[0].steps.tolist() == [16, 16, 16, 2]
    assert group.episodes[0].chunks_to_success == (1 if at_goal else 0)
    assert (group.rewards.tolist(), group.episodes[0].rewards.tolist()) == ([score], rewards)


@pytest.mark.parametrize("outcomes", [(STAYS, FAILS), (STAYS, LEAVES), (LEAVES, FAILS), (STAYS, STAYS)])
def test_an_update_favours_reaching_and_staying_and_equal_rewards_change_nothing(worker, grpo, outcomes):
    group = run_group_with(worker, (GroupRequest(PUSH, Start(1), 2, noise_seed=0), grpo.sampler(0)))
    episodes = [
        replace(episode, success=success, success_at_end=at_end)
        for episode, (success, at_end) in zip(group.episodes, outcomes, strict=True)
    ]
    optimizer, group = torch.optim.SGD(grpo.network.parameters(), lr=1e-3), replace(group, episodes=episodes)
    before = torch.nn.utils.parameters_to_vector(grpo.parameters()).detach()
    grpo.update([group], optimizer, np.random.default_rng(0))
    moved = (torch.nn.utils.parameters_to_vector(grpo.parameters()) - before).norm().item()
    if outcomes[0] == outcomes[1]:
        assert moved == 0
        return
    gains = []
    for episode in episodes:
        means = grpo.network(torch.tensor(grpo.network.layout.encode(PUSH.name, episode.states[:-1])))
        now = objectives.log_probabilities(torch.tensor(episode.actions), means, grpo.log_std)
        gains.append(now.sum().item() - episode.log_probs.sum())
    assert gains[0] > gains[1]
    assert 0 < moved <= 1.001e-3, "the gradient's norm is clipped at 1"


@pytest.mark.parametrize(
    ("is_warm_start", "scripts", "chosen"),
    [
        (True, [[FAILS] * 4, [STAYS] * 3 + [FAILS]], 1),
        (True, [[LEAVES] * 4, [STAYS] * 4], 1),
        (True, [[FAILS] * 4, [STAYS] * 2 + [FAILS] * 2], 0),
        (True, [[LEAVES] * 20, [STAYS] * 19 + [FAILS]], 0),
        (True, [[STAYS] + [FAILS] * 19, [LEAVES] * 20], 0),
        (True, [[FAILS] * 4, [STAYS] * 4, [STAYS] * 3 + [LEAVES], [FAILS] * 4], 1),
        (False, [[FAILS] * 4, [LEAVES] + [FAILS] * 3, [FAILS] * 4], 1),
        (False, [[FAILS] * 4] * 3, 2),
    ],
    ids=["reaches", "stays", "luck", "reaches-less", "stays-less", "best", "scratch", "scratch-tie"],
)
def test_a_warm_start_gives_way_only_to_a_clearly_better_policy(checkpoint, is_warm_start, scripts, chosen):
    first, played = replace(load_checkpoint(checkpoint), step=0), []

    def play(policy):
        played.append(policy.step)
        return scripts[policy.step]

    selector = PolicySelector(first, is_warm_start)
    for step in range(len(scripts)):
        selector.consider(replace(first, step=step), play, len(scripts[0]))
    assert selector.chosen.step == chosen
    assert played == list(range(len(scripts)))


def test_with_another_number_of_validation_starts_all_candidates_play_again(checkpoint):
    first = replace(load_checkpoint(checkpoint), step=0)
    selector = PolicySelector(first, is_warm_start=True)
    selector.consider(replace(first, step=1), lambda policy: [STAYS if policy.step else FAILS] * 4, 4)
    assert selector.chosen.step == 1
    selector.consider(replace(first, step=2), lambda policy: [FAILS if policy.step else STAYS] * 5, 5)
    assert selector.chosen.step == 0


def test_validation_starts_are_apart_from_the_held_out_ones_and_from_demonstrations():
    assert validation_seeds({4_000_000_001}, 2) == [4_000_000_000, 4_000_000_002]
    assert max(held_out_seeds((), 100_000)) < min(validation_seeds((), 1))


def test_ppo_pays_alike_for_arriving_and_then_more_for_staying():
    ppo = Ppo(NetworkLayout({PUSH.name: 3}, action_size=2, h=4), HYPERPARAMETERS)
    rows = (np.zeros((5, 3)), np.zeros((4, 1, 2)), np.zeros((4, 1)), np.zeros(4), np.full(4, 4))
    episodes = [
        Episode(*rows, np.array([0.5, 1, 1, 1]), *STAYS, chunks_to_success=2),
        Episode(*rows, np.array([0.5, 0.75, 0.5, 0.5]), *LEAVES, chunks_to_success=2),
        Episode(*rows, np.full(4, 0.5), *FAILS, chunks_to_success=0),
    ]
    stays, leaves, fails = (
        one
        for one, _ in ppo._advantages_and_returns(RolloutGroup(GroupRequest(PUSH, Start(0), 3, 0), episodes))
    )
    assert (stays[:2] == leaves[:2]).all() and (leaves[:2] > fails[:2]).all()
    assert (stays[2:] > leaves[2:]).all()


def test_ppos_exported_policy_holds_each_action():
    ppo = Ppo(NetworkLayout({"A": 3}, action_size=2, h=4), HYPERPARAMETERS)
    layout, weights = ppo.export()
    network, inputs = ChunkNetwork(layout), torch.randn(5, 4)
    network.load_state_dict(weights)
    torch.testing.assert_close(network(inputs), ppo.network(inputs).expand(5, 4, 2))


@pytest.mark.parametrize("name", SHAPING_TARGETS)
def test_the_shaped_reward_rises_as_the_object_nears_its_goal(name):
    (env_state,) = Scene(Task(name, PUSH.control_mode)).reset([Start(0)])
    extra, target = dict(env_state.observation["extra"]), SHAPING_TARGETS[name]
    far = shaped_reward(name, env_state.observation)
    extra["tcp_pose"] = extra[target.moved][:3] + target.hand_offset
    reached = shaped_reward(name, {"extra": extra})
    extra[target.goal] = extra[target.moved]
    assert 0 < far < reached < shaped_reward(name, {"extra": extra}) == pytest.approx(1)


def test_a_lower_level_starts_further_along_a_training_demonstration(worker, grpo, dataset, checkpoint):
    seen = load_checkpoint(checkpoint).starts
    start_sampler = StartSampler(
        read_dataset(dataset, ["PushCube"]),
        seen,
        levels=5,
        k=1,
        reproducible_demos=partial(reproducible_demos, worker),
    )

    def request(level, seed=0):
        return start_sampler.request(Lesson(PUSH.name, level), np.random.default_rng(seed), shaped=False)

    assert {request(1, seed).start.digest for seed in range(100)} == set(seen[PUSH.name].training)
    assert all(request(5, seed).start.seed < FIRST_HELD_OUT_SEED for seed in range(100))
    assert request(5).prefix is None
    states = [
        run_group_with(worker, (request(level), grpo.sampler(0))).episodes[0].states[0]
        for level in (1, 2, 3, 4)
    ]
    hand_to_cube = [np.linalg.norm(state[18:21] - state[28:31]) for state in states]
    assert hand_to_cube == sorted(set(hand_to_cube))
