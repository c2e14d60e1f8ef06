"""Evaluation by rollout, which `python -m hpcjobs.robot.eval_rollout` runs. Start reading in `run`."""
