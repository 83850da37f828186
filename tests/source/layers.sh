#!/bin/bash
# Folders include only downward, and integrations and examples use only the public API.
# Usage: layers.sh [ROOT]. With a root it checks that tree. Without one it checks this tree, and
# then that each kind of violation is caught.
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"

# From the top down. Folders on one line are one layer, and may include each other.
layers='
share
gmem gmem/part
lock
job
coll
net net/local net/ofi net/peers
shm
boot
gpu
pool
hooks
cache
domain
simd
os
util'

# Prints each violation in the tree that is the working directory.
violations() {
    # shellcheck disable=SC2016
    find src cli bench integrations examples -type f \( -name '*.[ch]' -o -name '*.cc' \) -print0 |
        sort -z | LAYERS=$layers xargs -0 awk '
        function folder_of(path) { return sub(/\/[^\/]*$/, "", path) ? path : "" }
        function report(text) { print FILENAME ":" FNR ": " text }

        BEGIN {
            for (i = split(ENVIRON["LAYERS"], lines, "\n"); i; i--)
                for (j = split(lines[i], names, " "); j; j--)
                    depth[names[j]] = i
        }
        FNR == 1 {
            in_src = FILENAME ~ /^src\//
            is_client = FILENAME ~ /^(integrations|examples)\//
            from = in_src ? folder_of(substr(FILENAME, 5)) : ""
            if (in_src && !(from in depth))
                report("src/" from " is not a known layer")
        }
        is_client && /(^|[^A-Za-z0-9_])(dw|DW)_[A-Za-z]/ { report("uses an internal name") }
        /^[ \t]*#[ \t]*include[ \t]*["<]/ {
            split($0, pieces, /["<>]/)
            header = pieces[2]
            to = folder_of(header)
            # Angle brackets reach src too, but <net/if.h> is not in it.
            ours = /include[ \t]*"/ || system("test -e src/" header) == 0
            if (!ours)
                next
            if (header ~ /\.\.\// && (in_src || header ~ /src\//))
                report("includes " header " by a relative path")
            else if (is_client && to in depth)
                report("includes the internal " header)
            else if (header == "net/state.h" && from !~ /^net(\/|$)/)
                report("includes net/state.h, which is private to src/net")
            else if (in_src && !(to in depth))
                report("includes " header ", which is in no known layer")
            else if (in_src && from in depth && depth[to] < depth[from])
                report("includes " header ", which is above it")
        }'
}

if [ $# -gt 0 ]; then
    cd "$1"
    violations > "$scratch/found"
    cat "$scratch/found"
    [ ! -s "$scratch/found" ]
    exit
fi

expect 0 "$0" "$(dirname "$0")/../.."

# check STATUS FILE LINE: a tree whose one source is that line.
check() {
    local tree=$scratch/tree
    rm -rf "$tree"
    mkdir -p "$tree"/{src/pool,cli,bench,integrations,examples,"$(dirname "$2")"}
    touch "$tree/src/pool/pool.h"
    echo "$3" > "$tree/$2"
    expect "$1" "$0" "$tree"
}

check 0 src/pool/a.c '#include "cache/cache.h"'
check 0 src/net/ofi/a.c '#include "net/state.h"'
check 0 src/os/a.c '#include <net/if.h>'
check 1 src/cache/a.c '#include "pool/pool.h"'
shows '^src/cache/a.c:1: includes pool/pool.h, which is above it$'
check 1 src/cache/a.c '#include <pool/pool.h>'
shows 'above it'
check 1 src/cache/a.c '#include "../pool/pool.h"'
shows 'relative path'
check 1 src/cache/a.c '#include "extra/a.h"'
shows 'in no known layer'
check 1 src/cache/extra/a.c 'int a;'
shows 'src/cache/extra is not a known layer'
for file in src/gmem/a.c cli/a.c; do
    check 1 $file '#include "net/state.h"'
    shows 'private to src/net'
done
check 1 examples/a.c '#include "util/error.h"'
shows 'includes the internal'
check 1 integrations/b/a.cc 'uint64_t dw_now(void);'
shows 'internal name'
