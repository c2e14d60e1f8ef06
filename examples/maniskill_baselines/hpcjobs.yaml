# Every checkpoint that ManiSkill's ppo.py has saved for each seed: hpcjobs submit eval-rollout --seeds 0-2
jobs:
  eval-rollout:
    params:
      policy: maniskill:ppo
      checkpoint: runs/seed_{{ seed }}/*ckpt*.pt
      tasks: [PushCube]
