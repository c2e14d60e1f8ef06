- id: hpcjobs-lint
  name: lint sbatch scripts
  description: Finds what sbatch ignores or refuses, and what would fail after hours in the queue.
  entry: hpcjobs lint
  language: python
  files: \.(sbatch|slurm)$
  verbose: true  # Or pre-commit hides the warnings.
