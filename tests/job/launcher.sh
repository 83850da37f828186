#!/usr/bin/env bash
# One binary under a launcher.
# Usage: launcher.sh LAUNCHER RANK_PROGRAM [MPI_RANK_PROGRAM]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"

read -r -a launcher <<< "$1"
command -v "${launcher[0]}" > /dev/null || skip "${launcher[0]} is not installed"

expect 0 "${launcher[@]}" -n 1 "$2"
shows '^rank 0 of 1: sum 1$'
expect 0 "${launcher[@]}" -n 5 "$2" twice
for rank in 0 1 2 3 4; do
    shows "^rank $rank of 5: sum 15$" 2
done
expect 0 "${launcher[@]}" -n 2 "$2" thread_exit
expect 0 "${launcher[@]}" -n 2 "$2" worker_exit
shows '^rank . of 2: sum 3$' 2
expect failure "${launcher[@]}" -n 3 "$2" crash
# Repeated, because a launcher that guesses at this is right most of the time.
for _ in $(seq "${QUITS:-1}"); do
    expect failure "${launcher[@]}" -n 3 "$2" quit
    shows 'sum' 0
done

if [ $# -gt 2 ]; then
    expect 0 "${launcher[@]}" -n 3 "$3" twice
    shows '^rank . of 3: sum 6$' 6
    expect 0 "${launcher[@]}" -n 3 "$3" launcher
    shows '^rank . of 3: sum 6$' 3
fi
