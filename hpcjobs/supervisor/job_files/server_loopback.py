"""Keeps a Python server on loopback. openpi's always binds every address, and asks for no password."""

import os
from typing import Any

# A socket for IPv6 that takes every address would take IPv4 too, so its loopback is that of IPv4.
LOOPBACKS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::ffff:127.0.0.1"}


def after_import(socket: Any) -> None:
    plain, port = socket.socket.bind, int(os.environ["HPCJOBS_PORT"])

    def bind(self: Any, address: Any) -> None:
        if isinstance(address, tuple) and address[1:2] == (port,) and address[0] in LOOPBACKS:
            host = LOOPBACKS[address[0]]
            if self.family == socket.AF_INET6:
                is_only_ipv6 = self.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
                host = "::1" if is_only_ipv6 else LOOPBACKS["::"]
            address = (host, *address[1:])
        plain(self, address)

    socket.socket.bind = bind
