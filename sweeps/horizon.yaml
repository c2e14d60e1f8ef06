# Does predicting a chunk of actions help? hpcjobs submit --sweep horizon
job: eval-rollout
seeds: 0-2
grid:
  train.h: [1, 4, 16]
