"""The programs `demos`, `train`, `eval_rollout` and `rl`. They know nothing of Slurm.

Their flags, the files that they write and the protocol in `policy` are public; all else may change. Their
entry modules import torch late, so that `--help` works without it.
"""
