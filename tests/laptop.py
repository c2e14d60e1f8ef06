"""A project on a laptop that has no Slurm, driven through the real command line as the plain user."""

import subprocess
import tempfile
from pathlib import Path

from lab import HPCJOBS, Lab

FIT = """
import json, os, sys
import model
if os.path.exists(f"{os.environ['HOME']}/fail_{sys.argv[1]}"):
    sys.exit("ValueError: the loss is wrong")
out = sys.argv[2]
json.dump({"score": model.SCALE * (1 + int(sys.argv[1]))}, open(f"{out}/result.json", "w"))
open(f"{out}/metrics.jsonl", "w").write('{"step": 1, "loss": 2}\\n{"step": 2, "loss": 1}\\n')
os.mkdir(f"{out}/videos")
for name in ("best.pt", "videos/episode.webm"):
    open(f"{out}/{name}", "wb").write(bytes.fromhex("1a45dfa3"))  # As a WebM begins.
"""
LOCAL_SITES = "sites: {east: {site: local}, west: {site: local}, stranger: {site: local}}\n"
JOBS = """
jobs:
  fit:
    command: python3 fit.py {{ seed }} {{ out }} {{ tag }}
    params: {tag: plain}
    outputs: [best.pt]
    result: result.json
    resources: {mem: 200M}
"""


class Laptop(Lab):
    def __init__(self, server):
        super().__init__(Path(tempfile.mkdtemp(prefix="my 'robot' ", dir=server.root / "laptop")))
        self.server = server
        self.env = server.laptop_environment
        self.name = f"""it's a "dir" {self.folder.name[-8:]}"""
        self.folder.chmod(0o755)
        server.user.own(self.folder)

    def write(self, name, text):
        path = super().write(name, text)
        self.server.user.own(self.folder)
        return path

    def there(self, host, name=""):
        return self.server.homes[host] / self.name / name

    def write_there(self, host, name, text):
        self.there(host, name).parent.mkdir(parents=True, exist_ok=True)
        self.there(host, name).write_text(text)
        self.server.user.own(self.there(host))

    def project(self, extra="", jobs=JOBS):
        quoted = self.name.replace("'", "''")
        remotes = "".join(f"  {host}: {{dir: '~/{quoted}'}}\n" for host in self.server.relays)
        self.write("hpcjobs.yaml", f"remotes:\n{remotes}{jobs}{extra}")
        self.write("fit.py", FIT)
        self.write("model.py", "SCALE = 10\n")

    def _start(self, argv, env=None, stdin=subprocess.DEVNULL):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = self.server.user.command(*map(str, argv))
        return subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), **pipes)

    def run(self, argv, status=0, env=None, timeout=300, input=None):
        with self._start(argv, env, subprocess.PIPE) as process:
            output = process.communicate(input, timeout)
        return self._expect(subprocess.CompletedProcess(argv, process.returncode, *output), status)

    def __call__(self, *words, status=0, env=None, input=None):
        done = self.run([*HPCJOBS, *words], status, env, input=input)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def spawn(self, *words):
        self.children.append(self._start([*HPCJOBS, *words]))
        return self.children[-1]

    def fails(self, *words):
        done = self(*words, status=1)
        assert done.stderr.count("error:") == 1, done.stderr
        return done.stderr

    def scores(self, *words):
        return [{int(s): value for s, value in group["seeds"].items()} for group in self.groups(*words)]
