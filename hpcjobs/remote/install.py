"""Install this very hpcjobs on a remote."""

from __future__ import annotations

import logging
import re
import shlex
import subprocess
from collections.abc import Sequence

from ..errors import Error, InputError
from .package import wheel
from .ssh import OWN_VENV, SSH_FAILED, Connection, program_path

log = logging.getLogger("hpcjobs")
_WHEELS = "~/.cache/hpcjobs"
# The environment of the hpcjobs on PATH, if the user can install into it.
_FIND_VENV = f"""
venv=$(readlink -f "$(command -v hpcjobs)" || true); venv=${{venv%/bin/hpcjobs}}
[[ -w $venv/bin && ( -e $venv/pyvenv.cfg || -e $venv/conda-meta ) ]] || venv={OWN_VENV}
[[ ! -e {OWN_VENV} ]] || venv={OWN_VENV}
"""
_INSTALL = """
if [[ ! -x $venv/bin/python ]]; then
  [[ -z $(ls -A "$venv" 2>/dev/null) ]] || { echo "$venv is not empty, and has no bin/python." >&2; exit 1; }
  for python in python3 python3.{12,11,10,13,14} ""; do
    [[ $python ]] || { echo "There is no Python 3.10 or later. Load one in ~/.bash_profile." >&2; exit 1; }
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && break
  done
  "$python" -m venv "$venv"
fi
"$venv/bin/python" -m pip --version >/dev/null 2>&1 || "$venv/bin/python" -m ensurepip >/dev/null
"$venv/bin/python" -m pip install --quiet "$wheel$extras"
"$venv/bin/python" -m pip install --quiet --force-reinstall --no-deps "$wheel"
echo "Installed hpcjobs in $venv." >&2
"""


def install(connection: Connection, extras: Sequence[str]) -> None:
    """Into the environment that the remote's `hpcjobs` is in. A venv is made if there is none."""
    remote, (name, data) = connection.remote, wheel()
    for extra in extras:
        if not re.fullmatch(r"\w+", extra):
            raise InputError(f'--extra: "{extra}" is not the name of one, like robot or wandb.')
    path, listed = program_path(remote), shlex.quote(f"[{','.join(extras)}]") if extras else ""
    _run(connection, f"mkdir -p {_WHEELS} && cat > {_WHEELS}/{name}", data)
    if remote.hpcjobs and not (path and remote.hpcjobs.endswith("/bin/hpcjobs")):
        raise Error(
            f"{remote.where}: `hpcjobs` is not a path like VENV/bin/hpcjobs, so its environment is unknown. "
            f"In that environment on {remote.name}, type: pip install {_WHEELS}/{name}{listed} "
            f"&& pip install --force-reinstall --no-deps {_WHEELS}/{name}"
        )
    find = f'venv={path}; venv=$(readlink -m "$venv"); venv=${{venv%/bin/hpcjobs}}' if path else _FIND_VENV
    script = f"set -e; wheel={_WHEELS}/{name}; extras={listed}\n{find}\n{_INSTALL}"
    log.info("Installing on %s. pip may take a few minutes.", remote.name)
    _run(connection, 'eval "$(cat)"', script.encode())
    connection.call("greet")


def _run(connection: Connection, command: str, data: bytes) -> None:
    status = subprocess.run(connection.login_shell(command), input=data).returncode
    if status == SSH_FAILED:
        raise connection.lost()
    if status:
        raise Error(f"could not install hpcjobs on {connection.remote.name}; the lines above say why.")
