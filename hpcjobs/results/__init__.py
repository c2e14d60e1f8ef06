"""From result files to per-seed values, their summary, and tables."""
