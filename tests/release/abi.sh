#!/usr/bin/env bash
# The library still offers all that the record holds, and each header compiles alone.
# Usage: abi.sh LIBRARY [--record]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
here=$(dirname "$0")
include=$here/../../include

for header in "$include"/dowel/*.h; do
    for compiler in 'cc -x c -std=c11' 'c++ -x c++ -std=c++11'; do
        # shellcheck disable=SC2086
        expect 0 $compiler -pedantic-errors -Wall -Wextra -Werror -fsyntax-only -I "$include" "$header"
    done
done

command -v abidw > /dev/null || skip "abigail-tools is not installed"
[ "$(uname -m)" = x86_64 ] || skip "the ABI is recorded for x86-64"
readelf -S "$1" | grep debug_info > /dev/null || skip "comparing the ABI needs debug information"

# libabigail sees no constant of an enum that has no name.
{
    echo '#include <dowel/dowel.h>'
    echo '#include <stdio.h>'
    echo 'int main(void) {'
    echo '#include <dowel/dowel.h>' | cc -E -P -I "$include" - | grep -o 'DOWEL_[A-Z0-9_]*' | sort -u |
        sed 's/.*/printf("& %d\\n", &);/'
    echo '}'
} > "$scratch/constants.c"
expect 0 cc -I "$include" "$scratch/constants.c" -o "$scratch/constants"
"$scratch/constants" > "$scratch/constants.txt"
expect 0 abidw --headers-dir "$include/dowel" --drop-private-types --drop-undefined-syms \
    --suppressions "$here/private.supp" --exported-interfaces-only \
    --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --short-locs \
    --type-id-style hash --out-file "$scratch/libdowel.abi" "$1"
[ "${2:-}" != --record ] || cp "$scratch/libdowel.abi" "$scratch/constants.txt" "$here"

echo "constants that are gone or changed:"
expect 1 grep -v -x -F -f "$scratch/constants.txt" "$here/constants.txt"
compare=(abidiff --no-added-syms "$here/libdowel.abi")
expect 0 "${compare[@]}" "$scratch/libdowel.abi"

echo "a moved field would be seen"
sed "/name='dowel_cache_opts'/,/<\/class-decl>/s/offset-in-bits='64'/offset-in-bits='96'/" \
    "$scratch/libdowel.abi" > "$scratch/broken.abi"
expect failure "${compare[@]}" "$scratch/broken.abi"
shows 'max_bytes.* offset changed'
