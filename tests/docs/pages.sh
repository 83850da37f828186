#!/usr/bin/env bash
# The manual's links lead somewhere, its plot shows its figures, and it names every variable.
# Usage: pages.sh DRAW_RATIOS
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
cd "$(dirname "$0")/../.."

for page in README.md docs/*.md; do
    for link in $(grep -o '](\([^)]*\))' "$page" | tr -d '()]'); do
        file=$(dirname "$page")/${link%%#*}
        [[ $link != '#'* ]] || file=$page
        [ -e "$file" ] || fail "$page links to $link"
        [[ $link != *'#'* ]] || sed -n 's/^#* //p' "$file" | tr 'A-Z ' 'a-z-' | tr -d ',:`'\' |
            grep -x -- "${link#*#}" > /dev/null || fail "$page links to $link"
    done
done

"$1" < docs/performance.md > "$scratch/ratios.svg"
expect 0 diff "$scratch/ratios.svg" docs/ratios.svg

grep -r -h -o 'getenv("DOWEL_[A-Z_]*' src cli integrations | cut -d '"' -f 2 | while read -r name; do
    grep -q "^| \`$name\`" docs/settings.md || fail "docs/settings.md lacks $name"
done
