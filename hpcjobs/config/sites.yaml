# Clusters of the Digital Research Alliance of Canada. A user's site file holds the keys of one entry.
fir: &h100
  gpus: [h100, nvidia_h100_80gb_hbm3_1g.10gb, nvidia_h100_80gb_hbm3_2g.20gb, nvidia_h100_80gb_hbm3_3g.40gb]
  purge_days: 60
nibi: *h100
rorqual: *h100
narval:
  gpus: [a100, a100_1g.5gb, a100_2g.10gb, a100_3g.20gb]
  purge_days: 60
trillium:
  gpus: [h100]
  purge_days: 60
