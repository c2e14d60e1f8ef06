# GRPO with a level of difficulty for each task: hpcjobs submit rl --seeds 0-2
jobs:
  demos:
    params: {tasks: [PickCube, PushCube], episodes: 10}
  train:
    params: {h: 4, steps: 1000}
  rl:
    params:
      curriculum: difficulty
      difficulty_window: 20
      difficulty_cooldown: 10
      updates: 40
      lr: 0.0001  # with noise, above the default: a warm start from few demonstrations has much to learn
      noise: 0.2
      groups: 8
      k: 8
      curve_every: 10
    env: {WANDB_MODE: offline}  # for wandb=PROJECT, on nodes with no internet
