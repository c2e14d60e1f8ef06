"""Two machines without Slurm behind one real sshd."""

import pytest
from laptop import LOCAL_SITES, Laptop
from testbed.sshd import SshServer, login_variables


@pytest.fixture(scope="module")
def server():
    started = SshServer({"east": login_variables(), "west": login_variables()})
    yield started
    started.close()


@pytest.fixture
def laptop(server):
    own = Laptop(server)
    own.project(LOCAL_SITES)
    yield own
    own.close()
    for home in server.homes.values():
        for flag in home.glob("fail_*"):
            flag.unlink()
