"""Policy servers on loopback, built on openpi's own packer and on vla-eval's own server.

Both play `simulators.chunk`. A message's `fault` says what goes wrong at step 8.
"""

import contextlib
import os
import socket
import sys
import time
import traceback


def infer(message):
    from robot.simulators import chunk

    fault = message.get("fault") if message.get("step") == 8 else None
    if fault == "die":
        os._exit(1)
    if fault == "hang":
        time.sleep(300)
    if "picture" in message:
        assert (message["picture"]["top"].shape, message["picture"]["top"].dtype) == ((6, 8, 3), "uint8")
    return {"actions": chunk([message["observation/state"]])}


def openpi(port):
    from openpi_client import msgpack_numpy
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.server import serve

    def handle(connection):
        connection.send(msgpack_numpy.packb({"name": "test"}))
        with contextlib.suppress(ConnectionClosed):
            for data in connection:
                try:
                    reply = msgpack_numpy.packb(infer(msgpack_numpy.unpackb(data)))
                except KeyError:
                    connection.send(traceback.format_exc())
                    return connection.close(1011)
                connection.send(reply)
        return None

    serve(handle, "127.0.0.1", port, compression=None, max_size=None).serve_forever()


def vla_eval(port):
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve

    class Model(PredictModelServer):
        def predict(self, obs, ctx):
            return infer(obs)

    serve(Model(chunk_size=8), "127.0.0.1", port)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


if __name__ == "__main__":
    {"openpi": openpi, "vla-eval": vla_eval}[sys.argv[1]](int(sys.argv[2]))
