"""The arithmetic of `rl`, and what a group is."""

# ruff: noqa: E402

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("hpcjobs.robot.envs.maniskill", exc_type=ModuleNotFoundError)

from hpcjobs.robot.data.dataset import read_dataset
from hpcjobs.robot.envs.actions import ActionRange
from hpcjobs.robot.envs.plain import PlainScene
from hpcjobs.robot.envs.pool import EnvWorker
from hpcjobs.robot.envs.scene import Scene
from hpcjobs.robot.envs.tasks import ObservationSpec, Start, Task
from hpcjobs.robot.evaluation.groups import FIRST_HELD_OUT_SEED, held_out_seeds, validation_seeds
from hpcjobs.robot.policies.network import NetworkLayout, load_checkpoint
from hpcjobs.robot.rl import objectives
from hpcjobs.robot.rl.actors import BuiltInActor, Snapshot
from hpcjobs.robot.rl.environments import Steps
from hpcjobs.robot.rl.learners import Grpo, Hyperparameters, Ppo
from hpcjobs.robot.rl.maniskill_environment import ManiSkillEnvironment, with_dense_reward
from hpcjobs.robot.rl.rollouts import Episode, GroupRequest, describe, run_group, run_group_with
from hpcjobs.robot.rl.selection import PolicySelector
from hpcjobs.robot.rl.starts import StartSampler
from hpcjobs.training import Lesson

HYPERPARAMETERS = Hyperparameters(lr=1e-4, noise=0.2, epochs=1, mini_batch=1)
# An episode's success at any step and at the last, and its reward.
STAYS, LEAVES, FAILS = (True, True, 0), (True, False, 0), (False, False, 0)


def environment(name="PushCube-v1", mode="pd_ee_delta_pos", reward="success", **values):
    task, reward = with_dense_reward(Task(name, mode, **values), reward)
    return ManiSkillEnvironment(task, reward, ObservationSpec("state", {}), None, "none")


def grpo_of(network):
    actor = BuiltInActor(network.layout, "", {}, 0)
    return Grpo(actor, network, HYPERPARAMETERS, np.ones(network.layout.action_size))


def fresh_grpo(worker, env, h):
    info = describe(worker, (env, 1))
    sizes = {env.task.name: len(info.observations[0].state)}
    return grpo_of(NetworkLayout(sizes, info.action_range.output_size, h).network())


def log_probs_now(learner, episode):
    means = learner.network(torch.tensor(np.stack(episode.inputs[:-1])))
    return learner.log_probabilities(torch.tensor(episode.outputs), means).detach().numpy()


PUSH = environment()


@pytest.fixture(scope="module")
def worker():
    return EnvWorker()


@pytest.fixture
def asynchronous():
    return pytest.importorskip("hpcjobs.robot.rl.asynchronous", exc_type=ModuleNotFoundError)


@pytest.fixture
def grpo(checkpoint):
    return grpo_of(load_checkpoint(checkpoint).network())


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
    found = objectives.generalised_advantages(
        np.array([1.0, 2]), np.array([0.5, 1, 4]), np.full(2, 0.5), np.full(2, 0.8)
    )
    assert found == pytest.approx([1 + 0.4 * 3, 3])


def test_log_probabilities_are_the_normal_distributions():
    actions, means, log_std = torch.randn(3, 5, 4), torch.randn(3, 5, 4), torch.randn(4)
    expected = torch.distributions.Normal(means, log_std.exp()).log_prob(actions).sum(-1)
    torch.testing.assert_close(
        objectives.log_probabilities((actions - means) / log_std.exp(), log_std), expected
    )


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
    assert len({episode.inputs[0].tobytes() for episode in first.episodes}) == 1
    assert len({episode.outputs.tobytes() for episode in first.episodes}) == 3
    np.testing.assert_array_equal(*([one.inputs for one in group.episodes] for group in (first, again)))


