"""The plain user who owns the cluster's daemons, jobs and files."""

import fcntl
import os
import pwd
import subprocess
from dataclasses import dataclass
from pathlib import Path

from testbed.needs import SYSTEM_PATH

DEDICATED_NAME = "hpcjobs-test"


@dataclass(frozen=True)
class PlainUser:
    name: str
    uid: int
    gid: int

    @classmethod
    def find(cls) -> "PlainUser":
        """Whoever runs pytest or, in place of root, a dedicated user that is made on first use."""
        entry = pwd.getpwuid(os.geteuid()) if os.geteuid() else _dedicated_entry()
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid)

    def command(self, *argv: str, parent_death_signal: str = "TERM") -> list[str]:
        """argv as this user, tied to pytest's life so that even `kill -9 pytest` does not leave it behind."""
        switch = [] if os.geteuid() else [f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        return ["setpriv", *switch, f"--pdeathsig={parent_death_signal}", "--", *argv]

    def own(self, path: Path) -> None:
        if not os.geteuid():
            subprocess.run(["chown", "-R", "--no-dereference", f"{self.uid}:{self.gid}", path], check=True)

    def can_read(self, path: Path) -> bool:
        return subprocess.run(self.command("test", "-r", str(path))).returncode == 0


def _dedicated_entry() -> pwd.struct_passwd:
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several of pytest's workers get here at once.
        if DEDICATED_NAME not in {entry.pw_name for entry in pwd.getpwall()}:
            useradd = ["useradd", "--create-home", "--shell=/bin/bash", DEDICATED_NAME]
            subprocess.run(useradd, env={"PATH": SYSTEM_PATH}, check=True)
    return pwd.getpwnam(DEDICATED_NAME)
