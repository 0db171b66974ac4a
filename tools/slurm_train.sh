#!/usr/bin/env bash
# From the repository root: sbatch --nodes 2 --gpus-per-node 4 tools/slurm_train.sh CONFIG [train.py options]
# The run saves a checkpoint on Slurm's SIGTERM, and resumes from it when the job is requeued.
#SBATCH --job-name=dpobs
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --requeue
set -euo pipefail
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR NNODES=$SLURM_JOB_NUM_NODES PORT=$((20000 + SLURM_JOB_ID % 10000))
# Since Slurm 22.05, srun does not always inherit --cpus-per-task, and the workers would share one core.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    bash -c 'NODE_RANK=$SLURM_NODEID exec tools/dist_train.sh "$1" "${SLURM_GPUS_ON_NODE:-1}" "${@:2}" --resume' _ "$@"
