#!/usr/bin/env bash
# Usage: interface.sh PLUGIN INTERFACE_PROGRAM
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v mpirun.openmpi > /dev/null || skip "Open MPI is not installed"
plugin=$1 program=$2

# run STATUS RANKS MISUSE
run() {
    expect "$1" mpirun.openmpi -n "$2" -x LD_PRELOAD="$plugin" "$program" "$3" \
        -messagegrp '<MPIMessageGrp>:()' -memorygrp '<DowelMemoryGrp>:()'
}

for ranks in 1 3; do
    run 0 $ranks none
    shows '^node . passed$' $ranks
done
run failure 2 past-the-end
shows '8 bytes at offset 12 pass the end'
run failure 1 negative
shows 'the size -8 is negative'
run failure 1 unmatched
shows 'matches no obtain'
