#!/usr/bin/env bash
# The layer keeps the rules of docs/embedding.md. Usage: guest.sh DOWEL PROGRAM
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
run=("$1" run -n 2)
program=$2

echo "its thread has a stack, a policy and CPUs of its own"
if (ulimit -s 4000000) 2> /dev/null; then
    expect 0 "${run[@]}" bash -c 'ulimit -s 4000000 -v 3000000 && exec "$@"' - "$program"
fi
expect 0 "${run[@]}" "$program" bound

echo "a cancelled thread finishes its calls"
SHMEM_DEBUG=1 SHMEM_INFO=1 expect 0 "${run[@]}" "$program" cancel
expect 1 "${run[@]}" "$program" cancel_mistake
shows 'does not hold'
expect 7 "${run[@]}" "$program" cancel_exit

echo "after pthread_exit in the main thread, a PE exits with its last thread"
expect 0 "${run[@]}" "$program" leave
shows '^goodbye$' 2
expect 1 "${run[@]}" "$program" leave_waiter
shows 'PE 1 still waits'
