#!/usr/bin/env bash
# A launcher across two hosts, under hosts.sh.
# Usage: launcher.sh LAUNCHER RANK_PROGRAM [MPI_RANK_PROGRAM]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v "$1" > /dev/null || skip "$1 is not installed"
launch=("$(dirname "$0")/../support/launch.sh" "$1" 4)

DOWEL_LOG=info expect 0 "${launch[@]}" "$2" twice
shows '^rank . of 4: sum 10$' 8
shows 'between nodes, (net|tcp)' 8
expect failure "${launch[@]}" "$2" crash
shows 'sum' 0
if [ $# -gt 2 ]; then
    expect_lines '^rank . of 4: sum 10$' 8 "${launch[@]}" "$3" twice
fi
FI_PROVIDER=none expect failure "${launch[@]}" "$2"
shows 'on host[01]: libfabric has no provider .* FI_PROVIDER none'
