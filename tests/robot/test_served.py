"""The clients, against vla-eval's own server and openpi's own packer."""

import json
import os
import subprocess
import sys

import pytest
from robot.launcher import HERE, read_json, wait_until
from robot.servers import free_port

from hpcjobs.causes import diagnose
from hpcjobs.supervisor.server import listening_addresses

KEYS = {"observation/state": "state.place", "fault": "instruction", "step": "step"}


@pytest.fixture(params=["openpi", "vla-eval"])
def served(request, walk):
    port, env = free_port(), os.environ | {"PYTHONPATH": str(HERE.parent)}
    with subprocess.Popen(
        [sys.executable, "-m", "robot.servers", request.param, str(port)], env=env
    ) as server:
        wait_until(lambda: listening_addresses(port) or server.poll() is not None)
        defaults = {"policy": f"{request.param}://127.0.0.1:{port}", "observation_keys": json.dumps(KEYS)}
        yield lambda **values: walk(**defaults | values)
        server.kill()


def test_a_served_policy_plays_as_the_same_one_does_here(served, walk, tmp_path):
    walk(out=tmp_path / "here", group_batch_size=5).wait()
    keys = {"observation/state": ["state[:1]", "state.place[1:]"], "picture": {"top": "images.top"}}
    proxy = {"http_proxy": "http://127.0.0.1:1", "no_proxy": ""}
    served(observation_keys=json.dumps(keys), image_size="8x6", group_batch_size=5, env=proxy).wait()
    result = read_json(tmp_path / "result.json")
    assert result["_episodes"] == read_json(tmp_path / "here")["_episodes"]
    assert "behind a server" in result["_meta"]["not_repeatable"]

    line = served(observation_keys='{"state": "state"}').error(status=1)
    assert "KeyError: 'observation/state'" in line and diagnose(line).cause.name == "server-error"
    assert 'Did you mean "place"?' in served(observation_keys='{"a": "state.plaze"}').error()
    assert "has 2 numbers" in served(observation_keys='{"a": "state.place[:3]"}').error()


@pytest.mark.parametrize(("fault", "cause"), [("die", "server-lost"), ("hang", "server-hang")])
def test_a_server_that_dies_or_hangs_is_a_named_failure(served, tmp_path, fault, cause):
    line = served(instruction=fault, server_timeout=3 if fault == "hang" else 60).error(status=1)
    assert diagnose(line).cause.name == cause and not (tmp_path / "result.json").exists()


def test_a_server_that_is_not_there(walk):
    line = walk(policy=f"openpi://127.0.0.1:{free_port()}", observation_keys=json.dumps(KEYS)).error(status=1)
    assert diagnose(line).cause.name == "server-lost"
