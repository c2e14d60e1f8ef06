"""torch's TCPStore listens on every address, whichever it is given, and asks for no password."""

import contextlib
import os
import socket
from typing import Any

LOOPBACK = "127.0.0.1"


def after_import(distributed: Any) -> None:
    if os.environ.get("PET_MASTER_ADDR") != LOOPBACK or not hasattr(distributed, "TCPStore"):
        return
    plain = distributed.TCPStore.__init__

    def on_loopback(store: Any, *arguments: Any, **options: Any) -> None:
        options.update(zip(("host_name", "port", "world_size", "is_master"), arguments))
        options.update(zip(("timeout", "wait_for_workers", "multi_tenant"), arguments[4:]))
        if options.get("host_name") in (LOOPBACK, "localhost"):
            options["host_name"] = LOOPBACK
            if options.get("is_master") and options.get("master_listen_fd") is None:
                # A port that is in use may be that of a store which torch will share.
                with contextlib.suppress(OSError), socket.socket() as listener:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    listener.bind((LOOPBACK, options["port"]))
                    options.update(port=listener.getsockname()[1], master_listen_fd=listener.detach())
                    if "use_libuv" in plain.__doc__:  # Some versions of that server take no socket.
                        options["use_libuv"] = False
        plain(store, **options)

    if "master_listen_fd" in plain.__doc__:  # From torch 2.1.
        distributed.TCPStore.__init__ = on_loopback
