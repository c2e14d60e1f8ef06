"""Asynchronous GRPO on real Ray, which listens on the loopback address only."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from robot.launcher import HERE, Program, alive, read_json, wait_until
from robot.rl_records import groups_between_syncs, last_attempt, nodes_that_played, updates


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """The environment in which a program finds them."""
    pytest.importorskip("ray")
    address = tmp_path_factory.mktemp("ray") / "address"
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    command = [sys.executable, HERE / "two_ray_nodes.py", address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | env) as nodes:
        wait_until(lambda: address.exists() or nodes.poll() is not None)
        yield env | {"RAY_ADDRESS": address.read_text()}


@pytest.fixture
def rl(dataset, checkpoint, tmp_path):
    defaults = {"dataset": dataset, "warm_start": checkpoint, "out": tmp_path, "tasks": "PushCube"}
    defaults |= {
        "mode": "async",
        "groups": 2,
        "k": 2,
        "max_groups": 1,
        "validation_starts": 0,
        "device": "cpu",
    }
    return lambda **values: Program("rl", **{**defaults, **values})


def processes_with(variable):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def test_workers_on_both_nodes_run_ahead_as_far_as_the_bound_and_no_further(rl, two_nodes, tmp_path):
    rl(env=two_nodes, updates=6, sync_every=2, staleness=0.5).wait()
    events = last_attempt(tmp_path)
    assert groups_between_syncs(events) == [6, 6, 4]
    assert len(nodes_that_played(events)) == 2
    rows = updates(tmp_path)
    played = {event["group"]: event["episode_weights"] for event in events if event["event"] == "played"}
    for row, event in zip(rows, (event for event in events if event["event"] == "train"), strict=True):
        groups = [played[number] for number in event["groups"]]
        assert row["stale_groups"] == sum(group[0][0] < event["weights"] for group in groups)
        assert row["partial_episodes"] == sum(len(episode) > 1 for group in groups for episode in group)
        assert 0 < row["trainer_idle"] <= 1
        assert 0 <= row["rollout_idle"] < 1
    assert read_json(tmp_path / "rl.json")["_training"]["groups"] == len(played) == 12
    wait_until(lambda: not any(alive(place["pid"]) for place in events[0]["workers"]))


def interfere(program, out, number):
    """Signal a worker once an update is done, and return the run's last words."""
    program.wait_for(out / "metrics.jsonl")
    pid = last_attempt(out)[0]["workers"][0]["pid"]
    os.kill(pid, number)
    try:
        return program.wait(75)
    finally:
        if alive(pid):
            os.kill(pid, signal.SIGKILL)


def test_a_lost_worker_ends_in_a_checkpoint_from_which_a_ray_of_its_own_goes_on(rl, two_nodes, tmp_path):
    program = rl(env=two_nodes, updates=10_000, save_every=10_000, workers=1, partial_rollouts="off")
    assert "error: rollout worker 0 was lost" in interfere(program, tmp_path, signal.SIGKILL)
    step = updates(tmp_path)[-1]["step"]
    assert (tmp_path / f"checkpoints/step_{step}").exists()
    played = [event["episode_weights"] for event in last_attempt(tmp_path) if event["event"] == "played"]
    assert all(len({version for episode in group for version in episode}) == 1 for group in played)

    mark = secrets.token_hex(8)
    said = rl(updates=step + 3, staleness=0, workers=1, env={"MARK": mark, "SPT_NOENV": 1}).wait()
    assert "started on this machine" in said
    assert [row["step"] for row in updates(tmp_path)] == list(range(1, step + 4))
    assert groups_between_syncs(last_attempt(tmp_path)) == [2, 2, 2]
    assert [row["stale_groups"] for row in updates(tmp_path)[step:]] == [0, 0, 0]
    wait_until(lambda: not processes_with(f"MARK={mark}"))


def test_a_difference_in_a_rollout_worker_starts_the_training_again_in_a_new_ray(rl, tmp_path):
    pytest.importorskip("ray")
    # Every Python process imports this, but only Ray's workers are to have a wrong fast path.
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys\n"
        "if any('default_worker' in word for word in sys.orig_argv):\n"
        "    from hpcjobs.robot.envs import controllers\n"
        "    controllers._IK_ITERATIONS = 1\n"
    )
    path = os.pathsep.join([str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])
    said = rl(updates=1, workers=1, env={"PYTHONPATH": path}).wait()
    assert said.count("starting the training again, with PushCube-v1 on the plain path") == 1
    result = read_json(tmp_path / "rl.json")
    assert (result["_training"]["groups"], result["_meta"]["fast_path"]) == (2, [])


def test_a_frozen_worker_is_no_hang(rl, two_nodes, tmp_path):
    program = rl(env=two_nodes, updates=10_000, workers=1, worker_timeout=20)
    assert "no answer within --worker-timeout 20" in interfere(program, tmp_path, signal.SIGSTOP)


@pytest.mark.parametrize("address", ["", "local"])
def test_a_new_ray_has_a_token_and_no_dashboard_process(address):
    from hpcjobs.robot.rl.ray_cluster import ray_session

    node = pytest.importorskip("ray._private.node").Node
    seen = []

    def init(**options):
        seen.append((isinstance(node.start_api_server, mock.Mock), os.environ.get("RAY_AUTH_MODE")))

    with (
        mock.patch.dict(os.environ, RAY_ADDRESS=address, RAY_AUTH_MODE="disabled"),
        mock.patch.multiple("ray", init=init, shutdown=mock.DEFAULT),
        ray_session(cores=1),
    ):
        assert seen == [(True, "token")]


@pytest.mark.parametrize(
    ("cores", "count", "expected"),
    [
        ({"head": 3, "b": 3}, 0, ["b", "head", "b", "head", "b"]),
        ({"head": 1, "b": 1}, 0, ["b", "head"]),
        ({"head": 8, "b": 8, "c": 8}, 2, ["b", "c"]),
        ({"head": 1}, 2, ["head", "head"]),
    ],
)
def test_workers_take_the_nodes_in_turn_and_leave_the_trainer_a_core(cores, count, expected):
    workers = pytest.importorskip("hpcjobs.robot.rl.asynchronous", exc_type=ModuleNotFoundError)
    assert workers.placements(cores, "head", count) == expected
