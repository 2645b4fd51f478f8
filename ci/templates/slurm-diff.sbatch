#!/usr/bin/env bash
# Compares two large checkpoints over an array of jobs, then merges their reports:
#   array=$(sbatch --parsable slurm-diff.sbatch EXPECTED ACTUAL)
#   sbatch --dependency="afterany:$array" --wrap "shardcheck merge diff-$array/*.json --html diff.html"
# The merge's exit code is the verdict. It is 3 if a job left no report.
#SBATCH --job-name=shardcheck-diff
#SBATCH --array=1-32
#SBATCH --cpus-per-task=8
#SBATCH --mem=2G
#SBATCH --time=01:00:00
set -euo pipefail

shardcheck diff "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
  --json "diff-$SLURM_ARRAY_JOB_ID/$SLURM_ARRAY_TASK_ID.json"
