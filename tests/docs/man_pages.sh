#!/usr/bin/env bash
# Each function's manual page stands alone, and lists every error that a test expects of it.
# Usage: man_pages.sh MAN3_FOLDER
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
pages=$1
cd "$(dirname "$0")/.."

section() {
    awk -v title=".SH $2" '/^\.SH/ { inside = $0 == title; next } inside' "$pages/$1.3"
}

find_faults() {
    local name code text

    for name in $(basename -s .3 "$pages"/*.3); do
        text=$(section "$name" NAME)
        [[ $text != "$name "'\- '?(As )dowel_* ]] || echo "$name: its summary only names a function"
        text=$(section "$name" DESCRIPTION | sed '/^\.TP/,$d; /^\./d' | tr '\n' ' ')
        [[ $text =~ \.(\ [^ ]+){5} ]] || echo "$name: its description adds no sentence to its summary"
        [ -n "$(section "$name" 'RETURN VALUE')" ] || echo "$name: it lacks @return"
        [ -n "$(section "$name" ERRORS)" ] || echo "$name: it lacks a @retval for an error"
    done

    grep -r -h -z -o -P --include='*.c' \
        '(FAILS|EXPECT_EQ|assert_int_equal)\(\s*\Kdowel_\w+(\((?:[^()]++|(?2))*\)),\s*-E\w+' . |
        tr '\n\0' ' \n' | sed 's/(.*-E/ E/; s/EOPNOTSUPP/ENOTSUP/' | sort -u > "$scratch/expected"
    [ "$(wc -l < "$scratch/expected")" -gt 100 ] || echo "too few expected errors were found"
    while read -r name code; do
        section "$name" ERRORS | grep -x -F -e ".B \\-$code" -e ".B other" > /dev/null ||
            echo "$name: a test expects -$code, which it does not list"
    done < "$scratch/expected"
}

faults=$(find_faults)
[ -z "$faults" ] || fail "$faults"
