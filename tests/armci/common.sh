# shellcheck shell=bash
# shellcheck source=tests/support/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../support/common.sh"

# expect_abort LAUNCHER [OPTION...] -- PROGRAM [ARGUMENT...]: the job fails, with the ranks'
# errors in $out. Output that comes just before an abort can be lost in the launcher, so they keep it.
expect_abort() {
    local launch=()
    while [ "$1" != -- ]; do
        launch+=("$1")
        shift
    done
    : > "$scratch/said"
    # shellcheck disable=SC2016
    expect failure "${launch[@]}" sh -c 'exec "$@" 2>> "$0"' "$scratch/said" "${@:2}"
    cp "$scratch/said" "$out"
}
