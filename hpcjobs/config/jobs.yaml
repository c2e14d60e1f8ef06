# The built-in jobs, in the format of any project's. A run's identity is a hash of its command and its
# parameters, so a command here never changes, and a new parameter gets `identity: {unless: DEFAULT}`.
demos:
  seeded: false
  command: "{{ python }} -m hpcjobs.robot.demos --out={{ out }} {{ flags }}"
  params:
    tasks: [PickCube-v1, PlaceSphere-v1, PullCube-v1, PushCube-v1, StackCube-v1]
    episodes: {type: int, default: 80}
    workers: {type: int, default: 0, identity: false}
  outputs: [demos.json]
  requires: [torch, mani_skill]
  resources: {cpus: 4, mem: 8G, time: 1h}
  watchdog: 30m

train:
  command: "{{ python }} -m hpcjobs.robot.train --seed={{ seed }} --out={{ out }} {{ flags }}"
  params:
    dataset: {type: path, default: "{{ demos.out }}"}
    tasks: {type: list, default: null}
    h: {type: int, default: 16}
    steps: {type: int, default: 3000}
    batch_size: {type: int, default: 128}
    lr: {type: float, default: 0.002}
    device: {default: auto, identity: false}
  inputs: ["{{ dataset }}"]
  outputs: [best.pt, final.pt]
  result: train.json
  metric: val_loss
  requires: [torch, mani_skill]
  resources: {cpus: 1, mem: 4G, time: 1h}
  watchdog: 30m

eval-rollout:
  command: "{{ python }} -m hpcjobs.robot.eval_rollout --seed={{ seed }} --out={{ out }}/online_rollout.json {{ flags }}"
  params:
    checkpoint: {type: path, default: "{{ train.out }}/best.pt"}
    dataset: {type: path, default: "{{ train.dataset }}"}
    tasks: {type: list, default: "{{ train.tasks }}"}
    policy: null
    max_groups: {type: int, default: 100}
    k: {type: int, default: 1}
    max_episode_steps: {type: int, default: 0, identity: {unless: 0}}
    video: {type: int, default: 0, identity: {unless: 0}}
    group_batch_size: {type: int, default: 16, identity: false}
    workers: {type: int, default: 0, identity: false}
    device: {default: auto, identity: false}
    sim_backend: {default: auto, identity: false}
    render_backend: {default: auto, identity: false}
  inputs: ["{{ checkpoint }}", "{{ dataset }}"]
  result: online_rollout.json
  metric: _held_out.pass1
  requires: [torch, mani_skill]
  resources: {cpus: 4, mem: 8G, time: 2h}
  watchdog: 30m
