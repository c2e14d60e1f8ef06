"""Joins the Ray cluster that $RAY_ADDRESS names, or starts one on this machine for this run alone."""

import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from ...training.progress import say
from ..program import RobotError, first_line
from .rollouts import WorkerLost

_OBJECT_STORE_BYTES = 128 << 20
# Ray's sockets lie about 70 characters below its folder, and a socket's path may have 107.
_LONGEST_TEMP = 20
# Ray reads the token once in a process, and a training that starts again starts a second Ray.
_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_session(cores: int) -> Iterator[None]:
    """Ray reads its environment on import, so import it only inside this block."""
    address = os.environ.get("RAY_ADDRESS")
    if address == "local":
        # Ray's word for a new cluster, which it would start with its dashboard and without a token.
        address = None
    if not address or address.startswith(("127.0.0.1:", "localhost:")):
        # Despite its name, this holds on Linux too. Without it Ray replaces even a loopback address that it
        # was given by the one that routes to a public DNS server, and listens there.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if not address:
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_TOKEN)
    import ray

    with ExitStack() as stack:
        options = {"address": address} if address else _private_cluster(cores, stack)
        stack.callback(ray.shutdown)
        with _own_sigterm():
            try:
                ray.init(logging_level=logging.ERROR, **options)
            except Exception as error:
                doing = f"join Ray at RAY_ADDRESS={address}" if address else "start Ray"
                raise RobotError(f"cannot {doing}: {first_line(error)}") from error
        say(f"Ray: {address or 'started on this machine, for this run alone'}")
        yield


def _private_cluster(cores: int, stack: ExitStack) -> dict[str, Any]:
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    folder = tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True)
    # With the dashboard and usage statistics both off, Ray still starts the dashboard's process, which asks
    # three cloud providers' metadata addresses where it runs. No option prevents that.
    stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
    return {
        "address": "local",
        "include_dashboard": False,
        "num_cpus": cores,
        "num_gpus": 0,
        "object_store_memory": _OBJECT_STORE_BYTES,
        "_temp_dir": stack.enter_context(folder),
    }


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """`ray.init` sets a handler that exits at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:
        raise WorkerLost("a signal came while Ray started. The same command continues.") from None
    finally:
        signal.signal(signal.SIGTERM, handler)
