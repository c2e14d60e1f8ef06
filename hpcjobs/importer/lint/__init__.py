"""Find what sbatch ignores or refuses in a script, and what would fail after hours in the queue."""
