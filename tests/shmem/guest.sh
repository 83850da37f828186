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
