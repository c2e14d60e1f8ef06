"""A user's project folder, driven through the real command line."""

import json
import logging
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from hpcjobs.cli import main

CHECKOUT = Path(__file__).parent.parent
HPCJOBS = [sys.executable, "-m", "hpcjobs"]

# `fit` and `score` count their starts in starts/, and wait or fail while a file in flags/ says so.
# With flags/differ, they never make the same bytes twice.
PIPELINE = """
jobs:
  fit:
    command: bash step.sh fit {{ seed }} && echo {{ lr }} > {{ out }}/best.pt
    params: {lr: 0.5}
    outputs: [best.pt]
    resources: {mem: 200M}
  score:
    needs: fit
    command: |
      bash step.sh score {{ seed }}
      echo "{\\"success\\": $(cat {{ fit.out }}/best.pt){{ seed }}}" > {{ out }}/result.json
    result: result.json
    metric: success
    resources: {mem: 200M}
"""
GATED = """
jobs:
  warm: {command: "bash step.sh warm {{ seed }}; echo new > {{ out }}/best.pt", resources: {mem: 200M}}
  check:
    needs: warm
    command: bash step.sh check {{ seed }}; cp scores/{{ seed }} {{ out }}/r.json
    result: r.json
    resources: {mem: 200M}
  rl:
    gate:
      job: check
      metric: _in_dist.pass1
      at_least: 0.894
      tolerance: 0.05
      then: {checkpoint: "{{ warm.out }}/best.pt", baseline: "{{ gate.score }}"}
      else: {checkpoint: old.pt, baseline: 0.61}
      if_failed: warm
    inputs: ["{{ gate.checkpoint }}"]
    command: |
      bash step.sh rl {{ seed }}
      echo "$(cat {{ gate.checkpoint }})" {{ gate.baseline }} > {{ out }}/used
    resources: {mem: 200M}
"""
# Takes as many MB as its first argument says. The supervisor must see it between 92% and 100% of its limit,
# where Slurm would kill them both, so it crosses the last part slowly.
GREEDY = """
import os, sys, time
limit, blocks = int(os.environ["SLURM_MEM_PER_NODE"]), []
while len(blocks) < int(sys.argv[1]):
    blocks.append(b"x" * (1 << 20))
    time.sleep(0.15 if len(blocks) > 0.92 * limit - 70 else 0.002)
"""
STEP = """
mkdir -p starts
echo x >> "starts/$1_$2"
[[ ! -e flags/differ ]] || date +%s%N > "$HPCJOBS_OUT/noise"
while [[ -e flags/hold_$1_$2 ]]; do sleep 0.1; done
[[ ! -e flags/fail_$1_$2 ]]
"""


