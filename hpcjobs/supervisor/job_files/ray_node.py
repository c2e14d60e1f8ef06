"""One node of a job's own Ray cluster. It runs in the job's Python, until it is ended."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray.scripts.scripts import start

SECONDS_TO_JOIN = 600
env = os.environ
host, _, port = env["RAY_ADDRESS"].rpartition(":")
is_head, nodes = env["HPCJOBS_NODE_RANK"] == "0", int(env["HPCJOBS_NODES"])
marks = Path(env["HPCJOBS_TMP"])
deadline = time.monotonic() + SECONDS_TO_JOIN


def own_address() -> str:
    """The one from which the head is reached. It also waits until the head listens."""
    while not is_head:
        with contextlib.suppress(OSError), socket.create_connection((host, int(port)), 5) as link:
            return str(link.getsockname()[0])
        if time.monotonic() > deadline:
            sys.exit(f"Ray's head did not answer at {host}:{port} in {SECONDS_TO_JOIN} s")
        time.sleep(0.5)
    return host


def options(address: str) -> list[str]:
    """A port of 0 is any free one, so that two jobs on a node do not collide."""
    words = [f"--node-ip-address={address}", f"--num-cpus={env['HPCJOBS_CPUS']}"]
    words += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    if env["HPCJOBS_GPUS"] != "0" and "SLURM_JOB_ID" in env:
        words.append(f"--num-gpus={env['HPCJOBS_GPUS']}")
    if megabytes := int(env.get("SLURM_MEM_PER_NODE") or 0):  # Ray would go by the whole node's.
        words.append(f"--object-store-memory={max(80, int(megabytes * 0.3)) << 20}")
    if not is_head:
        return [*words, f"--address={host}:{port}"]
    words += ["--head", f"--port={port}", f"--temp-dir={env['HPCJOBS_RAY_TMP']}", "--disable-usage-stats"]
    return [*words, "--include-dashboard=false"]


def watch_own_processes(processes: list) -> None:
    while all(process.poll() is None for process in processes):
        time.sleep(0.5)
    (marks / "ray-lost").touch()
    os._exit(os.EX_TEMPFAIL)


def watch_the_cluster(address: str) -> None:
    ray.init(_node_ip_address=address, logging_level="ERROR", log_to_driver=False)
    while (joined := sum(node["Alive"] for node in ray.nodes())) < nodes:
        if time.monotonic() > deadline:
            sys.exit(f"only {joined} of {nodes} nodes joined Ray in {SECONDS_TO_JOIN} s")
        time.sleep(0.3)
    print(f"Ray is up at {host}:{port}, on {nodes} node{'s' * (nodes > 1)}", file=sys.stderr, flush=True)
    (marks / "ray-ready").touch()
    while sum(node["Alive"] for node in ray.nodes()) >= nodes:
        time.sleep(1)
    (marks / "ray-lost").touch()


def main() -> None:
    if tuple(map(int, ray.__version__.split(".")[:2])) < (2, 52):
        sys.exit(f"Ray {ray.__version__} has no token authentication. Install ray>=2.52.")
    started, begin = [], Node.start_ray_processes

    def note_and_begin(node: Node) -> None:
        started.append(node)
        begin(node)

    Node.start_ray_processes = note_and_begin
    # Even with no dashboard Ray starts its server, which probes the metadata addresses of clouds.
    Node.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
    Node.start_ray_client_server = lambda node: None  # It would listen on one fixed port.
    address = own_address()
    # Ray would replace a loopback address, or else refuse to join over one.
    services.get_node_ip_address = lambda *_, **__: address
    ray_constants.ENABLE_RAY_CLUSTER = True
    with open(os.devnull, "w") as silence, contextlib.redirect_stdout(silence):
        start.main(options(address), standalone_mode=False)
    # A node's agents are raylet's to watch, and the rest of its processes are not needed by the work.
    vital = [started[0].all_processes.get(kind, []) for kind in ("raylet", "gcs_server")]
    processes = [info.process for infos in vital for info in infos]
    threading.Thread(target=watch_own_processes, args=[processes], daemon=True).start()
    if is_head:
        watch_the_cluster(address)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Event().wait()


main()
