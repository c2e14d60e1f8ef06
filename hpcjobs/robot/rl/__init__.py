"""Reinforcement learning. The public surface is `python -m hpcjobs.robot.rl` and the files that it writes."""
