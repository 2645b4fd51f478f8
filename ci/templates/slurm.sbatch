#!/usr/bin/env bash
# Checks NCCL across two machines. Submit it from a folder that both see: sbatch slurm.sbatch
#SBATCH --job-name=shardcheck
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00
set -euo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

srun shardcheck run subjects.py --cluster --ranks nccl --world 2,4 \
  --require 'nccl,world>=4,split' --json report.json --junit report.xml
