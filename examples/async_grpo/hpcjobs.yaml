# Asynchronous GRPO on two nodes, with a bandit over three tasks: hpcjobs submit rl --seeds 0-2
jobs:
  demos:
    params: {tasks: [PickCube, PullCube, PushCube], episodes: 10}
  train:
    params: {h: 4, steps: 1000}
  rl:
    ray: true
    resources: {nodes: 2, cpus: 8, mem: 16G}
    params:
      mode: async
      updates: 40
      lr: 0.0001  # with noise, above the default: a warm start from few demonstrations has much to learn
      noise: 0.2
      groups: 16
      k: 8
      mini_batch: 16
      sync_every: 4
      staleness: 0.5  # at most int(1.5 * 4 * 16) = 96 groups between two syncs
      curriculum: bandit
      bandit_signal: adv
      save_every: 4
      keep_every: 5
