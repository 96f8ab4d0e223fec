#!/bin/bash
# One rank for each GPU. Keep --ntasks-per-node equal to --gpus-per-node.
#
#     sbatch [SBATCH OPTIONS] slurm/rank-per-gpu.sbatch JOB [OPTIONS OF hpcmix run]
#
# hpcmix must be on the PATH. With Open MPI, set SLURM_MPI_TYPE=pmix.
#SBATCH --job-name=hpcmix
#SBATCH --nodes=2
#SBATCH --gpus-per-node=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --time=1:00:00
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300
#SBATCH --requeue

# On the warning, or on preemption, the ranks save a checkpoint and requeue the job.
export HPCMIX_REQUEUES=${HPCMIX_REQUEUES:-20}
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}
# If a rank dies, the rest are killed 10 s later.
exec srun --export=ALL --kill-on-bad-exit=0 --wait=10 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    hpcmix run "$@"
