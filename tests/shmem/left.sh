#!/usr/bin/env bash
# One PE goes with status 0, and the others wait. The jobs mostly sleep, so they run side by side.
# Usage: left.sh DOWEL PROGRAM
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
run=("$1" run -n 3 "$2")
jobs=()

# job PART STATUS PATTERN [COUNT]
job() {
    {
        export out=$scratch/$1 # The PE that execs stays until it reads a message there.
        expect "$2" "${run[@]}" "$1"
        shows "${@:3}"
    } &
    jobs+=($!)
}

job left_word 1 '^OpenSHMEM: PE 0: .* PE 1 still waits'
DOWEL_LOG=error job late_pe 0 . 2 # Only the two that are woken print: a long wait is no error.
job left_threads 1 '^OpenSHMEM: PE 0: .* PE 1 still waits'
job left_set 1 '^OpenSHMEM: PE 0: .* PE 1 still waits'
job left_lock 1 '^OpenSHMEM: PE 1: shmem_set_lock: PE 0 has exited .* holding the lock at address 0x'
job left_team 1 '^OpenSHMEM: PE 0: .* PE 1 is in a collective'
job left_barrier 1 '^OpenSHMEM: PE .: .*(PE 1 is in a collective|different collective calls)'
job left_at_once 1 '^OpenSHMEM: PE [12]: .*rank 0'
job left_by_exec 1 '^OpenSHMEM: PE [12]: .*rank 0'
for part in late_thread late_child late_timed_join late_cancel late_relay late_handler late_test; do
    job $part 0 '^woken$' 2
done

status=0
for pid in "${jobs[@]}"; do
    wait "$pid" || status=1
done
exit $status
