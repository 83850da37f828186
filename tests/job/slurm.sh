#!/usr/bin/env bash
# Under a real Slurm, several tasks are one job, or fail and name the option to use.
# Usage, under support/slurm.sh: slurm.sh DOWEL RANK_PROGRAM COUNTED_RANK_PROGRAM [OPENSHMEM_PROGRAM]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
dowel=$1 rank=$2 gather=$(realpath "$(dirname "$0")/gather.sh")
cd "$scratch"

one_job() {
    expect 0 "$@" "$rank"
    shows '^rank . of 4: sum 10$' 4
}

refused() {
    expect failure "$@"
    shows 'SLURM_STEP_NUM_TASKS is 4.*srun --mpi=pmix or srun --mpi=pmi2'
    shows 'sum|^2 ranks' 0
}

alone() {
    expect 0 "${@:2}" "$rank"
    shows '^rank 0 of 1: sum 1$' "$1"
}

# batch_runs_alone [LAUNCHER...]: a batch script does, also if a task of that launcher submits it.
batch_runs_alone() {
    rm -f batch
    # shellcheck disable=SC2016
    expect 0 "$@" sh -c '[ "${SLURM_PROCID:-0}" != 0 ] || sbatch -n4 -o batch --wrap "$0"' "'$rank'"
    eventually test -s batch
    expect 0 cat batch
    shows '^rank 0 of 1: sum 1$' 1
}

has_plugin() {
    srun --mpi=list 2>&1 | grep -w "$1" > /dev/null && return
    echo "skipped: this Slurm has no $1 plug-in"
    return 1
}

echo "plain srun"
refused srun -N2 -n4 "$rank"
refused srun -N2 -n4 "$dowel" bench --quick
expect 0 srun -N2 -n4 "$dowel" info
shows '^launcher .*--mpi=pmix' 4
if has_plugin cray_shasta; then
    refused srun --mpi=cray_shasta -N2 -n4 "$rank"
fi

echo "single processes run alone"
alone 1 srun -n1
alone 1 salloc -Q -n4
alone 4 srun -N2 -n4 "$dowel" run
batch_runs_alone
batch_runs_alone srun -n2
if command -v script > /dev/null; then
    expect 0 script -q -e -c 'srun --pty -n4 bash --norc' /dev/null <<< "'$rank'; exit"
    shows 'rank 0 of 1: sum 1' 1
    refused script -q -e -c "srun --pty -n4 '$rank'" /dev/null < /dev/null
fi

echo "srun's plug-ins, and other launchers whose daemons srun starts with them"
for plugin in pmi2 pmix; do
    has_plugin $plugin || continue
    one_job srun --mpi=$plugin -N2 -n4
    if [ $# -gt 3 ]; then
        expect 0 srun --mpi=$plugin -N2 -n4 "$4"
        shows '^PE . of 4: sum 10$' 4
    fi
    expect failure srun --mpi=$plugin -K -N2 -n4 "$rank" crash
    expect 0 srun --mpi=$plugin -N2 -n4 "$dowel" check pairs
    shows '^(launcher +PMI.*slurmstepd|ranks +4 on |result +ok)' 3
    one_job srun --mpi=$plugin -n1 "$dowel" run -n 4
    batch_runs_alone srun --mpi=$plugin -n2
    refused salloc -Q -N1 -n4 srun --mpi=$plugin -n1 srun --overlap --mpi=none -n4 "$rank"
    for launcher in mpiexec.mpich mpirun.openmpi; do
        command -v $launcher > /dev/null || continue
        SLURM_MPI_TYPE=$plugin one_job salloc -Q -N2 -n4 $launcher -n 4
    done
done

if has_plugin pmix; then
    echo "srun inside another step"
    one_job salloc -Q -N1 -n4 srun --mpi=pmix -n1 srun --overlap --mpi=pmi2 -n4
    one_job salloc -Q -N1 -n4 srun --mpi=pmi2 -n1 srun --overlap --mpi=pmix -n4
fi

"$gather" "$3" 1 srun --mpi=pmi2 -N2
