#!/usr/bin/env bash
# With every PE a node of its own.
# Usage: fabric.sh DOWEL CALLS ENDINGS
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
export DOWEL_TRANSPORT=fabric

expect 0 "$1" run -n 3 "$2"
shows '^1 PEs on the first node$'
shows '^passed on 3 PEs$'
expect 0 "$1" run -n 3 "$3" exit 0
shows '^unflushed' 3
shows 'OpenSHMEM' 0
expect failure "$1" run -n 2 "$3" die
shows '^OpenSHMEM: PE 0: the job has lost a PE'
expect 1 "$1" run -n 2 "$3" left_word
shows '^OpenSHMEM: PE 0: .* PE 1 still waits'
