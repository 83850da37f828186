# Turns the times of Dowel and its peers, run in turn, into ratio lines: the medians of their turns.
# A peer's time goes with Dowel's last before it. A row that no peer finished becomes a figure.
BEGIN { FS = OFS = "\t" }

function median(values, key, count,    i, j, sorted, value) {
    for (i = 1; i <= count; i++) {
        value = values[key, i]
        for (j = i; j > 1 && sorted[j - 1] > value; j--) sorted[j] = sorted[j - 1]
        sorted[j] = value
    }
    return sorted[int(count / 2) + 1]
}

$1 == "time" && $3 == "Dowel" {
    if (!($2 in turns)) rows[++nrows] = $2
    ours[$2, ++turns[$2]] = $4 + 0
}

$1 == "time" && $3 != "Dowel" && $2 in turns {
    key = $2 SUBSEP $3
    if (!(key in pairs)) peers[$2, ++npeers[$2]] = $3
    theirs[key, ++pairs[key]] = $4 + 0
    ratios[key, pairs[key]] = $4 / ours[$2, turns[$2]]
}

$1 == "checksum" {
    if ($2 in sums && sums[$2] != $3) { print "the results differ: " $2 > "/dev/stderr"; exit 1 }
    sums[$2] = $3
}

END {
    for (r = 1; r <= nrows; r++) {
        row = rows[r]
        if (!npeers[row]) print "figure", row ", with no peer", "ns", median(ours, row, turns[row])
        for (p = 1; p <= npeers[row]; p++) {
            key = row SUBSEP peers[row, p]
            print "ratio", row, peers[row, p], median(ours, row, turns[row]),
                median(theirs, key, pairs[key]), median(ratios, key, pairs[key])
        }
    }
}
