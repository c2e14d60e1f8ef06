# hpcjobs submit eval-rollout --seeds 0-2
jobs:
  eval-rollout:
    server:
      command: ["{{ python }}", serve.py, "{{ port }}"]
      # venv: $SCRATCH/envs/my-model   # where the model needs other packages than the simulator
    params:
      policy: vla-eval://127.0.0.1:{{ port }}
      tasks: [PushCube]
      control_mode: pd_ee_delta_pos
      observation_keys:
        hand: state.extra.tcp_pose[:3]
        cube: state.extra.obj_pose[:3]
        goal: state.extra.goal_pos
        task_description: instruction
      shards: 4
    resources: {cpus: 2, mem: 4G, time: 30m}
