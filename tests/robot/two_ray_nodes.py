"""Two Ray nodes on the loopback address. Writes their address to a file, and ends when its input does."""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")


def serve(address_file):
    from ray.cluster_utils import Cluster

    # See hpcjobs.robot.rl.ray_cluster for why the dashboard's process must not start.
    no_dashboard = mock.patch("ray._private.node.Node.start_api_server")
    with no_dashboard, tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        os.environ["RAY_TMPDIR"] = folder
        node = {"num_cpus": 1, "object_store_memory": 80 << 20}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            cluster.add_node(**node)
            draft = address_file.with_suffix(".draft")
            draft.write_text(cluster.address)
            draft.rename(address_file)
            sys.stdin.read()
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
