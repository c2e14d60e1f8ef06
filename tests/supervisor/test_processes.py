import os
import signal
import subprocess
import sys

import pytest

from hpcjobs.records import processes
from hpcjobs.supervisor import process_tree

# Every program with threads passes through this state as it dies. This one stays in it.
LOSES_ITS_MAIN_THREAD = """
import ctypes, os, subprocess, threading, time
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
threading.Thread(target=time.sleep, args=[600]).start()
with open("pids", "w") as file:
    print(os.getpid(), daemon.pid, file=file)
ctypes.CDLL(None).pthread_exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_program_whose_main_thread_has_gone_ends_with_the_run_and_so_do_its_children(lab):
    lab.write("threads.py", LOSES_ITS_MAIN_THREAD)
    lab.write(
        "work.sh", f"{sys.executable} threads.py &\nuntil grep -q zombie /proc/$!/status; do sleep 0.1; done"
    )
    lab.configure("jobs: {a: {command: bash work.sh}}")
    lab("submit", "a")
    left = [pid for pid in (lab.folder / "pids").read_text().split() if os.path.exists(f"/proc/{pid}")]
    for pid in left:
        os.kill(int(pid), signal.SIGKILL)
    assert left == []


def test_a_child_is_found_though_its_parent_ends_while_the_processes_are_read(monkeypatch):
    with subprocess.Popen(["sleep", "600"]) as child:
        try:
            adopted = processes.Process(child.pid, os.getpid(), "sleep", "", 0)
            readings = iter([[adopted._replace(parent=1 << 30)], [adopted]])
            monkeypatch.setattr(process_tree, "all_processes", lambda: next(readings))
            assert process_tree.descendants() == [adopted]
        finally:
            child.kill()
