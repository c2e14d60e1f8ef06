"""The state of each run, from its records, one `squeue` and one `sacct`."""
