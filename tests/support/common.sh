# shellcheck shell=bash
# Shared by the shell tests. Gives each a scratch folder, and ways to check a command.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/out

# shellcheck source=tests/support/mpi_env.sh
. "$(dirname "${BASH_SOURCE[0]}")/mpi_env.sh"

fail() {
    echo "FAILED at line ${BASH_LINENO[-2]}: $*"
    [ ! -f "$out" ] || tail -n 40 "$out"
    exit 1
}

skip() {
    echo "skipped: $*"
    exit 77
}

# expect STATUS COMMAND...: run it, with all its output in $out. "failure" is any status but 0.
expect() {
    local wanted=$1 status=0
    shift
    timeout -k 5 "${TIME_LIMIT:-60}" "$@" > "$out" 2>&1 || status=$?
    [ "$status" != 124 ] || fail "timed out: $*"
    [ "$status" = "$wanted" ] || { [ "$wanted" = failure ] && [ "$status" != 0 ]; } ||
        fail "status $status, not $wanted: $*"
}

# expect_lines PATTERN COUNT COMMAND...: an MPI job succeeds, and prints such lines.
# Over TCP, MPICH 4.0 hangs in MPI_Finalize about every other time, with or without Dowel. There the
# lines are taken for success, and the job is ended.
expect_lines() {
    if [ -z "${HOSTS_DIR:-}" ] || [[ $* != *mpiexec.mpich* ]]; then
        expect 0 "${@:3}"
    else
        : > "$out"
        timeout -k 5 "${TIME_LIMIT:-60}" "${@:3}" > "$out" 2>&1 &
        while kill -0 $! 2> /dev/null && [ "$(grep -c -E -- "$1" "$out")" != "$2" ]; do
            sleep 0.1
        done
        kill $! 2> /dev/null || true
        wait $! || true
    fi
    shows "$1" "$2"
}

# shows PATTERN [COUNT]: the output has such lines.
shows() {
    local count
    count=$(grep -c -E -- "$1" "$out") || true
    if [ $# -gt 1 ]; then [ "$count" = "$2" ]; else [ "$count" -gt 0 ]; fi ||
        fail "$count lines match: $1"
}

# eventually COMMAND...: it succeeds within 20 s.
eventually() {
    for _ in $(seq 1000); do
        if "$@"; then return; fi
        sleep 0.02
    done
    fail "never happened: $*"
}
