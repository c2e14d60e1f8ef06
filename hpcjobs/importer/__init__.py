"""Make jobs of the sbatch scripts that people already have."""
