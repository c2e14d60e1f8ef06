# A lab's own evaluation program, on checkpoints that already exist, on one MIG slice.
site: fir
account: def-lab_gpu
modules: [StdEnv/2023, apptainer/1.4.5]
container:
  image: /scratch/$USER/containers/pytorch.sif
  python: /scratch/$USER/envs/maniskill/bin/python
  render: software
  render_libs: /scratch/$USER/render-libs
  native_libs: /scratch/$USER/native-libs
  ca_bundle: /scratch/$USER/ca-bundle.crt
jobs:
  eval_h16_rollout:
    command: >-
      python online_rollout.py --checkpoint {{ checkpoint }} --dataset {{ dataset }} --out {{ result }}
      --device cuda --max-groups 700 --group-batch-size 16 --sim-backend physx_cuda:0 --render-backend cpu
    params:
      runs: {type: path, default: runs/h16}
      checkpoint: {type: path, default: "{{ runs }}/seed_{{ seed }}/best.pt"}
      dataset: {type: path, default: six_task_h16_collection}
      result: {type: path, default: "{{ runs }}/seed_{{ seed }}/online_rollout.json"}
    inputs: ["{{ checkpoint }}", "{{ dataset }}"]
    result: "{{ result }}"
    metric: _held_out.pass1
    resources: {gpu: 1g.10gb, cpus: 4, mem: 32G, time: "02:00:00"}
