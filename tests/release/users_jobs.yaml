# A job for each thing that goes into a group's name. data/group_names.json has the release's names for them,
# so a job here may be added, but never changed.
site: local
jobs:
  bare: {command: python bare.py}
  words: {command: [python, words.py, "--seed={{ seed }}", "{{ out }}/two words"]}
  versioned: {command: python bare.py, version: 2}
  lines:
    command: |
      # A comment is part of the command.
      echo "$HOME" '{{ '{{' }}' $(( {{ seed }} + 100 )) é 机
      {{ python }} lines.py > {{ out }}/log
  fit:
    command: "{{ python }} fit.py --seed {{ seed }} --out {{ out }} {{ flags }}"
    params:
      lr: 3e-4
      steps: 5000
      fast: false
      optimiser: {default: adam, choices: [adam, sgd]}
      code: "010"
      tasks: [A, B]
      limit: null
      data: {type: path, default: /scratch/$USER/data}
      cache: {type: path, default: ~/cache}
      workers: {type: int, default: 4, identity: false}
      warm_up: {type: int, default: 0, identity: {unless: 0}}
    inputs: ["{{ data }}"]
    outputs: [best.pt]
    env: {MODE: quick}
    resources: {cpus: 2, mem: 8G, time: 2h}
  score:
    command: python score.py {{ checkpoint }} --lr {{ fit.lr }} --out {{ out }}/result.json
    params:
      checkpoint: {type: path, default: "{{ fit.out }}/best.pt"}
    result: result.json
    metric: success
  after: {command: python after.py, needs: [fit, bare]}
  shared: {command: "python prepare.py {{ out }}", seeded: false}
  ensemble: {command: "python average.py {{ fit.outs }} {{ shared.out }}", seeded: false}
  awaiting:
    wait_for: {path: "/project/them/seed_{{ seed }}/best.pt", timeout: 12h}
    command: python score.py /project/them/seed_{{ seed }}/best.pt
  stopped-by-gate:
    gate: {job: score, at_most: 0.25}
    command: python tune.py
  gated:
    gate:
      job: score
      metric: _in_dist.pass1
      at_least: 0.894
      tolerance: 0.05
      then: {checkpoint: "{{ fit.out }}/best.pt", baseline: "{{ gate.score }}"}
      else: {checkpoint: earlier/best.pt, baseline: 0.61}
      if_failed: fit
    command: python tune.py --start {{ gate.checkpoint }} --baseline {{ gate.baseline }}
  knobs:
    command: python -m trainer {{ hydra }}
    params:
      algorithm: {default: grpo, choices: [grpo, ppo]}
      batch: {type: int, default: 16, min: 1}
      staleness: {default: 0.5, min: 0, below: 2}
      k: {type: int, default: 8, when: algorithm == 'grpo'}
      queue: {type: int, derive: int((1 + staleness) * 4 * batch)}
    rules:
      - batch % k == 0
    hydra:
      trainer: {out: "{{ out }}", seed: "{{ seed }}", batch: "{{ batch }}", logger: [console, wandb]}
      if algorithm == 'grpo':
        rollout.n: "{{ k }}"
        +rollout.queue: "{{ queue }}"
  on-ray: {command: python tune.py, ray: true, resources: {nodes: 2}}
  on-ranks: {command: torchrun fit.py, torchrun: true, resources: {nodes: 2}}
  contained:
    command: python online_rollout.py --out {{ result }}
    params:
      result: {type: path, default: "runs/seed_{{ seed }}/online_rollout.json"}
    result: "{{ result }}"
    modules: [apptainer/1.4.5]
    container: {image: pytorch.sif, python: venv/bin/python, render: software, render_libs: render-libs}
    pack: 4
  on-built-in:
    command: python plot.py {{ train.out }}/metrics.jsonl --h {{ train.h }}
