import signal
import subprocess
import sys
import textwrap

import pytest
from lab import CHECKOUT

from hpcjobs.training import Interruption


def run(program):
    start = "import os, signal\nfrom hpcjobs.training import Interruption\n"
    command = [sys.executable, "-c", start + textwrap.dedent(program)]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout.split()


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
def test_a_signal_lets_the_block_finish_and_then_exits_with_75(name):
    assert run(f"""
        try:
            with Interruption() as interrupted:
                print(bool(interrupted))
                signal.raise_signal(signal.{name})
                print(bool(interrupted))
            print("complete")
        finally:
            signal.raise_signal(signal.SIGTERM)
            print("closed")
    """) == (75, ["False", "True", "closed"])


def test_an_error_after_a_signal_is_still_an_error():
    assert run("""
        with Interruption():
            signal.raise_signal(signal.SIGUSR1)
            raise OSError("the save failed")
    """) == (1, [])


def test_a_forked_worker_can_still_be_terminated():
    assert run("""
        with Interruption() as interrupted:
            if not os.fork():
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), bool(interrupted))
    """) == (0, ["-15", "False"])


def test_with_no_signal_the_earlier_handlers_come_back():
    before = signal.getsignal(signal.SIGTERM)
    with Interruption():
        assert signal.getsignal(signal.SIGTERM) != before
    assert signal.getsignal(signal.SIGTERM) == before
