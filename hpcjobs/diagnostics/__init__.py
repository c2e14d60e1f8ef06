"""Commands that enter a job's environment and leave no run: shell, preflight, doctor, container build."""
