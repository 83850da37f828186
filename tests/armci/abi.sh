#!/usr/bin/env bash
# Dowel's ARMCI headers and library against ARMCI-MPI's installed headers.
# Usage: abi.sh MPI_MODULE INCLUDE_DIR LIBRARY
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
read -r -a mpi < <(pkg-config --cflags "$1")

# describe NAME [FLAG...]: the layouts, and the prototypes as the compiler sees them.
describe() {
    expect 0 cc "${mpi[@]}" "${@:2}" "$(dirname "$0")/layout.c" -o "$scratch/layout"
    "$scratch/layout" > "$scratch/$1.layout"
    echo '#include <armcix.h>' |
        gcc "${mpi[@]}" "${@:2}" -fsyntax-only -aux-info "$scratch/declared" -x c -
    grep -i -E ' \**p?armcix?_[a-z_]+ \(' "$scratch/declared" | sed 's|.*\*/ ||' | sort -u > "$scratch/$1.calls"
}

describe theirs
describe ours -I "$2"
expect 0 diff "$scratch/theirs.layout" "$scratch/ours.layout"
[ "$(wc -l < "$scratch/theirs.calls")" -gt 150 ] || fail "too few prototypes were found"
comm -23 "$scratch/theirs.calls" "$scratch/ours.calls" > "$out"
[ ! -s "$out" ] || fail "these prototypes are missing or differ"

grep -i -o -E 'p?armcix?_[a-z_]+ \(' "$scratch/ours.calls" | tr -d ' (' | sort -u > "$scratch/wanted"
nm -D --defined-only "$3" | awk '{ print $3 }' | sort -u > "$scratch/exported"
expect 0 diff "$scratch/wanted" "$scratch/exported"
