"""Reinforcement learning, which `python -m hpcjobs.robot.rl` runs. Start reading in `run`."""
