"""One shared connection to a remote, and what goes over it: calls of its hpcjobs, commands and files."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..config.remotes import Remote
from ..errors import Error, InputError
from ..records.advice import on_remote
from .package import package_digest

HIDDEN_COMMAND = "answer-remote"
REPLY = "\nhpcjobs-reply "  # The user's start-up files may print before it.
OWN_VENV = '"$HOME"/.local/share/hpcjobs/venv'
SSH_FAILED, NOT_FOUND = 255, (126, 127)
# rsync checks each file that arrives against the whole list, which is slow if that is long or unsorted.
MOST_FILES_AT_ONCE = 5000
AGAIN = "The same command goes on from there, and repeats nothing."


class Request(NamedTuple):
    """What the other hpcjobs is asked for. `file` is the config's name in `dir`, and `tree` what was sent.

    For the action `run`, `words` are a command line, which was typed in `subfolder`.
    """

    package: str
    action: str
    name: str
    dir: str
    file: str
    words: Sequence[str] = ()
    subfolder: str = "."
    tree: str = ""

    def encoded(self) -> str:
        """One word that no shell changes, be it tcsh or fish."""
        return quote(json.dumps(self._asdict(), separators=(",", ":")), safe=":,/")

    @classmethod
    def decode(cls, word: str) -> Request | None:
        """None if another hpcjobs has made it."""
        fields = json.loads(unquote(word))
        return cls(**fields) if fields.get("package") == package_digest() else None


def program_path(remote: Remote) -> str | None:
    """The `hpcjobs` key as a word of bash, if it is a path and not a command."""
    match = re.fullmatch(r"(~|\$\w+|\$\{\w+\}|)(/[^;&|]*/hpcjobs)", remote.hpcjobs or "")
    if not match or re.search(r" (-m|[/~$])", match[2]):
        return None
    start = "$HOME" if match[1] == "~" else match[1]
    return (f'"{start}"' if start else "") + shlex.quote(match[2])


class Connection:
    """`file` is the name of the project's config."""

    def __init__(self, remote: Remote, file: str) -> None:
        self.remote, self.file = remote, file
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise InputError(f"{program} is not on PATH. Install it, to work on {remote.name}.")
        self.ssh = ["ssh", *_options(remote.host)]
        if not self._is_up():
            # Its output is not caught, since it may ask for a second factor.
            login = subprocess.run([*self.ssh, "-nT", remote.host, "exit"], stdout=subprocess.DEVNULL)
            if login.returncode:
                raise Error(
                    f"could not log in to {remote.name}. Make `ssh {remote.host}` work, "
                    f"or correct its host at {remote.where}."
                )

    def login_shell(self, script: str, terminal: bool = False) -> list[str]:
        """A login has the modules and variables of the site. What its profile prints is dropped."""
        inner = ["bash", "-c", 'exec bash -lc "$0" 3>&1 >/dev/null', f"exec >&3 3>&-; {script}"]
        options = ["-t", "-o", "LogLevel=error"] if terminal else ["-T"]
        return [*self.ssh, *options, self.remote.host, shlex.join(inner)]

    def _hpcjobs(self, action: str, **fields: Any) -> str:
        remote = self.remote
        request = Request(package_digest(), action, remote.name, remote.dir, self.file, **fields)
        default = f'program={OWN_VENV}/bin/hpcjobs; [[ -x $program ]] || program=hpcjobs; "$program"'
        return f"{program_path(remote) or remote.hpcjobs or default} {HIDDEN_COMMAND} {request.encoded()}"

    def call(self, action: str, **arguments: Any) -> Any:
        """The other hpcjobs' answer. Its errors are raised here."""
        command, name = self.login_shell(self._hpcjobs(action)), self.remote.name
        done = subprocess.run(command, input=json.dumps(arguments).encode(), capture_output=True)
        if done.returncode == SSH_FAILED:
            raise self.lost()
        _, has_replied, text = done.stdout.decode(errors="replace").rpartition(REPLY)
        reply = json.loads(text.partition("\n")[0]) if has_replied else {}
        if "value" in reply:
            return reply["value"]
        if "error" in reply:
            raise (InputError if reply["is_input"] else Error)(
                f"on {name}: {on_remote(reply['error'], name)}"
            )
        said = _last_line(done.stderr)
        if has_replied or HIDDEN_COMMAND in said:
            problem = "has another hpcjobs than this one"
        elif done.returncode in NOT_FOUND:
            problem = f"has no hpcjobs ({said})"
        else:
            problem = f"has an hpcjobs that fails ({said})"
        raise Error(f"{name} {problem}. To install this one there: hpcjobs --on {name} install")

    def run(self, words: Sequence[str], subfolder: str, tree: str, reads_input: bool) -> int:
        """Run a command of hpcjobs there, on this terminal. Returns its exit status."""
        terminal = all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
        script = self._hpcjobs("run", words=words, subfolder=subfolder, tree=tree)
        stdin = None if terminal or reads_input else subprocess.DEVNULL
        status = subprocess.run(self.login_shell(script, terminal), stdin=stdin).returncode
        if status == SSH_FAILED and (not reads_input or not self._is_up()):
            raise self.lost()
        return status if status >= 0 else 128 - status

    def _is_up(self) -> bool:
        check = subprocess.run([*self.ssh, "-O", "check", self.remote.host], capture_output=True)
        return check.returncode == 0

    def lost(self) -> Error:
        return Error(f"the connection to {self.remote.name} was lost. {AGAIN}")

    def upload(self, here: Path, there: str, names: Collection[str]) -> None:
        self._rsync(there, names, ["--links", "--ignore-times", f"{here}/", f"{self.remote.host}:."])

    def download(self, there: str, here: Path, names: Collection[str]) -> None:
        here.mkdir(parents=True, exist_ok=True)
        ordered, arguments = sorted(names), ["--copy-links", "--times", f"{self.remote.host}:./", f"{here}/"]
        for start in range(0, len(ordered), MOST_FILES_AT_ONCE):
            self._rsync(there, ordered[start : start + MOST_FILES_AT_ONCE], arguments)

    def _rsync(self, there: str, names: Collection[str], arguments: Sequence[str]) -> None:
        if not names:
            return
        # Versions of rsync quote a remote path differently, so the folder is entered by a command.
        command = ["rsync", "--compress", "--from0", "--files-from=-", f"--rsh={' '.join(self.ssh)} -T"]
        command += [f"--rsync-path=cd {shlex.quote(there)} && rsync", *arguments]
        listed = b"".join(os.fsencode(f"./{name}\0") for name in names)
        done = subprocess.run(command, input=listed, capture_output=True, env=os.environ | {"LC_ALL": "C"})
        lines = done.stderr.decode(errors="replace").splitlines()
        errors = [line for line in lines if line.startswith("rsync:") and "No such file" not in line]
        # With 23 or 24, files have gone since they were listed, as those of a live run may.
        if done.returncode and (errors or done.returncode not in (23, 24)):
            raise self._rsync_error("\n".join(lines), errors, is_upload=arguments[-1].endswith(":."))

    def _rsync_error(self, said: str, errors: Sequence[str], is_upload: bool) -> Error:
        name = self.remote.name
        if re.search("No space left|quota exceeded", said):
            place = f"{self.remote.dir} on {name}" if is_upload else "this machine"
            return Error(f"there is no room left on the disk of {place}. Free some. {AGAIN}")
        if "is your shell clean" in said:
            return Error(
                f"your shell's start-up file on {name} prints text, which rsync cannot work with. "
                "Make it print only in an interactive shell."
            )
        if "rsync: command not found" in said or "rsync: Command not found" in said:
            return Error(f"{name} has no rsync. Ask for it to be installed.")
        if not self._is_up() or "connection unexpectedly closed" in said:
            return self.lost()
        return Error(f"could not copy files {'to' if is_upload else 'from'} {name}: {[*errors, said][0]}")


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _options(host: str) -> list[str]:
    """Share one connection, and notice when it drops. What the user's own config sets is left as it is."""
    done = subprocess.run(["ssh", "-G", host], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InputError(f"ssh cannot read its config: {done.stderr.strip()}")
    given = dict(line.partition(" ")[::2] for line in done.stdout.splitlines())
    defaults = {"ControlMaster": "auto", "ControlPersist": "4h", "ServerAliveInterval": "15"}
    options = {k: v for k, v in defaults.items() if given.get(k.lower(), "no") in ("no", "false", "0")}
    if given.get("controlpath", "none") == "none":
        options["ControlPath"] = f"{_socket_folder()}/%C"
    return [word for pair in {**options, "RemoteCommand": "none"}.items() for word in ("-o", "=".join(pair))]


def _socket_folder() -> Path:
    """Not in $TMPDIR or the home folder, whose paths may be too long for a socket's."""
    folder = Path(f"/tmp/hpcjobs-ssh-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    info = folder.lstat()
    if info.st_uid != os.getuid() or not stat.S_ISDIR(info.st_mode) or info.st_mode & 0o077:
        raise Error(f"{folder} is not yours alone. Remove it, or set a ControlPath in your SSH config.")
    return folder
