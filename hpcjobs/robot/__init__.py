"""The programs `demos`, `train`, `eval_rollout` and `rl`. They know nothing of Slurm.

Their flags, the files that they write and the protocols in `policy` and `simulator` are public; all else may
change. Their entry modules import torch late, so that `--help` works without it.
"""
