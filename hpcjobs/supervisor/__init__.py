"""What runs on the compute node, around the job's command. Start reading at `main`.

It is shipped as a zipapp with `records` and `slurm`, so it uses only the standard library and runs on
Python 3.6. Import everything at the top of a module: a checkout may remove the zipapp while a job runs.
"""
