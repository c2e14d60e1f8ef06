# The built-in jobs, in the same format as a project's. A run's identity is a hash of its command and its
# parameters, so never change a command here.
#
# Do not edit `params`: `python -m hpcjobs.robot.settings` generates them from hpcjobs/robot/settings.py.
demos:
  seeded: false
  command: "{{ python }} -m hpcjobs.robot.demos --out={{ out }} {{ flags }}"
  params:
    tasks: {type: list, default: [PickCube-v1, PlaceSphere-v1, PullCube-v1, PushCube-v1, StackCube-v1]}
    episodes: {type: int, default: 80, min: 1, max: 50000}
    workers: {type: int, default: 0, min: 0, identity: false}
  outputs: [demos.json]
  requires: [torch, mani_skill]
  resources: {cpus: 4, mem: 8G, time: 1h}
  watchdog: 30m

train:
  command: "{{ python }} -m hpcjobs.robot.train --seed={{ seed }} --out={{ out }} {{ flags }}"
  params:
    dataset: {type: path, default: '{{ demos.out }}'}
    tasks: {type: list, default: null}
    h: {type: int, default: 16, min: 1}
    steps: {type: int, default: 3000, min: 0}
    batch_size: {type: int, default: 128, min: 1}
    lr: {type: float, default: 0.002, above: 0}
    obs_mode: {type: str, default: state, choices: [state, rgb], identity: {unless: state}}
    cameras: {type: list, default: [base_camera], when: obs_mode == 'rgb'}
    image_size: {type: int, default: 64, min: 16, max: 512, when: obs_mode == 'rgb'}
    checkpoint_every: {type: int, default: 0, min: 0, identity: {unless: 0}}
    device: {type: str, default: auto, identity: false}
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
    checkpoint: {type: path, default: '{{ train.out }}/best.pt'}
    dataset: {type: path, default: '{{ train.dataset }}'}
    tasks: {type: list, default: '{{ train.tasks }}'}
    policy: {type: str, default: null}
    imports: {type: list, default: null, identity: {unless: null}}
    env_kwargs: {type: mapping, default: null, identity: {unless: null}}
    instruction: {type: str, default: null, identity: {unless: null}}
    control_mode: {type: str, default: null, identity: {unless: null}}
    success: {type: str, default: auto, identity: {unless: auto}}
    execute: {type: int, default: 0, min: 0, identity: {unless: 0}}
    ensemble: {type: float, default: null, min: -10, max: 10, identity: {unless: null}}
    observation_keys: {type: mapping, default: null, identity: {unless: null}}
    image_size: {type: str, default: null, identity: {unless: null}}
    server_timeout: {type: int, default: 300, min: 1, identity: false}
    split: {type: str, default: held_out, choices: [held_out, validation], identity: {unless: held_out}}
    validation_starts: {type: int, default: 100, min: 1, identity: {unless: 100}}
    shards: {type: int, default: 1, min: 1, max: 1000, identity: false}
    max_groups: {type: int, default: 100, min: 1}
    k: {type: int, default: 1, min: 1}
    max_episode_steps: {type: int, default: 0, min: 0, identity: {unless: 0}}
    stop_at_success: {type: bool, default: false, identity: {unless: false}}
    video: {type: int, default: 0, min: 0, identity: {unless: 0}}
    check_frames: {type: bool, default: true, if_false: negate, identity: {unless: true}}
    plain: {type: bool, default: false, identity: false}
    group_batch_size: {type: int, default: 16, min: 1, identity: false}
    workers: {type: int, default: 0, min: 0, identity: false}
    device: {type: str, default: auto, identity: false}
    sim_backend: {type: str, default: auto, identity: false}
    render_backend: {type: str, default: auto, identity: false}
  inputs: ["{{ checkpoint }}", "{{ dataset }}"]
  result: online_rollout.json
  metric: _held_out.pass1
  requires: [torch, mani_skill]
  resources: {cpus: 4, mem: 8G, time: 2h}
  watchdog: 30m

