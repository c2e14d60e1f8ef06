"""A user's own `wandb.init()`, with the real client. The server is ours, and keeps what it is sent."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from wandb_files import offline_runs

pytestmark = pytest.mark.slow
CONFIG = f"""
env: {{WANDB_MODE: offline, WANDB_ERROR_REPORTING: "false"}}
jobs:
  fit:
    command: {sys.executable} fit.py {{{{ lr }}}}
    params: {{lr: 0.5}}
"""
RESTARTS_ONCE = """
import os, sys, time, wandb
attempt = int(os.environ["HPCJOBS_ATTEMPT"])
wandb.init(project="robots", config={"width": 8, "started": time.time()})
assert set(wandb.config.keys()) == {"width", "started"}
for loss in (10 * attempt, 10 * attempt + 1):
    wandb.log({"loss": loss})
model = f"{os.environ['HPCJOBS_OUT']}/model.pt"
open(model, "w").close()
wandb.save(model, base_path=os.path.dirname(model))
wandb.finish()
sys.exit(75 if attempt == 1 else 0)
"""


class Server(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply({})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        history = self.server.history
        if self.path.endswith("file_stream"):
            sent = json.loads(gzip.decompress(body) if body[:1] == b"\x1f" else body)
            if part := sent.get("files", {}).get("wandb-history.jsonl"):
                history[part["offset"] :] = part["content"]
            return self.reply({})
        if not self.path.endswith("graphql"):
            return self.reply({})
        asked = json.loads(body)
        project = {"name": "robots", "entity": {"name": "lab"}}
        bucket = {
            "id": "1",
            "name": asked.get("variables", {}).get("name") if asked.get("variables") else "",
            "project": project,
        }
        tail = {
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsLineCount": 0,
        }
        tail |= {
            "logLineCount": 0,
            "eventsTail": "[]",
            "summaryMetrics": "{}",
            "config": "{}",
            "wandbConfig": '{"t": 1}',
        }
        data = {
            "viewer": {"id": "1", "entity": "lab", "username": "me", "flags": "{}", "teams": {"edges": []}},
            "upsertBucket": {"bucket": bucket, "inserted": not history},
            "model": {"id": "1", **project, "bucket": bucket | tail if history else None},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []},
        }
        return self.reply({"data": data})

    def reply(self, value):
        data = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture
def server(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as started:
        started.history = []
        threading.Thread(target=started.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{started.server_port}"
        lab.env |= {
            "HOME": str(lab.folder / "home"),
            "WANDB_BASE_URL": address,
            "WANDB_ERROR_REPORTING": "false",
        }
        yield started
        started.shutdown()


def test_a_restarted_run_is_one_wandb_run_which_sync_uploads_whole(lab, server):
    lab.configure(CONFIG + "secrets_file: keys")
    lab.write("keys", "")
    lab.write("fit.py", RESTARTS_ONCE)
    lab("submit", "fit", "--seeds", "3", "lr=0.1")
    out = lab.out("fit", 3)
    first, second = offline_runs(out)
    assert first["run"].run_id == second["run"].run_id and not (lab.folder / "wandb").exists()
    assert (first["run"].display_name, first["run"].run_group) == (
        "fit lr=0.1 seed 3",
        f"fit/{out.parent.name}",
    )
    assert {"lr": 0.1, "seed": 3, "width": 8}.items() <= first["config"].items()
    lab("clean", "fit", "--yes")
    assert (out / "model.pt").exists()
    assert "did not upload" in lab.run([sys.executable, "-m", "hpcjobs", "sync"], status=1).stderr
    lab.write("keys", "WANDB_API_KEY=" + "7" * 40)
    lab.run([sys.executable, "-m", "hpcjobs", "sync"])
    rows = [json.loads(line) for line in server.history]
    assert [(row["_step"], row["loss"]) for row in rows] == [(0, 10), (1, 11), (2, 20), (3, 21)]
    assert "Nothing to upload" in lab("sync").stderr
    lab("submit", "fit", "--seeds", "3", "lr=0.1", "--force")
    assert offline_runs(out)[0]["run"].run_id != first["run"].run_id


def test_what_the_program_chooses_stays_and_its_runs_are_never_merged(lab, server):
    lab.configure(CONFIG)
    lab.write(
        "fit.py",
        """
        import os, sys, wandb
        is_first = os.environ["HPCJOBS_ATTEMPT"] == "1"
        for task in ("push", "pick") if is_first else ("pick", "stack"):
            with wandb.init(name=task, group="mine", dir=".") as run:
                run.config.update({"lr": "mine"})
                run.log({"loss": 1})
        if not is_first:
            with wandb.init(id="chosen", settings={"run_name": "set"}) as run:
                run.log({"loss": 1})
        sys.exit(75 if is_first else 0)
        """,
    )
    lab("submit", "fit")
    push, pick, pick_again, stack, chosen = runs = offline_runs(lab.out("fit"))
    assert pick["run"].run_id == pick_again["run"].run_id and len({run["run"].run_id for run in runs}) == 4
    assert (stack["run"].display_name, stack["run"].run_group, push["config"]["lr"]) == (
        "stack",
        "mine",
        "mine",
    )
    assert (chosen["run"].run_id, chosen["run"].display_name) == ("chosen", "set")
