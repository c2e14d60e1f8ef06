# Warm start, gate, GRPO, and whether it helped: hpcjobs submit verdict --seeds 0-2
jobs:
  demos:
    params: {tasks: [PushCube], episodes: 5}
  train:
    params: {h: 4, steps: 500}

  # Stands for an earlier run that you trust, with its scores.
  earlier:
    seeded: false
    command: |
      {{ python }} -m hpcjobs.robot.train --dataset {{ demos.out }} --h 4 --steps 200 --out {{ out }}
      {{ python }} -m hpcjobs.robot.eval_rollout --dataset {{ demos.out }} --checkpoint {{ out }}/best.pt \
        --max-groups {{ eval-rollout.max_groups }} --out {{ out }}/online_rollout.json
    outputs: [best.pt, online_rollout.json]

  baseline:
    params: {level: 0.894}
    gate:
      job: eval-rollout
      metric: _in_dist.pass1
      at_least: "{{ level }}"
      tolerance: 0.05
      then: {checkpoint: "{{ train.out }}/best.pt", scores: "{{ eval-rollout.out }}/online_rollout.json"}
      else: {checkpoint: "{{ earlier.out }}/best.pt", scores: "{{ earlier.out }}/online_rollout.json"}
      if_failed: train
    command: cp {{ gate.checkpoint }} {{ out }}/chosen.pt && cp {{ gate.scores }} {{ out }}/baseline.json
    outputs: [chosen.pt]
    result: baseline.json
    metric: _held_out.pass1

  rl:
    params:
      warm_start: "{{ baseline.out }}/chosen.pt"
      updates: 30
      groups: 4
      k: 8
      lr: 0.0001  # with noise, above the default: a warm start from few demonstrations has much to learn
      noise: 0.2
    watchdog: 5m

  verdict:
    seeded: false
    command: |
      for run in {{ baseline.outs }}; do cp "$run/baseline.json" {{ out }}/before_"${run##*/}".json; done
      for run in {{ rl.outs }}; do cp "$run/rl.json" {{ out }}/after_"${run##*/}".json; done
      cd {{ out }}
      {{ python }} -m hpcjobs compare --from '{stage}_seed_{seed}.json' --against stage=before | tee verdict.txt
    outputs: [verdict.txt]
