"""Run seeds on Slurm or a laptop, and collect their results."""
