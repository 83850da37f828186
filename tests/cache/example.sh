#!/usr/bin/env bash
# The example copies files whole. Usage: example.sh URING_COPY
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
cd "$scratch"

: > from
"$1" from to > "$out" 2>&1 || ! grep -q 'no io_uring' "$out" || skip "this kernel gives no io_uring"
for bytes in 0 1 262144 20000001; do
    head -c $bytes /dev/urandom > from
    expect 0 "$1" from to
    shows "^$bytes bytes"
    cmp from to || fail "the copy of $bytes bytes differs"
done
expect 1 "$1" absent to
expect 1 "$1" from from
cmp from to || fail "a failed copy changed a file"
