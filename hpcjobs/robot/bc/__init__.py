"""Behaviour cloning, which `python -m hpcjobs.robot.train` runs."""
