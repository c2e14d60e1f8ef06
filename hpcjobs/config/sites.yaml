# The sites that are known by name. An entry has the keys of a site file, which docs/sites.md explains.

# Clusters of the Digital Research Alliance of Canada, as of May 2026.
fir:
  gpus:
    h100: {vram: 80G, cpus: 12, mem: 280G, per_node: 4}
    nvidia_h100_80gb_hbm3_1g.10gb: {cpus: 1, mem: 35G}
    nvidia_h100_80gb_hbm3_2g.20gb: {cpus: 3, mem: 70G}
    nvidia_h100_80gb_hbm3_3g.40gb: {cpus: 6, mem: 140G}
  max_time: 7d
  purge_days: 60
nibi:
  gpus:
    h100: {vram: 80G, cpus: 14, mem: 250G, per_node: 8}
    nvidia_h100_80gb_hbm3_1g.10gb: {cpus: 2, mem: 31G}
    nvidia_h100_80gb_hbm3_2g.20gb: {cpus: 4, mem: 62G}
    nvidia_h100_80gb_hbm3_3g.40gb: {cpus: 6, mem: 124G}
  max_time: 7d
  max_jobs: 1000
rorqual:
  gpus:
    h100: {vram: 80G, cpus: 16, mem: 124G, per_node: 4}
    nvidia_h100_80gb_hbm3_1g.10gb: {cpus: 2, mem: 15G}
    nvidia_h100_80gb_hbm3_2g.20gb: {cpus: 4, mem: 31G}
    nvidia_h100_80gb_hbm3_3g.40gb: {cpus: 8, mem: 62G}
  internet: false
  max_time: 7d
  max_jobs: 1000
  purge_days: 60
narval:
  gpus:
    a100: {vram: 40G, cpus: 12, mem: 124G, per_node: 4}
    a100_1g.5gb: {cpus: 1, mem: 15G}
    a100_2g.10gb: {cpus: 3, mem: 31G}
    a100_3g.20gb: {cpus: 6, mem: 62G}
    a100_4g.20gb: {cpus: 6, mem: 62G}
  internet: false
  max_time: 7d
  max_jobs: 1000
  purge_days: 60
trillium:
  gpus:
    h100: {vram: 80G, cpus: 24, mem: 188G, per_node: 4}
  gpu_option: gpus-per-node
  gpu_counts: [1, 4]
  whole_nodes: {cpus: 192, mem: 745G}  # 755G, less some for the system and the supervisors.
  fixed_mem: true
  login_nodes: {cpu: tri-login*, gpu: trig-login*}
  internet: false
  writable: /scratch/$USER
  min_time: 15m
  max_time: 24h
  max_jobs: 500
  purge_days: 60
