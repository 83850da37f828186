#!/usr/bin/env bash
# Two PEs on each of two hosts, under support/hosts.sh.
# Usage: hosts.sh CALLS
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v mpiexec.mpich > /dev/null || skip "mpiexec.mpich is not installed"

expect 0 "$(dirname "$0")/../support/launch.sh" mpiexec.mpich 4 "$1"
shows '^2 PEs on the first node$'
shows '^passed on 4 PEs$'
