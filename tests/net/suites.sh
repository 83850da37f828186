#!/usr/bin/env bash
# Run test programs one after another, and fail if any does. Usage: suites.sh [-l LAUNCHER] PROGRAM...
# With a launcher, under hosts.sh, it starts their jobs across two hosts.
set -euo pipefail
if [ "$1" = -l ]; then
    command -v "$2" > /dev/null || { echo "skipped: $2 is not installed" && exit 77; }
    : "${HOSTS_DIR:?a launcher needs hosts.sh}"
    DOWEL_TEST_LAUNCH="$(dirname "$0")/../support/launch.sh $2"
    export DOWEL_TEST_LAUNCH
    # Every rank would read all of this file as it loads libfabric.
    mount --bind /dev/null /proc/kallsyms
    shift 2
fi
status=0
for program in "$@"; do
    "$program" || status=1
    echo "$program: $SECONDS s so far"
done
exit $status
