"""Start, stop and tidy runs: through submitit on Slurm, or under bash on this machine."""
