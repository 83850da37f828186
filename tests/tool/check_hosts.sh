#!/usr/bin/env bash
# `dowel check` across two hosts. Usage, under hosts.sh: check_hosts.sh DOWEL
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v mpiexec.mpich > /dev/null || skip "mpiexec.mpich is not installed"

TIME_LIMIT=90 expect 0 "$(dirname "$0")/../support/launch.sh" mpiexec.mpich 3 "$1" check --seconds 30
shows '^ranks +3 on 2 nodes: host0:2 host1:1$' 1
shows '^provider +(net|tcp).*, of libfabric [0-9]' 1
shows '^[a-z-]+ +ok ' 40
