"""Read, lint and convert the sbatch scripts that people already have.

Start at `lint` for `hpcjobs lint`, `as_is` for `hpcjobs submit SCRIPT`, and `convert` for `hpcjobs import`.
"""
