"""Runs a robot program in a process of its own, forked from one that has imported torch and ManiSkill.

That saves five seconds a run. test_quality.py starts the programs with a plain `python -m`.
"""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

NO_VULKAN = {"VK_ICD_FILENAMES": "/nonexistent.json", "VK_DRIVER_FILES": "/nonexistent.json"}
HERE = Path(__file__).parent
PATIENCE_S = 300

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "hpcjobs.robot.evaluation.run",
        "hpcjobs.robot.evaluation.maniskill_simulation",
        "hpcjobs.robot.bc.training",
        "torch._dynamo",
    ]
)


def flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


def read_json(path):
    return json.loads(path.read_text())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Program:
    """`python -m hpcjobs.robot.NAME`, with no Vulkan unless `env` gives one."""

    def __init__(self, name, *words, env=None, cwd=HERE, **values):
        module = name if "." in name else f"hpcjobs.robot.{name}"
        descriptor, self._log = tempfile.mkstemp(prefix="hpcjobs-robot-")
        os.close(descriptor)
        arguments = (
            module,
            [*map(str, words), *flags(**values)],
            {**NO_VULKAN, **(env or {})},
            cwd,
            self._log,
        )
        self._process = _context.Process(target=_become, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def wait(self, status=0):
        """Check the exit status, and return what the program printed."""
        self._process.join(PATIENCE_S)
        self._process.kill()
        output = Path(self._log).read_text()
        os.unlink(self._log)
        assert self._process.exitcode == status, output
        return output

    def wait_for(self, path):
        wait_until(lambda: path.exists() or not self._process.is_alive())
        assert path.exists(), Path(self._log).read_text()

    def error(self, status=2):
        """The one line with which the program refused."""
        output = self.wait(status)
        assert "Traceback" not in output.replace("[server] Traceback", ""), output
        (line,) = [line for line in output.splitlines() if line.startswith("error: ")]
        assert output.endswith(line + "\n"), output
        return line


def _become(module, arguments, env, cwd, log):
    os.setpgid(0, 0)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.update({name: str(value) for name, value in env.items()})
    os.chdir(cwd)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")
