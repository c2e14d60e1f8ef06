"""What has become of each run, from its files, one `squeue` and one `sacct`."""
