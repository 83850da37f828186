#!/usr/bin/env bash
# check.sh MODEL.pml: the model has no error in any state, and each of its BREAK_ mutations has one.
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"

[ $# = 1 ] || fail "usage: check.sh MODEL.pml"
command -v spin > /dev/null || skip "spin is not installed"
command -v gcc > /dev/null || skip "spin needs gcc"

cp "$1" "$scratch/model.pml"
cd "$scratch"

# search OPTIMISATION [SPIN_OPTION]...: pan's status does not tell whether it found an error.
search() {
    expect 0 spin "${@:2}" -a model.pml
    expect 0 gcc "$1" -w -DSAFETY -DNOFAIR -DMEMLIM=1024 -o pan pan.c
    expect 0 ./pan -n -m20000 -w22
    shows 'max search depth too small|reached -DMEMLIM|out of memory|VECTORSZ' 0
}

search -O1
shows 'errors: 0$'
shows 'Search not completed' 0
shows '^Full statespace search'
grep 'states, stored' "$out"

mapfile -t mutations < <(grep -o -E '\bBREAK_[A-Z0-9_]+' model.pml | sort -u)
[ "${#mutations[@]}" -gt 0 ] || fail "the model has no BREAK_ mutation"
for mutation in "${mutations[@]}"; do
    echo "$mutation:"
    search -O0 "-D$mutation"
    shows 'errors: 1$'
    grep -E '^pan:1: (assertion violated|invalid end state)' "$out" || fail "not the model's error"
    shows 'invalid array index' 0
done
