"""`server:`, on this machine."""

import json
import sys

import pytest

from hpcjobs.records.processes import process

# It binds every address, as openpi's server does. It is not healthy at first.
SERVER = """
import http.server, os, subprocess, sys, time
mode, began = sys.argv[2], time.time()
child = subprocess.Popen(["sleep", "300"], start_new_session=True)
with open("pids", "a") as file:
    print(os.getpid(), child.pid, file=file)
print("loading", os.environ.get("WHO"), os.environ.get("TOKEN"))
if mode == "broken":
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
if mode == "silent":
    time.sleep(300)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_first = os.environ["HPCJOBS_ATTEMPT"] == "1"
        if self.path == "/act" and (mode == "dies" or mode == "dies-once" and is_first):
            os._exit(3)
        self.send_response(200 if time.time() > began + 0.5 else 503)
        self.end_headers()
        self.wfile.write(f"{self.server.socket.getsockname()[0]} {sys.prefix}".encode())

http.server.HTTPServer(("0.0.0.0", int(sys.argv[1])), Handler).serve_forever()
"""
# It swallows the server's failure, and would give a score all the same.
CLIENT = """
import json, os, sys, time, urllib.request
try:
    reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).read().decode()
except OSError:
    reply = ""
    time.sleep(0.5)
json.dump({"success": bool(reply), "reply": reply, "who": os.environ.get("WHO")}, open(sys.argv[2], "w"))
"""


def configure(lab, **server):
    server = {"command": "python3 server.py {{ port }} {{ mode }}", "health": "/healthz", **server}
    job = {
        "command": "python3 client.py http://127.0.0.1:{{ port }}/act {{ out }}/r.json",
        "result": "r.json",
    }
    job |= {"server": server, "params": {"mode": "fine"}, "resources": {"mem": "200M"}, "metric": "success"}
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "secrets": ["TOKEN"], "jobs": {"a": job}}))
    lab.write("server.py", SERVER)
    lab.write("client.py", CLIENT)
    lab.env["TOKEN"] = "sesame12345678"


def leftovers(lab):
    return [pid for pid in (lab.folder / "pids").read_text().split() if process(int(pid))]


def test_a_server_runs_in_its_own_venv_on_loopback_and_leaves_nothing(lab):
    lab.run([sys.executable, "-m", "venv", "--without-pip", "own venv"])
    configure(lab, venv="own venv", env={"WHO": "server {{ seed }}"})
    lab("submit", "a", "--seeds", "0-1", "mode=fine,other")
    result = json.loads((lab.out("a", 1, "mode=fine") / "r.json").read_text())
    assert result == {"success": True, "reply": f"127.0.0.1 {lab.folder}/own venv", "who": None}
    assert "[server] loading server 1 ****" in lab("logs", "a").stdout and "sesame" not in lab.logs()
    assert leftovers(lab) == []

    lab.write("unused.py", "")
    lab.write("server.py", SERVER + "EDITED = 1\n")
    assert lab.one("a", 0, "mode=fine")["outdated"] == ["server.py"]
    configure(lab, venv="own venv", env={"WHO": "another"})
    assert lab.one("a", 0, "mode=fine")["outdated"] == ["server"]


def test_a_server_that_dies_is_restarted_with_the_job_and_gives_no_score(lab):
    configure(lab)
    lab("submit", "a", "mode=dies-once,dies", status=1)
    runs = {run["params"]["mode"]: (run["state"], run["cause"], run["attempts"]) for run in lab.runs()}
    assert runs == {"dies-once": ("done", None, 2), "dies": ("failed", "server-died", 3)}
    assert [group["mean"] for group in lab.groups()] == [1, None] and leftovers(lab) == []


@pytest.mark.parametrize(
    ("mode", "server", "cause", "words"),
    [
        ("broken", {}, "server-start", "exited with status 1 before it answered: the GPU"),
        ("silent", {"timeout": "2s"}, "server-start", "did not answer on port"),
        # With -I, Python ignores the hook, as a server in another language would.
        (
            "fine",
            {"command": "python3 -I server.py {{ port }} {{ mode }}"},
            "server-exposed",
            "listens on 0.0.0.0",
        ),
    ],
)
def test_a_server_that_does_not_start_well(lab, mode, server, cause, words):
    configure(lab, **server)
    lab("submit", "a", f"mode={mode}", status=1)
    assert (lab.one("a")["cause"], leftovers(lab)) == (cause, [])
    assert words in lab("explain").stdout and not (lab.out("a") / "r.json").exists()


def test_cancel_ends_a_server_that_is_still_loading(lab):
    configure(lab)
    submit = lab.spawn("submit", "a", "mode=silent")
    lab.until(lambda: (lab.folder / "pids").exists() and leftovers(lab))
    lab("cancel", "a")
    submit.wait(60)
    assert (lab.one("a")["state"], leftovers(lab)) == ("cancelled", [])


def test_preflight_starts_the_server(lab):
    configure(lab)
    assert "PASS  run" in lab("preflight", "a").stdout
    assert "before it answered" in lab("preflight", "a", "mode=broken", status=1).stdout
    assert leftovers(lab) == []


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"venv": "absent"}, "absent/bin/activate does not exist"),
        ({"health": "healthz"}, "like /healthz"),
        ({"comand": "x"}, 'Did you mean "command"?'),
        ({"command": "serve --key $TOKEN {{ mode }}"}, "the secret TOKEN"),
        ({"command": "serve {{ prot }}"}, '"prot" is not defined'),
    ],
)
def test_bad_input(lab, server, message):
    configure(lab, **server)
    assert message in lab.refuses("submit", "a")