rl:
  command: "{{ python }} -m hpcjobs.robot.rl --seed={{ seed }} --out={{ out }} {{ flags }}"
  version: 3
  params:
    algorithm: {type: str, default: grpo, choices: [grpo, ppo, sac]}
    warm_start: {type: path, default: '{{ train.out }}/best.pt'}
    policy: {type: str, default: null, identity: {unless: null}}
    dataset: {type: path, default: '{{ train.dataset }}'}
    tasks: {type: list, default: '{{ train.tasks }}'}
    imports: {type: list, default: null, identity: {unless: null}}
    env_kwargs: {type: mapping, default: null, identity: {unless: null}}
    instruction: {type: str, default: null, identity: {unless: null}}
    control_mode: {type: str, default: null, identity: {unless: null}}
    success: {type: str, default: auto, identity: {unless: auto}}
    max_episode_steps: {type: int, default: 0, min: 0, identity: {unless: 0}}
    reward: {type: str, default: dense, identity: {unless: dense}}
    updates: {type: int, default: null, min: 0}
    max_steps: {type: int, default: null, min: 1, identity: {unless: null}}
    groups: {type: int, default: null, min: 1}
    k: {type: int, default: null, min: 1}
    mini_batch: {type: int, default: null, min: 1, when: algorithm != 'sac'}
    epochs: {type: int, default: null, min: 1, when: algorithm != 'sac'}
    lr: {type: float, default: null, above: 0}
    settle: {type: int, default: 0, min: 0}
    noise: {type: float, default: null, above: 0, when: algorithm != 'sac'}
    hold: {type: int, default: null, min: 1, when: algorithm != 'grpo'}
    discount: {type: float, default: null, min: 0, max: 0.9999, when: algorithm != 'grpo', identity: {unless: null}}
    width: {type: int, default: null, min: 1, max: 8192, when: algorithm != 'grpo', identity: {unless: null}}
    depth: {type: int, default: null, min: 1, max: 16, when: algorithm != 'grpo', identity: {unless: null}}
    entropy_bonus: {type: float, default: 0.0, min: 0, when: algorithm == 'ppo', identity: {unless: 0.0}}
    target_entropy: {type: float, default: -1.0, min: -10, max: 0.6, when: algorithm == 'sac', identity: {unless: -1.0}}
    gradient_steps: {type: float, default: 0.66, above: 0, max: 100, when: algorithm == 'sac', identity: {unless: 0.66}}
    validation_starts: {type: int, default: null, min: 0, identity: {unless: null}}
    validate_every: {type: int, default: null, min: 1, identity: {unless: null}}
    curriculum: {type: str, default: uniform, choices: [uniform, bandit, difficulty, phases]}
    bandit_signal: {type: str, default: adv, choices: [adv, progress], when: curriculum == 'bandit'}
    bandit_lr: {type: float, default: 0.1, above: 0, max: 1, when: curriculum == 'bandit'}
    bandit_temperature: {type: float, default: 1, above: 0, when: curriculum == 'bandit'}
    bandit_floor: {type: float, default: 0.02, min: 0, max: 1, when: curriculum == 'bandit'}
    difficulty_window: {type: int, default: 20, min: 1, when: curriculum == 'difficulty'}
    difficulty_cooldown: {type: int, default: 10, min: 0, when: curriculum == 'difficulty'}
    phase_thresholds: {type: list, default: [0.6, 1.0], when: curriculum == 'phases'}
    phase_episodes: {type: int, default: 500, min: 0, when: curriculum == 'phases'}
    phase_window: {type: int, default: 200, min: 1, when: curriculum == 'phases'}
    mode: {type: str, default: sync, choices: [sync, async]}
    staleness: {type: float, default: 0.5, min: 0, max: 10, when: mode == 'async'}
    sync_every: {type: int, default: 1, min: 1, when: mode == 'async'}
    partial_rollouts: {type: str, default: 'on', choices: ['on', 'off'], when: mode == 'async'}
    worker_timeout: {type: int, default: 600, min: 1, when: mode == 'async', identity: false}
    resume: {type: str, default: auto, identity: {unless: auto}}
    save_every: {type: int, default: null, min: 1, identity: false}
    keep_last: {type: int, default: 2, min: 1, identity: false}
    keep_every: {type: int, default: 5, min: 0, identity: false}
    push: {type: str, default: null, identity: false}
    curve_every: {type: int, default: 0, min: 0, identity: false}
    curve_starts: {type: int, default: 20, min: 1, identity: false}
    max_groups: {type: int, default: 100, min: 1}
    video: {type: int, default: 0, min: 0, identity: {unless: 0}}
    wandb: {type: str, default: null, identity: false}
    tensorboard: {type: bool, default: false, identity: false}
    workers: {type: int, default: 0, min: 0, identity: false}
    device: {type: str, default: auto, identity: false}
  inputs: ["{{ warm_start }}", "{{ dataset }}"]
  outputs: [final.pt]
  result: rl.json
  metric: _held_out.pass1
  requires: [torch, mani_skill]
  resources: {cpus: 4, mem: 8G, time: 3h}
  watchdog: 30m
