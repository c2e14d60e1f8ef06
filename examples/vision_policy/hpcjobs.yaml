# From demonstrations to a score, on MIG slices: hpcjobs container build; hpcjobs submit eval-rollout --seeds 0-2
site: fir
account: def-lab_gpu
modules: [StdEnv/2023, apptainer/1.4.5]
container:
  image: $SCRATCH/maniskill.sif
  python: $SCRATCH/venv/bin/python
  render: software  # A slice has no graphics, so the cores draw.
  render_libs: $SCRATCH/render-libs
jobs:
  demos:
    params: {tasks: [PushCube]}
  train:
    params: {obs_mode: rgb}
    resources: {gpu: 1g.10gb, cpus: 4, mem: 8G, time: 30m}
  eval-rollout:
    params: {video: 1}
    resources: {gpu: 1g.10gb, cpus: 4, mem: 8G, time: 30m}
