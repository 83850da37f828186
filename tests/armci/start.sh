#!/usr/bin/env bash
# A program with the wrong MPI, or under the wrong launcher, says so.
# Usage: start.sh PREFIX DOWEL, where PREFIX_A_on_B is a program for the MPI A, on the layer for B.
# shellcheck source=tests/armci/common.sh
. "$(dirname "$0")/common.sh"
declare -A launchers=([openmpi]=mpirun.openmpi [mpich]=mpiexec.mpich)
declare -A names=([openmpi]='Open MPI' [mpich]=MPICH)
for launcher in "${launchers[@]}"; do
    command -v "$launcher" > /dev/null || skip "$launcher is not installed"
done

for mpis in 'openmpi mpich' 'mpich openmpi'; do
    read -r own other <<< "$mpis"
    right=$1_${own}_on_$own wrong=$1_${own}_on_$other

    mixed="built for ${names[$other]}, but the program is linked with ${names[$own]}"
    expect failure "$wrong" early
    shows "$mixed"
    expect_abort "${launchers[$own]}" -n 2 -- "$wrong"
    shows "$mixed"

    unseen="one of several tasks, but ${names[$own]} does not see their launcher"
    expect_abort "${launchers[$other]}" -n 2 -- "$right"
    shows "$unseen"
    expect failure env SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 "$right"
    shows "$unseen"
    expect_lines '^passed on 1 ranks' 1 env SLURM_STEP_NUM_TASKS=2 "$2" run "$right"

    expect_lines '^passed on 1 ranks' 1 "$right"
    expect_lines '^passed on 1 ranks' 1 env SLURM_NTASKS=2 "$right"
    expect_lines '^passed on 1 ranks' 1 env SLURM_STEP_NUM_TASKS=2 "${launchers[$own]}" -n 1 "$right"
done
expect_abort "$2" run -n 2 -- "$1_openmpi_on_openmpi"
shows 'PMI_SIZE is 2, so this is one of several tasks, but Open MPI does not see'

# MPICH starts alone whatever these say.
while read -r variable value _; do
    expect failure env "$variable=$value" "$1_mpich_on_mpich" < /dev/null
    shows "$variable is $value, so this is one of several tasks"
    expect 0 env "$variable=$((value - 1))" "$1_mpich_on_mpich" < /dev/null
done < <(grep -v '^#' "$(dirname "$0")/../support/several_tasks.txt")
