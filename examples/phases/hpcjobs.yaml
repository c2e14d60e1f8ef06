# PPO from scratch in three phases, forward only: hpcjobs submit rl --seeds 0-2
jobs:
  demos:
    params: {tasks: [PushCube], episodes: 20}
  rl:
    params:
      algorithm: ppo
      curriculum: phases
      phase_thresholds: [0.6, 1.0]
      phase_episodes: 500
      phase_window: 200
      updates: 200
      groups: 5  # with k, a progress line every 25 episodes
      k: 5
      mini_batch: 1
      save_every: 5  # about 5,000 steps of the simulator
      push: bash push.sh {}
    watchdog: 5m  # a healthy run can be silent for 80 s