def invoke(folder, words, env=None, input=None):
    """The command line, in this process: starting Python takes longer than most commands do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        # A command may set variables and takes over the logger, which later tests would notice.
        patch.setattr(logging.getLogger("hpcjobs"), "handlers", [])
        patch.setattr(logging.getLogger("hpcjobs"), "propagate", True)
        with mock.patch.dict(os.environ, {name: str(value) for name, value in (env or {}).items()}):
            return CliRunner().invoke(main, words, input, catch_exceptions=False, prog_name="hpcjobs")


class Lab:
    """Runs commands on this machine; with a cluster, as its plain user on its login node."""

    def __init__(self, folder, cluster=None):
        self.folder = folder
        self.cluster = cluster
        self.env = {}
        self.children = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if self.cluster:
            self.cluster.own(self.folder)
        return path

    def configure(self, text):
        site = "" if self.cluster or "site:" in text else "site: local\n"
        self.write("hpcjobs.yaml", textwrap.dedent(text).lstrip("\n") + "\n" + site)

    def pipeline(self, extra=""):
        self.configure(PIPELINE + extra)
        self.write("step.sh", STEP)

    def copy_example(self, name):
        for path in (CHECKOUT / "examples" / name).glob("*.*"):
            self.write(path.name, path.read_text())
        if not self.cluster:
            self.write("hpcjobs.local.yaml", "site: local")

    def flag(self, name):
        return self.write(f"flags/{name}", "")

    def starts(self, job, seed):
        path = self.folder / "starts" / f"{job}_{seed}"
        return len(path.read_text().split()) if path.exists() else 0

    def run(self, argv, status=0, env=None, timeout=300, input=None):
        argv, env = [str(word) for word in argv], self.env | (env or {})
        if self.cluster:
            done = self.cluster.run(argv, cwd=self.folder, env=env, check=False, timeout=timeout, input=input)
        else:
            done = subprocess.run(
                argv,
                cwd=self.folder,
                env=os.environ | env,
                input=input or "",
                capture_output=True,
                text=True,
                errors="surrogateescape",
                timeout=timeout,
            )
        return self._expect(done, status)

    def _expect(self, done, status):
        assert status is None or done.returncode == status, (
            f"{done.args}\n{done.stdout}\n{done.stderr}\n{self.logs()}"
        )
        return done

    def __call__(self, *words, status=0, env=None, timeout=300, input=None):
        """A command of hpcjobs. It gets its own process as another user, or to hand over the terminal."""
        words = [str(word) for word in words]
        if self.cluster or words[0] == "shell":
            done = self.run([*HPCJOBS, *words], status, env, timeout, input)
        else:
            result = invoke(self.folder, words, self.env | (env or {}), input)
            done = subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
            self._expect(done, status)
        assert words[0] in ("logs", "explain", "render") or "Traceback" not in done.stderr, done.stderr
        return done

    def spawn(self, *words, env=None):
        argv, env = [*HPCJOBS, *words], self.env | (env or {})
        if self.cluster:
            return self.cluster.popen(argv, cwd=self.folder, env=env)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        child = subprocess.Popen(argv, cwd=self.folder, env=os.environ | env, start_new_session=True, **pipes)
        self.children.append(child)
        return child

    def close(self):
        for flag in self.folder.glob("flags/hold_*"):
            flag.unlink()
        for child in self.children:
            with child:
                child.terminate()

    def refuses(self, *words, **options):
        """The one message of a request that is bad input."""
        done = self(*words, status=2, **options)
        assert done.stderr.count("error:") == 1, done.stderr
        return done.stderr

    def runs(self, *words):
        return json.loads(self("status", "--json", *words).stdout)["runs"]

    def states(self, *words):
        return {(run["job"], run["seed"]): run["state"] for run in self.runs(*words)}

    def one(self, job, seed=0, *words):
        (run,) = self.runs(job, "--seeds", str(seed), *words)
        return run

    def groups(self, *words):
        return json.loads(self("collect", "--format", "json", *words).stdout)["groups"]

    def out(self, job, seed=0, *words):
        return Path(self.one(job, seed, *words)["dir"])

    def attempt(self, job, seed=0, number=1):
        (folder,) = self.folder.glob(f"outputs/hpc/records/{job}/*/seed_{seed}/attempt_{number}")
        return folder

    def logs(self):
        files = sorted(self.folder.glob("outputs/hpc/logs/*.*"))[:12]
        return "\n".join(
            f"{f.name}:\n{f.read_bytes()[-1500:]!r}" for f in files if f.stat().st_size < 1 << 24
        )

    def until(self, predicate, timeout=90):
        deadline, pause = time.monotonic() + timeout, 0.1
        while not (value := predicate()):
            assert time.monotonic() < deadline, f"gave up waiting\n{self('status').stdout}\n{self.logs()}"
            time.sleep(pause)
            pause = min(pause * 1.2, 2)  # On a cluster, each look starts a Python.
        return value

    def git(self, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return self.run(["git", *identity, *words]).stdout.strip()

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "Save")


AWKWARD = [
    "two words",
    "it's",
    'say "hi"',
    "$(touch pwned)",
    "`touch pwned`",
    "$HOME ${USER}",
    "a,b, c",
    "line one\nline\rtwo\n",
    "back\\slash\\",
    "*; echo & | > <",
    "",
    "-n",
    '{"a": {"b": 1}} é 机',
    "\nHPCJOBS_TABLE\n#SBATCH --mem=1",
]


def awkward_jobs():
    """Jobs that write the arguments and variables that they were given, for each form of command."""
    names = [f"v{i}" for i in range(len(AWKWARD))]
    program = f"""
        import json, os, sys
        variables = [os.environ["V%d" % i] for i in range({len(names)})]
        json.dump([sys.argv[2:], variables], open(sys.argv[1], "w"))
    """
    places = {
        "words": ["python3", "given.py", "{{ out }}/given.json", *(f"{{{{ {n} }}}}" for n in names)],
        "plain": "python3 given.py {{ out }}/given.json " + " ".join(f"{{{{ {n} }}}}" for n in names),
        "double": "python3 given.py {{ out }}/given.json " + " ".join(f'"{{{{ {n} }}}}"' for n in names),
        "single": "true && python3 given.py {{ out }}/given.json "
        + " ".join(f"'{{{{ {n} }}}}'" for n in names),
    }
    shared = {"params": dict.fromkeys(names, "x"), "env": {n.upper(): f"{{{{ {n} }}}}" for n in names}}
    jobs = {
        job: {"command": command, "resources": {"mem": "500M"}, **shared} for job, command in places.items()
    }
    return jobs, program, [f"{name}={value}" for name, value in zip(names, AWKWARD, strict=True)]
