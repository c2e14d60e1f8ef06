"""Clients for policies behind a server, in the protocols of openpi and of vla-eval.

Both send msgpack over a WebSocket. A lost connection is never made again, because the server would have
forgotten the episode. hpcjobs.causes knows the failures by the wording of their messages.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from ...rollout_names import SERVER_ADDRESS, parse_image_size
from ...training.progress import say, touch_progress
from ..envs.tasks import Array
from ..policy import Observation, Policy
from ..program import InputError, RobotError, first_line
from ..settings import EvalSettings
from .observation_keys import message_of, wanted_pictures


def connect_policy(settings: EvalSettings) -> Policy:
    return OpenpiPolicy(settings) if str(settings.policy).startswith("openpi:") else VlaEvalPolicy(settings)


def steady_name(address: str) -> str:
    """Return the address without the port of the job's own server, which differs in each attempt."""
    match = SERVER_ADDRESS.fullmatch(address)
    if match and match["port"] == os.environ.get("HPCJOBS_PORT"):
        return address[: match.start("port")] + "{{ port }}"
    return address


class _ServedPolicy:
    """`array_keys` name the mark, data, dtype and shape of an array in a message."""

    array_keys: tuple[Any, ...]
    overlap = True

    def __init__(self, settings: EvalSettings) -> None:
        self._address, self._timeout = str(settings.policy), settings.server_timeout
        self._keys = settings.observation_keys or {}
        self._connections: list[ClientConnection] = []
        self._open = contextlib.ExitStack()
        self.obs_mode, cameras = wanted_pictures(self._keys)
        size = settings.image_size
        self.cameras = dict.fromkeys(cameras, parse_image_size(size)) if size else cameras

    def close(self) -> None:
        self._open.close()
        self._connections.clear()

    def _connect(self) -> ClientConnection:
        uri = "ws://" + self._address.partition("://")[2]
        # A server answers no ping while it compiles its model, and a site's proxy cannot reach it.
        options: dict[str, Any] = {
            "compression": None,
            "max_size": None,
            "ping_interval": None,
            "proxy": None,
        }
        try:
            connection: ClientConnection = self._open.enter_context(
                connect(uri, open_timeout=self._timeout, close_timeout=1, **options)
            )
        except TimeoutError:
            raise self._silence() from None
        except (OSError, WebSocketException) as error:
            raise RobotError(f"cannot reach the policy server {self._address}: {first_line(error)}") from None
        self._connections.append(connection)
        return connection

    def _send(self, connection: ClientConnection, message: Any) -> None:
        with self._in_time(connection):
            connection.send(msgpack.packb(message, default=self._pack_array))

    def _receive(self, connection: ClientConnection) -> dict[str, Any]:
        with self._in_time(connection):
            data = connection.recv()
        touch_progress()
        if isinstance(data, str):
            raise self._refusal(data)
        try:
            return dict(msgpack.unpackb(data, object_hook=self._unpack_array, strict_map_key=False))
        except (ValueError, TypeError, KeyError) as error:
            raise self._misunderstanding(f"something unreadable ({first_line(error)})") from None

    @contextlib.contextmanager
    def _in_time(self, connection: ClientConnection) -> Iterator[None]:
        """A send has no time-out of its own, and blocks when the server reads nothing."""
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self._timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (OSError, WebSocketException) as error:
            lost = RobotError(f"lost the policy server {self._address}: {first_line(error)}")
            raise (self._silence() if is_late.is_set() else lost) from None
        finally:
            timer.cancel()

    def _silence(self) -> RobotError:
        return RobotError(f"the policy server {self._address} gave no answer in {self._timeout} s")

    def _refusal(self, text: str) -> RobotError:
        *trace, last = text.strip().splitlines() or [""]
        for line in trace:
            say(f"[server] {line}")
        return RobotError(f"the policy server {self._address} reported an error: {last}")

    def _misunderstanding(self, what: str) -> InputError:
        return InputError(f"{self._address} sent {what}. Check which protocol that server speaks.")

    def _chunks(self, replies: dict[int, Any], episodes: int) -> Array:
        """Stack the replies' actions. An episode that has ended was not asked for, and gets zeros."""
        chunks = {}
        for number, reply in replies.items():
            key = next((key for key in ("actions", "action") if key in reply), None)
            if key is None:
                raise self._misunderstanding(f"a reply with no `actions`, but {', '.join(map(str, reply))}")
            try:
                chunks[number] = np.atleast_2d(np.asarray(reply[key], np.float32))
            except (TypeError, ValueError):
                raise self._misunderstanding("actions that are not an array of numbers") from None
        first = next(iter(chunks.values()))
        if any(chunk.shape != first.shape for chunk in chunks.values()):
            raise InputError(f"{self._address} sent chunks of several shapes. Make it send one.")
        return np.stack([chunks.get(number, np.zeros_like(first)) for number in range(episodes)])

    def _pack_array(self, array: Array) -> dict[Any, Any]:
        return dict(zip(self.array_keys, (True, array.tobytes(), array.dtype.str, array.shape), strict=True))

    def _unpack_array(self, value: dict[Any, Any]) -> Any:
        if self.array_keys[0] not in value:
            return value
        _, data, dtype, shape = (value[key] for key in self.array_keys)
        return np.frombuffer(data, dtype).reshape(shape)


