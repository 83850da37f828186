#!/usr/bin/env bash
# Write each C block of the manual to PAGE-N.inc, and fail if no test here includes it.
# Usage: extract.sh FOLDER PAGE.md...
set -euo pipefail
for page in "${@:2}"; do
    awk -v stem="$1/$(basename "$page" .md)" '
        /^```$/ { file = "" }
        file { print > file }
        /^```c$/ { file = stem "-" ++count ".inc"; print file }' "$page"
done | while read -r file; do
    grep -q "^#include \"${file##*/}\"" "$(dirname "$0")"/*.c ||
        { echo "no test in tests/docs includes ${file##*/}" >&2 && exit 1; }
done
touch "$1/extracted"
