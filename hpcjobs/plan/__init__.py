"""Decide which runs a request means, and what waits for what. Nothing here reads or writes a file.

`sweeps` expands a request into combinations of values, and `resolving` turns each into a `Group`. `runs`
decides which of the groups' runs must start, and `arrays` arranges those into Slurm arrays.
"""
