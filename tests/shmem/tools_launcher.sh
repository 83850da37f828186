#!/usr/bin/env bash
# An OpenSHMEM program starts under a launcher, and the death of a PE ends it.
# Usage: tools_launcher.sh RING_PROGRAM LAUNCHER [OPTION...]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v "$2" > /dev/null || skip "$2 is not installed"

expect 0 "${@:2}" -n 4 "$1"
shows '^PE . of 4: sum 10$' 4
expect failure "${@:2}" -n 4 "$1" die
shows 'sum' 0
