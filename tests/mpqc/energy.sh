#!/usr/bin/env bash
# Unmodified mpqc computes an MP2 energy through Dowel. Usage: energy.sh PLUGIN RANKS
# Under hosts.sh, it does so across two hosts.
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v mpqc > /dev/null || skip "mpqc is not installed"
command -v mpirun.openmpi > /dev/null || skip "Open MPI is not installed"

cp "$(dirname "$0")/h2o-mp2.in" "$scratch"
launch=(mpirun.openmpi -n)
[ -z "${HOSTS_DIR:-}" ] || launch=("$(realpath "$(dirname "$0")/../support/launch.sh")" mpirun.openmpi)
cd "$scratch"
export OMPI_MCA_mpi_yield_when_idle=1
TIME_LIMIT=300 expect 0 "${launch[@]}" "$2" -x LD_PRELOAD="$1" mpqc \
    -messagegrp '<MPIMessageGrp>:()' -memorygrp '<DowelMemoryGrp>:()' h2o-mp2.in
shows 'Using DowelMemoryGrp for distributed shared memory'
shows "Using MPIMessageGrp for message passing \(number of nodes = $2\)"
awk '/^ *MP2 energy \[au\]:/ { print; error = $NF + 76.230193233467; found = 1 }
     END { exit !(found && error < 1e-9 && error > -1e-9) }' "$out" || fail "the energy is wrong"
