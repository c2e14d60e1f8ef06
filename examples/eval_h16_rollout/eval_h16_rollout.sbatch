#!/usr/bin/env bash
# eval_h16_rollout, rendered by hpcjobs. From the project's folder, run it with sbatch, or with bash.
#SBATCH --job-name=eval_h16_rollout
#SBATCH --account=def-lab_gpu
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=02:00:00
#SBATCH --gpus=nvidia_h100_80gb_hbm3_1g.10gb:1
#SBATCH --array=0-2
#SBATCH --output=outputs/hpc/logs/%x_%A_%a.out
#SBATCH --error=outputs/hpc/logs/%x_%A_%a.err
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
# shellcheck disable=SC1003,SC1090,SC1091,SC2016,SC2153,SC2154
set -euo pipefail
[[ $0 == /* ]] && script=$0 || script=$PWD/$0
while [[ ${1:-} == --set ]]; do export "${2?}" && shift 2; done  # Some sites pass on no environment.
cd "${PROJECT_DIR:-${SLURM_SUBMIT_DIR:-.}}"

export HPCJOBS_ROOT=${HPCJOBS_ROOT:-outputs/hpc}
export HPCJOBS_IMAGE=${HPCJOBS_IMAGE:-"/scratch/${USER}/containers/pytorch.sif"}
export HPCJOBS_CONTAINER_PYTHON=${HPCJOBS_CONTAINER_PYTHON:-"/scratch/${USER}/envs/maniskill/bin/python"}
export HPCJOBS_RENDER_LIBS=${HPCJOBS_RENDER_LIBS:-"/scratch/${USER}/render-libs"}
export HPCJOBS_NATIVE_LIBS=${HPCJOBS_NATIVE_LIBS:-"/scratch/${USER}/native-libs"}
export HPCJOBS_CA_BUNDLE=${HPCJOBS_CA_BUNDLE:-"/scratch/${USER}/ca-bundle.crt"}

# Called for each run, with HPCJOBS_SEED, HPCJOBS_OUT and HPCJOBS_TMP (on the node, removed afterwards) set.
job() {
  set +u  # Modules and activation scripts read unset variables.
  if [[ -n $SLURM_JOB_ID ]] || type module >/dev/null 2>&1; then
    module load StdEnv/2023 apptainer/1.4.5
  fi
  unset PYTHONPATH PYTHONHOME
  set -u

  options=(--nv --no-eval --pwd "$HPCJOBS_CODE" --bind "$HPCJOBS_CA_BUNDLE")
  # The folders of the project, the runs, the venv and every path in the config.
  export APPTAINER_MOUNT=$HPCJOBS_MOUNTS APPTAINER_TMPDIR=$HPCJOBS_TMP
  type apptainer >/dev/null 2>&1 || apptainer() { as_singularity "$@"; }
  export HPCJOBS_PYTHON=$HPCJOBS_CONTAINER_PYTHON
  [[ $HPCJOBS_PYTHON != */* ]] || export APPTAINERENV_PREPEND_PATH=${HPCJOBS_PYTHON%/*}
  export APPTAINERENV_PYTHONNOUSERSITE=1  # Or the host's ~/.local would come before the image's packages.
  export APPTAINERENV_LD_LIBRARY_PATH=$HPCJOBS_RENDER_LIBS/lib:$HPCJOBS_NATIVE_LIBS:/.singularity.d/libs
  export APPTAINERENV_SSL_CERT_FILE=$HPCJOBS_CA_BUNDLE
  export APPTAINERENV_REQUESTS_CA_BUNDLE=$HPCJOBS_CA_BUNDLE
  # A MIG slice has no graphics API, so frames are drawn on the CPU.
  icd=$HPCJOBS_RENDER_LIBS/share/vulkan/icd.d/lvp_icd.x86_64.json
  mkdir -m 700 "$HPCJOBS_TMP/xdg" "$HPCJOBS_TMP/mesa"
  export APPTAINERENV_HPCJOBS_RENDER=software
  export APPTAINERENV_VK_ICD_FILENAMES=$icd
  export APPTAINERENV_VK_DRIVER_FILES=$icd
  export APPTAINERENV_LIBGL_ALWAYS_SOFTWARE=1
  export APPTAINERENV_LP_NUM_THREADS=1
  export APPTAINERENV_XDG_RUNTIME_DIR=$HPCJOBS_TMP/xdg
  export APPTAINERENV_MESA_SHADER_CACHE_DIR=$HPCJOBS_TMP/mesa
  export APPTAINERENV_OMP_NUM_THREADS=1
  export APPTAINERENV_OPENBLAS_NUM_THREADS=1
  export APPTAINERENV_MKL_NUM_THREADS=1
  # A program might take these for its share of the work.
  unset SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_MAX SLURM_ARRAY_TASK_STEP SLURM_ARRAY_TASK_ID SLURM_ARRAY_JOB_ID
  repair_lighting apptainer exec "${options[@]}" "$HPCJOBS_IMAGE"  # Or lavapipe would draw most things unlit.

  echo "seed: $HPCJOBS_SEED"
  printf 'runs: %s\n' runs/h16
  printf 'checkpoint: %s\n' "runs/h16/seed_${HPCJOBS_SEED}/best.pt"
  printf 'dataset: %s\n' six_task_h16_collection
  printf 'result: %s\n' "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"
  # Slurm sends TERM to every process. This shell absorbs the second one that Apptainer passes on.
  outlast=(/bin/sh -c "$hpcjobs_report_usage"'; trap : TERM INT; "$@"; exit' sh)
  apptainer exec "${options[@]}" "$HPCJOBS_IMAGE" "${outlast[@]}" "${HPCJOBS_PYTHON}" online_rollout.py \
    --checkpoint "runs/h16/seed_${HPCJOBS_SEED}/best.pt" \
    --dataset six_task_h16_collection \
    --out "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json" \
    --device cuda \
    --max-groups 700 \
    --group-batch-size 16 \
    --sim-backend physx_cuda:0 \
    --render-backend cpu
  printf 'result: %s\n' "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"
}

if [[ ${1:-} == --job ]]; then
  source "$HPCJOBS_TMP/.hpcjobs/job.sh"  # Unpacked from the supervisor. It defines the functions that `job` uses, and calls it.
  exit
fi

# The supervisor records each run, passes on signals, and restarts it. `submit` keeps a copy with the records.
supervisor=.hpcjobs/supervisor-f08971385e9b45dd.pyz
copy=${HPCJOBS_RECORDS:-$HPCJOBS_ROOT/records}/eval_h16_rollout/scripts/${supervisor##*/}
[[ -s $supervisor || ! -s $copy ]] || supervisor=$copy
[[ -s $supervisor ]] || { echo "$PWD/$supervisor is missing or empty. Submit from the project's folder, or render again and commit that file." >&2; exit 1; }
export PWD
exec python3 -I -S "$supervisor" "$script" "$@" 3<<'HPCJOBS_TABLE'
{
  "supervisor": {
    "cpus": 4, "time_limit": 7200, "grace": 120, "environment_digest": "75dcab7c110cb0cd", "gpus": 1, "max_mem_mb": 131072, "container": true,
    "settings": {"modules": "StdEnv/2023 apptainer/1.4.5"}
  },
  "defaults": {
    "job": "eval_h16_rollout",
    "params": {
      "runs": "runs/h16", "checkpoint": "runs/h16/seed_{{ seed }}/best.pt", "dataset": "six_task_h16_collection",
      "result": "runs/h16/seed_{{ seed }}/online_rollout.json"
    },
    "values": {
      "runs": "runs/h16", "checkpoint": "runs/h16/seed_{{ seed }}/best.pt", "dataset": "six_task_h16_collection",
      "result": "runs/h16/seed_{{ seed }}/online_rollout.json"
    },
    "inputs": ["runs/h16/seed_${HPCJOBS_SEED}/best.pt", "six_task_h16_collection"],
    "result": "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json", "metric": "_held_out.pass1",
    "paths": ["runs/h16", "runs/h16/seed_${HPCJOBS_SEED}/best.pt", "six_task_h16_collection", "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"],
    "named_files": ["online_rollout.py", "runs/h16/seed_${HPCJOBS_SEED}/online_rollout.json"]
  },
  "groups": [{"group": "2c06d0ce45f7", "rows": {"0-2": "0-2"}}]
}
HPCJOBS_TABLE
