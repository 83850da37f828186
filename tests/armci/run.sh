#!/usr/bin/env bash
# The ARMCI and GA programs under one MPI: on 1 to 4 ranks, or under hosts.sh across two hosts.
# Usage: run.sh LAUNCHER PREFIX, where each program is PREFIX_name. GA's may be missing.
# shellcheck source=tests/armci/common.sh
. "$(dirname "$0")/common.sh"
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

for name in groups handles order threads unaligned; do
    for count in "${counts[@]}"; do
        TIME_LIMIT=120 expect_lines "^passed on $count ranks" 1 "${launch[@]}" "$count" "$2_$name"
    done
done

# It makes thousands of collective calls, which crawl where ranks outnumber cores.
[ -n "${HOSTS_DIR:-}" ] || TIME_LIMIT=120 expect_lines "^passed on 2 ranks" 1 "${launch[@]}" 2 "$2_many"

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

expect_abort "${launch[@]}" 2 -- "$2_calls" address
shows "^\[0\] ARMCI Error: ARMCI_Get: the 8 bytes at 0x1000 are in no allocation of rank 1's"
expect_abort "${launch[@]}" 2 -- "$2_calls" length
shows "ARMCI_Put: the 24 bytes at 0x[0-9a-f]+ pass the end of rank 1's allocation of 16 bytes"
expect_abort "${launch[@]}" 2 -- "$2_calls" rank
shows 'ARMCI_Put: rank 2 is not in the group'
expect_abort "${launch[@]}" 2 -- "$2_calls" free
shows 'ARMCI_Free: .*different'
