"""Demonstrations, training and rollout evaluation: plain programs that know nothing of Slurm.

The public surface is the command line of `demos`, `train` and `eval_rollout`, the files that they write, and
the protocol in `policy`. Those three modules import torch late, so that `--help` works without it.
"""
