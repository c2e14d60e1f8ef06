# hpcjobs submit eval-rollout
jobs:
  eval-rollout:
    params:
      policy: balancer:Balancer
      tasks: [gym:CartPole-v1]
      success: return>=475
    resources: {cpus: 2, mem: 2G, time: 20m}
