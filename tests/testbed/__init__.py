"""A real Slurm cluster on loopback and a real Apptainer image, for the tests under tests/cluster."""

from testbed.cluster import Cluster
from testbed.image import Image
from testbed.layout import ACCOUNT, NODES, SLICE

__all__ = ["ACCOUNT", "NODES", "SLICE", "Cluster", "Image"]
