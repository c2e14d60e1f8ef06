#!/bin/bash
# Online rollout evaluation of the h=16 policy: one array task for each seed.
# Is success above the baseline of 29.67%?
#SBATCH --job-name=eval_h16_rollout
#SBATCH --account=def-lab_gpu
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G  # 16G was not enough
#SBATCH --time=02:00:00
#SBATCH --gpus=nvidia_h100_80gb_hbm3_1g.10gb:1
#SBATCH --array=0-2
#SBATCH --output=outputs/hpc/logs/%x_%A_%a.out
#SBATCH --error=outputs/hpc/logs/%x_%A_%a.err

set -euo pipefail
cd "${PROJECT_DIR:-$SLURM_SUBMIT_DIR}"
mkdir -p outputs/hpc/logs

module load StdEnv/2023 apptainer/1.4.5

SEED=${SLURM_ARRAY_TASK_ID}
# A stock PyTorch image, and a venv outside it.
IMAGE="$SCRATCH/containers/pytorch.sif"
PYTHON="$SCRATCH/envs/maniskill/bin/python"
RENDER_LIBS="$SCRATCH/render-libs"
NATIVE_LIBS="$SCRATCH/native-libs"
CA_BUNDLE="$SCRATCH/ca-bundle.crt"  # the host's path does not exist in the image
RUNS="${RUNS:-runs/h16}"
DATASET=six_task_h16_collection
CHECKPOINT="$RUNS/seed_${SEED}/best.pt"
OUT="$RUNS/seed_${SEED}/online_rollout.json"

# A MIG slice has no graphics API: physics runs on the slice, and drawing on the CPU.
ICD="$RENDER_LIBS/share/vulkan/icd.d/lvp_icd.x86_64.json"
JOB_TMP="${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/rollout_${SLURM_JOB_ID}"
mkdir -p "$JOB_TMP/xdg" "$JOB_TMP/mesa"
chmod 700 "$JOB_TMP/xdg"

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

echo "seed:       $SEED"
echo "checkpoint: $CHECKPOINT"
echo "dataset:    $DATASET"

apptainer exec --nv -B "$SCRATCH" \
  --env LD_LIBRARY_PATH="$RENDER_LIBS/lib:$NATIVE_LIBS:/.singularity.d/libs" \
  --env VK_ICD_FILENAMES="$ICD" \
  --env VK_DRIVER_FILES="$ICD" \
  --env LIBGL_ALWAYS_SOFTWARE=1 \
  --env LP_NUM_THREADS=1 \
  --env XDG_RUNTIME_DIR="$JOB_TMP/xdg" \
  --env MESA_SHADER_CACHE_DIR="$JOB_TMP/mesa" \
  --env SSL_CERT_FILE="$CA_BUNDLE" \
  --env REQUESTS_CA_BUNDLE="$CA_BUNDLE" \
  "$IMAGE" "$PYTHON" online_rollout.py \
  --checkpoint "$CHECKPOINT" \
  --dataset "$DATASET" \
  --out "$OUT" \
  --device cuda \
  --max-groups 700 \
  --group-batch-size 16 \
  --sim-backend physx_cuda:0 \
  --render-backend cpu

echo "result: $OUT"
