#!/usr/bin/env bash
# Mistakes, deaths, early exits and settings, under `dowel run`.
# Usage: endings.sh DOWEL PROGRAM
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
run=("$1" run -n)
program=$2

# mistake PART MESSAGE
mistake() {
    expect 1 "${run[@]}" 2 "$program" "$1"
    shows "^OpenSHMEM: $2"
}

mistake stack 'PE 1: shmem_long_p: address 0x[0-9a-f]+ on PE 0 is not symmetric'
mistake pe 'PE 1: shmem_long_atomic_inc: there is no PE 2 for address 0x'
mistake overrun 'PE 1: shmem_long_iget: .* at address 0x[0-9a-f]+ on PE 0 pass the end'
mistake misaligned 'PE 1: shmem_long_atomic_inc: address 0x[0-9a-f]+ on PE 0: '
mistake wait 'PE 1: shmem_long_wait_until: address .* is not symmetric'
mistake free 'PE 1: shmem_free: address .* is not a block'
mistake unlock 'PE 1: shmem_clear_lock: this PE does not hold'
mistake set 'PE 1: shmem_barrier: the active set .* is not among'
mistake early 'shmem_long_p: called before shmem_init'
mistake late 'PE .: shmem_calloc: called after shmem_finalize'

# The PEs end by themselves, and not at the launcher's hand.
expect failure "${run[@]}" 5 "$program" die
shows '^OpenSHMEM: PE [0-3]: ' 4
shows '^unflushed [0-3]' 4
for status in 0 7; do
    expect $status "${run[@]}" 5 "$program" exit $status
    shows '^unflushed' 5
    shows '^goodbye' 1
    shows 'OpenSHMEM|killing|aborted' 0
done
expect 3 "${run[@]}" 3 "$program" all_exit 3
shows 'OpenSHMEM' 0
expect 4 "$program" exit 4

expect 0 "${run[@]}" 3 "$program" again
shows '^read 7$' 2
shows '^goodbye$' 3

SMA_VERSION=1 expect 0 "${run[@]}" 2 "$program"
shows '^Dowel .*OpenSHMEM 1.5$' 1
SHMEM_INFO=1 SHMEM_DEBUG=1 SHMEM_SYMMETRIC_SIZE=3.1Mb SMA_SYMMETRIC_SIZE=bad expect 0 "$program"
shows '^SHMEM_(VERSION|INFO|SYMMETRIC_SIZE|DEBUG) ' 4
shows ': 3252224 bytes of symmetric heap' 1
for size in '3145728 ' 3145728B '3145728 bytes ' '3 M' $' 3\tMiB\r'; do
    SHMEM_DEBUG=1 SHMEM_SYMMETRIC_SIZE=$size expect 0 "$program"
    shows ': 3145728 bytes of symmetric heap' 1
done
SHMEM_SYMMETRIC_SIZE=' ' expect 0 "$program"
SHMEM_SYMMETRIC_SIZE=1000t expect 0 "$program"
shows 'no room for the 1099511627776000 bytes'
for size in bad -1 3x nan '3 4' '3 bits' '3 b m' B; do
    SMA_SYMMETRIC_SIZE=$size expect 1 "$program"
    shows "SYMMETRIC_SIZE is \"$size\""
done
