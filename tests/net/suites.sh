#!/usr/bin/env bash
# Run test programs one after another, and fail if any does. Usage: suites.sh [-l LAUNCHER] PROGRAM...
# With a launcher, under hosts.sh, it starts their jobs across two hosts.
set -euo pipefail
if [ "$1" = -l ]; then
    command -v "$2" > /dev/null || { echo "skipped: $2 is not installed" && exit 77; }
    DOWEL_TEST_LAUNCH="$(dirname "$0")/../support/launch.sh $2"
    export DOWEL_TEST_LAUNCH
    shift 2
fi
status=0
for program in "$@"; do
    "$program" || status=1
    echo "$program: $SECONDS s so far"
done
exit $status
