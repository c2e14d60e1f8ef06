#!/usr/bin/env bash
# Stands in for scontrol and scancel in an array's last task, whose $SLURM_JOB_ID also means the whole array.
# A program that requeues or cancels "its job", as Lightning does, must not take the other seeds with it.
words=()
for word; do
  [[ $word =~ ^([Jj][Oo][Bb][Ii][Dd]=)?$SLURM_JOB_ID$ ]] && word=${BASH_REMATCH[1]}$HPCJOBS_TASK
  words+=("$word")
done
exec "$(readlink "$0.real")" "${words[@]}"
