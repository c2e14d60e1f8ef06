#!/bin/bash
# Keeps a copy of each run's newest policy in pushed/. Put rsync or an upload here.
set -euo pipefail

checkpoint=$1
run=${checkpoint%/checkpoints/*}
copy=pushed/$(basename "$(dirname "$run")")/$(basename "$run")
mkdir -p "$copy"
cp "$checkpoint/policy.pt" "$copy/"
