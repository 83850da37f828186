#!/usr/bin/env bash
# Under an MPI's launcher: beside that MPI, and ending the job from one PE.
# Usage: launcher.sh LAUNCHER PROGRAM
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v "$1" > /dev/null || skip "$1 is not installed"

for order in mpi_first mpi_second; do
    expect 0 "$1" -n 2 "$2" $order
    shows '^2 PEs, whose ranks add up to 1$' 2
done
for status in 0 7; do
    expect $status "$1" -n 2 "$2" exit $status
    shows 'unflushed' 2
    shows 'OpenSHMEM' 0
done
# PMIx has a thread even in a job of one PE.
expect 0 "$1" -n 1 "$2" thread_exit
expect 0 "$1" -n 2 "$2" threads_exit
