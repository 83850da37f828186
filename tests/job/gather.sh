#!/usr/bin/env bash
# Through PMI-1, one rank of each host fetches the entries, and a failure still reaches all.
# Usage: gather.sh COUNTED_RANK_PROGRAM HOSTS LAUNCHER [OPTION...]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v "$3" > /dev/null || skip "$3 is not installed"
ranks=12 hosts=$2
job=("${@:3}" -n "$ranks" "$1")

# fetched TABLES: in each allgather, every rank gets one entry, and that many get all. The others
# map what those have got.
fetched() {
    shows '^joined' $ranks
    awk -v each=$((ranks + $1 * ranks)) -v others=$((ranks - $1)) '
        /^joined/ { gathers = $3; gets += $5; mappings += $7 }
        END { exit !(gathers > 0 && gets == gathers * each && mappings == gathers * others) }
    ' "$out" || fail "not $1 tables"
}

expect 0 "${job[@]}"
fetched "$hosts"
expect 0 "${job[@]}" unshared
fetched $ranks
expect 0 "${job[@]}" wrong-secret
fetched $ranks
expect 0 "${job[@]}" bad-setting
shows '^failed: .*DOWEL_TRANSPORT is "pigeon"' 1
shows '^failed: .*rank 5 could not start' $((ranks - 1))

# Other launchers do not tell the rest, or kill them first.
if [ "${4:-}" = run ]; then
    expect failure "${job[@]}" fetcher-dies "$out.died"
    shows '^failed: .*ended before the job had started' $((ranks - 1))
fi
