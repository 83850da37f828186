#!/usr/bin/env bash
# Usage: nwchem.sh dowel|armci-mpi 1|2 [WRAPPER...]
#
# Runs the water dimer once, on two ranks of one node or of two hosts, with the programs that
# `./dev bench nwchem` has linked. Checks the energies, and prints the times. A wrapper, such as a
# profiler, goes around each rank. The job's folder is build/nwchem-RUNTIME-HOSTS.
set -euo pipefail
top=$(realpath "$(dirname "$0")/..")

case ${1:-},${2:-} in
dowel,[12]) runtime=Dowel ;;
armci-mpi,[12]) runtime=ARMCI-MPI ;;
*)
    echo "Usage: nwchem.sh dowel|armci-mpi 1|2 [WRAPPER...]" >&2
    exit 2
    ;;
esac
if [ ! -x "$top/build/nwchem/bin/nwchem-$1" ]; then
    echo "There is no nwchem-$1 yet: run ./dev bench nwchem" >&2
    exit 1
fi

where='on one node'
launch=(mpirun.openmpi --timeout 600 --bind-to none -n 2)
if [ "$2" = 2 ]; then
    [ -n "${HOSTS_DIR:-}" ] || exec "$top/tests/support/hosts.sh" 2 "$0" "$@"
    where='across two hosts'
    launch+=(-H 'host0,host1' --mca osc pt2pt --mca pml ob1)
fi
# shellcheck source=tests/support/mpi_env.sh
. "$top/tests/support/mpi_env.sh"
# shellcheck source=/dev/null
. "$top/build/nwchem/env.sh"

# Files of an earlier run would give this one a better first guess.
job=$top/build/nwchem-$1-$2
rm -rf "$job"
mkdir "$job"
cd "$job"

start=$(date +%s%N)
if ! "${launch[@]}" "${@:3}" "$top/build/nwchem/bin/nwchem-$1" "$top/bench/water-dimer.nw" \
    < /dev/null > output; then
    echo "NWChem failed on $runtime; see $job/output" >&2
    exit 1
fi
awk -v runtime="$runtime" -v where="$where" -v whole_ns=$(($(date +%s%N) - start)) \
    -f "$top/bench/nwchem.awk" "$job/output"
