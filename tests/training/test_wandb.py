"""The real client, in a process of its own, with a server of ours that refuses all it asks."""

import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lab import CHECKOUT
from wandb_files import offline_runs


@pytest.fixture
def requests():
    return []


@pytest.fixture
def run(tmp_path, requests):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(401)

    def run(program, **variables):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "PYTHONPATH": str(CHECKOUT),
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "WANDB_ERROR_REPORTING": "false",
        }
        command = [sys.executable, "-c", "from hpcjobs.training import *\n" + textwrap.dedent(program)]
        done = subprocess.run(
            command, cwd=tmp_path, env=env | variables, input="", capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield run
        server.shutdown()


def test_it_logs_offline_by_default_and_restarts_share_a_group(run, tmp_path, requests):
    run("""
        import contextlib
        options = dict(total=9, wandb="robots", config={"lr": 0.5})
        with contextlib.suppress(KeyError), Metrics("rl/g/seed_0", **options) as metrics:
            metrics.log(1, {"loss": 4})
            metrics.log(1, AdaptiveDifficulty(["push"]).metrics())
            metrics.log(2, {"loss": 3})
            raise KeyError
        with Metrics("rl/g/seed_0", resume_from=1, **options) as metrics:
            metrics.log(2, {"loss": 2})
    """)
    runs = first, second = offline_runs(tmp_path / "rl/g/seed_0")
    assert [[(row["_step"], row["loss"]) for row in r["history"]] for r in runs] == [
        [(1, 4), (2, 3)],
        [(2, 2)],
    ]
    keys = {f"difficulty/push/{key}" for key in ("target", "rolling_acc", "dist_d1", "dist_d3", "dist_d5")}
    assert keys <= first["history"][0].keys()
    assert {(r["run"].project, r["run"].run_group) for r in runs} == {("robots", "rl/g/seed_0")}
    assert {item.key: item.value_json for item in first["run"].config.update}["lr"] == "0.5"
    assert (first["exit"], second["exit"], requests) == (1, 0, [])


ONE_STEP = """
    with Metrics("out", total=1, wandb="robots") as metrics:
        metrics.log(1, {"loss": 4})
"""


def test_online_falls_back_to_offline_when_the_server_refuses(run, tmp_path, requests):
    said = run(ONE_STEP, WANDB_MODE="online", WANDB_API_KEY="7" * 40, WANDB_RUN_GROUP="mine")
    assert "cannot be used online" in said
    assert "/graphql" in requests
    (kept,) = offline_runs(tmp_path / "out")
    assert (kept["history"][0]["loss"], kept["run"].run_group) == (4, "mine")


def test_a_preflight_stays_offline(run, tmp_path, requests):
    run(ONE_STEP, WANDB_MODE="online", WANDB_API_KEY="7" * 40, HPCJOBS_PREFLIGHT="checks")
    assert len(offline_runs(tmp_path / "out")) == 1
    assert "/graphql" not in requests
