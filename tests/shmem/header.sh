#!/usr/bin/env bash
# The headers are strict C99, C11 and C++, take no name of the program's, and match the library.
# Usage: header.sh COMPILER INCLUDE_FOLDER LIBRARY
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
compile=("$1" -I"$2" -Wall -Wextra -Wundef -pedantic -Werror)

printf '#include <%s.h>\n' stddef stdint > "$scratch/base.c"
{
    cat "$scratch/base.c"
    printf '#define %s !\n' size uint ulong int8 dest pe team put mem T N X A
    printf '#include <%s.h>\n' shmem pshmem shmemx mpp/shmem mpp/pshmem mpp/shmemx
} > "$scratch/all.c"
for standard in c99 c11; do
    expect 0 "${compile[@]}" -std=$standard -fsyntax-only "$scratch/all.c"
done
if "$1" -x c++ -fsyntax-only "$scratch/base.c" 2> /dev/null; then
    expect 0 "${compile[@]}" -x c++ -std=c++11 -fsyntax-only "$scratch/all.c"
fi

macros() {
    "${compile[@]}" -std=c11 -E -dM "$@" | awk '{ sub(/\(.*/, "", $2); print $2 }' | sort
}
comm -13 <(macros "$scratch/base.c") <(macros -include pshmem.h "$scratch/base.c") > "$out"
shows '^(_?SHMEM_|SHMEMI_|shmem_)' "$(wc -l < "$out")"

"${compile[@]}" -std=c99 -E -P "$scratch/all.c" |
    grep -oE '\bp?(shmem_[a-z0-9_]+|sh(malloc|memalign|realloc|free)|start_pes|_my_pe|_num_pes) ?\(' |
    tr -d ' (' | sort > "$scratch/declared"
nm -D --defined-only "$3" | awk '$2 == ($3 ~ /^p/ ? "T" : "W") { print $3 }' | sort > "$scratch/defined"
expect 0 diff "$scratch/declared" "$scratch/defined"