@pytest.mark.parametrize("mode", ["pd_ee_delta_pos", "pd_ee_target_delta_pos", "pd_joint_target_delta_pos"])
def test_nothing_carries_over_to_a_groups_next_rollout(mode):
    worker, env = EnvWorker(), environment(mode=mode, max_episode_steps=8)
    request = GroupRequest(env, Start(1), 2, noise_seed=None)
    first, second = run_group_with(worker, (request, fresh_grpo(worker, env, h=4).sampler(0))).episodes
    assert np.abs(first.inputs[1] - first.inputs[0]).max() > 0.01
    np.testing.assert_array_equal(first.inputs, second.inputs)


@pytest.mark.parametrize("name", ["PushCube-v1", "StackCube-v1", "PokeCube-v1"])
def test_the_dense_reward_is_maniskills_own(name):
    env = environment(name, reward="dense")
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 4)).astype(np.float32)
    worker = EnvWorker()
    rewards = env.start(worker, Start(1)).step(actions).rewards
    plain = PlainScene(env.task)
    plain.reset([Start(1)])
    assert env.scene(worker).fast
    with torch.inference_mode():
        assert rewards.tolist() == [plain.env.step(action)[1].item() for action in actions]
    assert len(set(rewards)) == 10


def test_an_interrupted_episode_keeps_each_actions_own_log_probability(worker):
    learners = [fresh_grpo(worker, PUSH, h=10) for _ in range(2)]
    # The first two calls only ask which policy this is.
    samplers = itertools.chain([learners[0].sampler(0)] * 3, itertools.repeat(learners[1].sampler(1)))
    (episode,) = run_group(worker, GroupRequest(PUSH, Start(1), 1, 0), lambda: next(samplers)).episodes
    assert episode.versions[:2].tolist() == [0, 1]
    for row, learner in enumerate(learners):
        assert episode.log_probs[row] == pytest.approx(log_probs_now(learner, episode)[row], abs=1e-4)


@pytest.mark.parametrize(
    ("at_goal", "score", "rewards"),
    [(range(12, 50), 1, [4, 16, 16, 2]), (range(12, 24), 0.5, [4, 8, 0, 0]), ((), 0, [0, 0, 0, 0])],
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
    assert group.episodes[0].lengths.tolist() == [16, 16, 16, 2]
    assert (group.rewards.tolist(), group.episodes[0].chunk_rewards(1).tolist()) == ([score], rewards)


@pytest.mark.parametrize(("terminated", "last"), [(False, 0.5), (True, 0)])
def test_a_step_limit_leaves_the_last_state_its_value_and_an_end_does_not(terminated, last):
    steps = Steps(np.array([1.0, 2, 4]), np.zeros(3, bool), terminated=terminated)
    episode = Episode([], *[None] * 3, np.array([2, 1]), steps)
    assert episode.chunk_rewards(0.5).tolist() == [2, 4]
    assert episode.chunk_discounts(0.5).tolist() == [0.25, last]


@pytest.mark.parametrize("outcomes", [(STAYS, FAILS), (STAYS, LEAVES), (LEAVES, FAILS), (STAYS, STAYS)])
def test_an_update_favours_reaching_and_staying_and_equal_rewards_change_nothing(worker, grpo, outcomes):
    group = run_group_with(worker, (GroupRequest(PUSH, Start(1), 2, noise_seed=0), grpo.sampler(0)))
    flags = [np.repeat(outcome[:2], 25) for outcome in outcomes]
    episodes = [
        replace(episode, steps=Steps(success.astype(float), success))
        for episode, success in zip(group.episodes, flags, strict=True)
    ]
    optimizer, group = torch.optim.SGD(grpo.network.parameters(), lr=1e-3), replace(group, episodes=episodes)
    before = torch.nn.utils.parameters_to_vector(grpo.parameters()).detach()
    grpo.update([group], optimizer, np.random.default_rng(0))
    moved = (torch.nn.utils.parameters_to_vector(grpo.parameters()) - before).norm().item()
    if outcomes[0] == outcomes[1]:
        assert moved == 0
        return
    gains = [log_probs_now(grpo, episode).sum() - episode.log_probs.sum() for episode in episodes]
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
        (True, [[FAILS] * 4, [(False, False, 2)] * 4, [(False, False, 1)] * 4], 1),
        (True, [[STAYS] + [FAILS] * 19, [STAYS] + [(False, False, 2)] * 19], 1),
        (True, [[STAYS] * 2 + [FAILS] * 18, [STAYS] * 2 + [(False, False, 2)] * 18], 0),
    ],
    ids=[
        "reaches",
        "stays",
        "luck",
        "reaches-less",
        "stays-less",
        "best",
        "scratch",
        "tie",
        "rewards",
        "rewards-and-luck",
        "rewards-and-skill",
    ],
)
def test_a_warm_start_gives_way_only_to_a_clearly_better_policy(is_warm_start, scripts, chosen):
    first, played = Snapshot(None, {}, 0), []

    def play(policy):
        played.append(policy.step)
        return scripts[policy.step]

    selector = PolicySelector(first, is_warm_start)
    for step in range(len(scripts)):
        selector.consider(replace(first, step=step), play, len(scripts[0]))
    assert selector.chosen.step == chosen
    assert played == list(range(len(scripts)))


