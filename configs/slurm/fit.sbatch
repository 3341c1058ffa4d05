#!/bin/bash
# Train with DDP on the whole allocation, and go on after the time limit or a pre-emption:
#   sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 configs/slurm/fit.sbatch --config configs/stl10.yaml
# Submit it from the environment that has fracsrf_pl, or set PYTHON to that environment's interpreter.
#SBATCH --job-name=fracsrf
#SBATCH --ntasks-per-node=1
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit this from sbatch.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"
export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$SRUN_CPUS_PER_TASK}"
exec srun --kill-on-bad-exit=1 "${PYTHON:-python}" -m fracsrf_pl fit "$@"
