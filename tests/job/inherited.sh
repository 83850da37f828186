#!/usr/bin/env bash
# A launcher's variables, in processes that they were not meant for.
# Usage: inherited.sh DOWEL RANK_PROGRAM [OPEN_MPI_RANK_PROGRAM MPICH_RANK_PROGRAM]
# The single quotes below are for the ranks' shells to expand.
# shellcheck disable=SC2016
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
dowel=$1
export RANK=$2 DOWEL=$1
cases=$(realpath "$(dirname "$0")/../support/several_tasks.txt")
cd "$scratch"

echo "one of several tasks, under a launcher that Dowel cannot use"
while read -r variable value remedy; do
    expect 3 env "$variable=$value" "$RANK"
    shows "$variable is $value, so this is one of several tasks.*$remedy"
    expect 0 env "$variable=$((value - 1))" "$RANK"
    expect 0 env "$variable=$value" "$dowel" run "$RANK" < /dev/null
done < <(grep -v '^#' "$cases")
expect 0 env SLURM_NTASKS=4 "$RANK"

[ $# = 4 ] || skip "Open MPI and MPICH are not both installed"

# with_child PARENT LAUNCHER...
with_child() {
    echo "a child of $1, under ${*:2}"
    rm -f ended
    expect 0 "${@:2}" -n 2 "$1" parent '"$RANK"; "$DOWEL" run "$RANK"
        ({ sleep 0.1; "$RANK"; touch ended; } &)
        until [ -e ended ]; do sleep 0.02; done'
    shows 'inherited.*start it with `dowel run`' 2
    shows '^rank 0 of 1: sum 1$' 1
    shows '^rank . of 2: sum 3$' 2
}
with_child "$RANK" "$dowel" run
with_child "$RANK" mpirun.openmpi
with_child "$3" mpirun.openmpi
with_child "$4" mpiexec.mpich
with_child "$RANK" mpirun.openmpi -n 1 mpiexec.mpich

echo "a script around the rank is no rank, even with an MPI preloaded"
preload() { ldd "$1" | awk '/libmpi(ch)?\.so/ { print "LD_PRELOAD=" $3 }'; }
expect 0 mpirun.openmpi -n 2 env "$(preload "$3")" sh -c '"$RANK"; true'
shows '^rank . of 2: sum 3$' 2
expect 0 mpiexec.mpich -n 2 env "$(preload "$4")" sh -c '"$RANK"; true'
shows '^rank . of 2: sum 3$' 2

echo "of two launchers, the inner one counts"
for pair in 'mpirun.openmpi mpiexec.mpich' 'mpiexec.mpich mpirun.openmpi'; do
    expect 0 "${pair% *}" -n 1 "${pair#* }" -n 3 "$RANK"
    shows '^rank . of 3: sum 6$' 3
done
