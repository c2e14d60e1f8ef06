"""Read an sbatch script that someone else wrote, as Slurm and bash would. Nothing here runs it."""
