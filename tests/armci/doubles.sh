#!/usr/bin/env bash
# The ARMCI and GA programs on cards of the double of libfabric, which the environment must select.
# Usage: doubles.sh LAUNCHER PREFIX CARD..., with the first two as for run.sh.
# shellcheck source=tests/armci/common.sh
. "$(dirname "$0")/common.sh"
command -v "$1" > /dev/null || skip "$1 is not installed"
export DOWEL_TRANSPORT=fabric DOWEL_LOG=info

for card in "${@:3}"; do
    for name in calls ga order; do
        [ "$name" != ga ] || [ -x "$2_ga" ] || continue
        DOWEL_TEST_CARDS=$card TIME_LIMIT=120 expect_lines '^passed on 2 ranks' 1 "$1" -n 2 "$2_$name"
        shows "between nodes, $card"
    done
    echo "$card: $SECONDS s so far"
done