def test_with_another_number_of_validation_starts_all_candidates_play_again():
    first = Snapshot(None, {}, 0)
    selector = PolicySelector(first, is_warm_start=True)
    selector.consider(replace(first, step=1), lambda policy: [STAYS if policy.step else FAILS] * 4, 4)
    assert selector.chosen.step == 1
    selector.consider(replace(first, step=2), lambda policy: [FAILS if policy.step else STAYS] * 5, 5)
    assert selector.chosen.step == 0


def test_validation_starts_are_apart_from_the_held_out_ones_and_from_demonstrations():
    assert validation_seeds({4_000_000_001}, 2) == [4_000_000_000, 4_000_000_002]
    assert max(held_out_seeds((), 100_000)) < min(validation_seeds((), 1))


def test_ppos_exported_policy_holds_each_action():
    actor = BuiltInActor(NetworkLayout({"A": 3}, action_size=2, h=1), "", {}, 0)
    ppo = Ppo(actor, actor.build("cpu"), replace(HYPERPARAMETERS, hold=4))
    policy, inputs = ppo.snapshot(1), torch.randn(5, 4)
    network = policy.actor.build("cpu")
    network.load_state_dict(policy.weights)
    torch.testing.assert_close(network(inputs), ppo.network(inputs).expand(5, 4, 2))


def test_any_action_of_a_space_has_outputs_that_give_it_and_any_outputs_give_one_within_it():
    from gymnasium import spaces

    parts = [spaces.Box(100, 500, (2,)), spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 4])]
    space = spaces.Tuple([*parts, spaces.MultiBinary(2)], seed=0)
    actions = np.array([np.hstack(space.sample()) for _ in range(200)])
    action_range = ActionRange.of(space, 7)
    assert action_range.actions(action_range.outputs(actions)) == pytest.approx(actions)
    wild = action_range.actions(np.random.default_rng(0).normal(0, 3, (200, action_range.output_size)))
    assert wild.min(axis=0).tolist() == [100, 100, 5, 0, 0, 0, 0]
    assert wild.max(axis=0).tolist() == [500, 500, 7, 1, 3, 1, 1]


def test_a_lower_level_starts_further_along_a_demonstration(worker, grpo, dataset):
    (part,) = read_dataset(dataset, ["PushCube"])
    name = PUSH.task.name
    start_sampler = StartSampler({name: PUSH}, {name: part.demos}, levels=5, k=1)

    def request(level, seed=0):
        return start_sampler.request(Lesson(name, level), np.random.default_rng(seed))

    assert {request(1, seed).start.seed for seed in range(100)} == {demo.start.seed for demo in part.demos}
    assert all(request(5, seed).start.seed < FIRST_HELD_OUT_SEED for seed in range(100))
    assert request(5).prefix is None
    groups = [run_group_with(worker, (request(level), grpo.sampler(0))) for level in (1, 2, 3, 4)]
    states = [group.episodes[0].inputs[0][grpo.actor.layout.columns(name)][1:] for group in groups]
    hand_to_cube = [np.linalg.norm(state[18:21] - state[28:31]) for state in states]
    assert hand_to_cube == sorted(set(hand_to_cube))