class OpenpiPolicy(_ServedPolicy):
    """The protocol has no episodes, so one connection serves them all in turn."""

    array_keys = (b"__ndarray__", b"data", b"dtype", b"shape")

    def __init__(self, settings: EvalSettings) -> None:
        super().__init__(settings)
        self._connection = self._connect()
        self._receive(self._connection)  # The server's metadata.

    def reset(self, observations: Sequence[Observation]) -> None:
        """The protocol has no message for it."""

    def act(self, observations: Sequence[Observation]) -> Array:
        replies = {}
        for number, observation in enumerate(observations):
            if not observation.done:
                self._send(self._connection, message_of(self._keys, observation))
                replies[number] = self._receive(self._connection)
        return self._chunks(replies, len(observations))


class VlaEvalPolicy(_ServedPolicy):
    """Each episode has a connection, because the server keeps its state there. So it can also batch them."""

    array_keys = ("__ndarray__", "data", "dtype", "shape")

    def __init__(self, settings: EvalSettings) -> None:
        super().__init__(settings)
        self._sent = 0
        self._playing: dict[int, ClientConnection] = {}
        """By each episode's seed."""
        self._greet()

    def reset(self, observations: Sequence[Observation]) -> None:
        for connection in self._playing.values():
            self._tell(connection, "episode_end", {})
        while len(self._connections) < len(observations):
            self._greet()
        self._playing = {seen.seed: self._connections[n] for n, seen in enumerate(observations)}
        for seen in observations:
            self._tell(
                self._playing[seen.seed], "episode_start", {"task": {"name": seen.task, "seed": seen.seed}}
            )

    def act(self, observations: Sequence[Observation]) -> Array:
        connections = [self._playing[seen.seed] for seen in observations]
        asked = {
            number: self._tell(connections[number], "observation", message_of(self._keys, observation))
            for number, observation in enumerate(observations)
            if not observation.done
        }
        replies = {number: self._reply(connections[number], "action", seq) for number, seq in asked.items()}
        return self._chunks(replies, len(observations))

    def _greet(self) -> None:
        connection = self._connect()
        self._reply(connection, "hello", self._tell(connection, "hello", {"protocol_version": 1}))

    def _tell(self, connection: ClientConnection, kind: str, payload: Any) -> int:
        self._sent += 1
        self._send(
            connection, {"type": kind, "payload": payload, "seq": self._sent, "timestamp": time.time()}
        )
        return self._sent

    def _reply(self, connection: ClientConnection, kind: str, seq: int) -> dict[str, Any]:
        message = self._receive(connection)
        payload = message.get("payload")
        if message.get("type") == "error" and isinstance(payload, dict):
            raise self._refusal(str(payload.get("error", payload)))
        if (message.get("type"), message.get("seq")) != (kind, seq) or not isinstance(payload, dict):
            raise self._misunderstanding(f"another message than the {kind} that it was asked for")
        return payload
