"""Checkpoints in the layouts that ManiSkill's ppo.py, sac.py and bc.py save."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from robot.launcher import read_json

torch = pytest.importorskip("torch")
nn = torch.nn


def mlp(activation, *sizes):
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def ppo(actions=8):
    agent = nn.ModuleDict(
        {"critic": mlp(nn.Tanh, 35, 64, 1), "actor_mean": mlp(nn.Tanh, 35, 64, 64, 64, actions)}
    )
    return {"actor_logstd": torch.zeros(1, actions), **agent.state_dict()}, agent["actor_mean"]


def sac():
    backbone = mlp(nn.ReLU, 35, 64, 64, 64).append(nn.ReLU())
    actor = nn.ModuleDict({"backbone": backbone, "fc_mean": nn.Linear(64, 8), "fc_logstd": nn.Linear(64, 8)})
    scale, bias = torch.rand(8), torch.rand(8)
    saved = {"actor": {"action_scale": scale, "action_bias": bias, **actor.state_dict()}, "log_alpha": bias}
    return saved, lambda state: torch.tanh(actor["fc_mean"](backbone(state))) * scale + bias


def bc():
    actor = nn.ModuleDict({"net": mlp(nn.ReLU, 35, 64, 64, 8)})
    return {"actor": actor.state_dict()}, actor["net"]


@pytest.mark.parametrize("baseline", [ppo, sac, bc])
def test_a_baseline_acts_as_its_own_network(baseline, tmp_path):
    from hpcjobs.robot.policies.baselines import BaselinePolicy

    saved, network = baseline()
    torch.save(saved, tmp_path / "ckpt.pt")
    states = torch.randn(3, 35)
    policy = BaselinePolicy(f"maniskill:{baseline.__name__}", tmp_path / "ckpt.pt", "cpu")
    actions = policy.act([SimpleNamespace(state=state.numpy()) for state in states])
    torch.testing.assert_close(actions, network(states)[:, None])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"policy": "maniskill:sac"}, "Use --policy maniskill:ppo"),
        ({"tasks": "PickCube"}, "takes 35 numbers of state, but PickCube-v1 gives 42"),
        ({"control_mode": "pd_ee_delta_pos"}, "(1, h, 4), or correct control_mode"),
        ({"control_mode": "pd_joint"}, "with control mode pd_joint"),
        ({"env_kwargs": '{"robot_uids": "pandas"}'}, "pandas"),
    ],
)
def test_a_baseline_that_does_not_fit(evaluate, tmp_path, values, message):
    torch.save(ppo()[0], tmp_path / "ckpt.pt")
    defaults = {
        "policy": "maniskill:ppo",
        "checkpoint": tmp_path / "ckpt.pt",
        "dataset": None,
        "tasks": "PushCube",
    }
    assert message in evaluate(**defaults | values).error()


def test_the_example_finds_the_best_checkpoint_of_ppo(lab, dataset):
    import h5py

    with h5py.File(dataset / "PushCube-v1.h5") as file:
        states = torch.cat([torch.tensor(episode["obs"][:-1]) for episode in file.values()])
        actions = torch.cat([torch.tensor(episode["actions"][()]) for episode in file.values()])
    torch.manual_seed(0)
    saved, network = ppo(actions=4)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    (lab.folder / "runs/seed_0").mkdir(parents=True)
    torch.save(saved, lab.folder / "runs/seed_0/ckpt_1.pt")
    for _ in range(1500):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(states + 0.003 * torch.randn_like(states)), actions).backward()
        optimizer.step()
    torch.save(saved, lab.folder / "runs/seed_0/ckpt_26.pt")
    lab.copy_example("maniskill_baselines")

    lab("submit", "eval-rollout", "control_mode=pd_ee_delta_pos", "max_groups=10", "validation_starts=10")
    assert list(lab.states()) == [("eval-rollout", 0)]
    result = read_json(lab.out("eval-rollout") / "online_rollout.json")
    assert (result["_meta"]["checkpoint_step"], result["_checkpoints"][0]["pass1"]) == (26, 0)
    (group,) = lab.groups("--strict")
    assert group["mean"] == result["_held_out"]["pass1"] > 0 and group["notes"][0].endswith(": step 26")
