#!/usr/bin/env bash
# Usage: launch.sh LAUNCHER COUNT PROGRAM [ARGUMENT...]
# Under hosts.sh, start COUNT ranks, half on each of two hosts.
# shellcheck source=tests/support/mpi_env.sh
. "$(dirname "$0")/mpi_env.sh"
each=$((($2 + 1) / 2))
case $1 in
*mpirun*) exec "$1" --bind-to none -H "host0:$each,host1:$each" -n "${@:2}" ;;
*) exec "$1" -hosts "host0:$each,host1:$each" -n "${@:2}" ;;
esac
