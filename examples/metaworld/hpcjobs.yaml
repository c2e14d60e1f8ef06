# Meta-World's scripted experts on the ten tasks of MT10, from 50 starts each: hpcjobs submit eval-rollout
jobs:
  eval-rollout:
    params:
      policy: experts:Experts
      tasks:
        - metaworld:button-press-topdown-v3
        - metaworld:door-open-v3
        - metaworld:drawer-close-v3
        - metaworld:drawer-open-v3
        - metaworld:peg-insert-side-v3
        - metaworld:pick-place-v3
        - metaworld:push-v3
        - metaworld:reach-v3
        - metaworld:window-close-v3
        - metaworld:window-open-v3
      max_groups: 500
      stop_at_success: true  # as in Meta-World's own evaluation
    resources: {cpus: 4, mem: 8G, time: 30m}
