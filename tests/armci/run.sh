#!/usr/bin/env bash
# The ARMCI and GA programs under one MPI: on 1 to 4 ranks, or under hosts.sh across two hosts.
# Usage: run.sh LAUNCHER PREFIX, where each program is PREFIX_name. Only the first must exist.
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v "$1" > /dev/null || skip "$1 is not installed"
launch=("$1" -n) counts=(1 2 3 4) seed=${DOWEL_TEST_SEED:-20261225}
[ -z "${HOSTS_DIR:-}" ] || launch=("$(dirname "$0")/../support/launch.sh" "$1") counts=(4)
export OMPI_MCA_mpi_yield_when_idle=1
echo "DOWEL_TEST_SEED=$seed"

for count in "${counts[@]}"; do
    for name in calls ga fortran; do
        if [ "$name" != calls ] && [ ! -x "$2_$name" ]; then
            echo "skipped: $name needs libglobalarrays-dev, ScaLAPACK and gfortran"
            continue
        fi
        TIME_LIMIT=120 expect_lines "^passed on $count ranks" 1 "${launch[@]}" "$count" "$2_$name"
        [ "$name" != calls ] || shows '^\[0\] ARMCI Error: ARMCI_Malloc of 35184372088832 bytes failed'
    done
done

if [ -x "$2_random_reference" ]; then
    # MPICH spins, so ARMCI-MPI crawls with more ranks than cores.
    for count in "${counts[@]}"; do
        [ "$1" = mpirun.openmpi ] || [ "$count" -le "$(nproc)" ] || continue
        OMPI_MCA_osc=pt2pt TIME_LIMIT=200 expect_lines '^digest' "$count" \
            "${launch[@]}" "$count" "$2_random_reference" "$seed"
        grep '^digest' "$out" > "$scratch/wanted"
        expect_lines '^digest' "$count" "${launch[@]}" "$count" "$2_random" "$seed"
        grep '^digest' "$out" | diff - "$scratch/wanted" || fail "the runtimes differ on $count ranks"
    done
else
    echo "skipped: the random sequence needs libarmci-mpi-dev"
fi

# Output that comes just before an abort can be lost in the launcher, so the ranks keep it.
mistake() {
    : > "$scratch/said"
    # shellcheck disable=SC2016
    expect failure "${launch[@]}" 2 sh -c 'exec "$0" "$1" 2>> "$2"' "$2_calls" "$1" "$scratch/said"
    cp "$scratch/said" "$out"
}
mistake address "$2"
shows "^\[0\] ARMCI Error: ARMCI_Get: the 8 bytes at 0x1000 are in no allocation of rank 1's"
mistake length "$2"
shows "ARMCI_Put: the 24 bytes at 0x[0-9a-f]+ pass the end of rank 1's allocation of 16 bytes"
mistake rank "$2"
shows 'ARMCI_Put: rank 2 is not in the group'
