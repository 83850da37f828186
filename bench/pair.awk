# Turns the times of two runtimes, run in turn, into ratio lines: the medians of their turns.
BEGIN { FS = OFS = "\t" }

function median(values, row, count,    i, j, sorted, value) {
    for (i = 1; i <= count; i++) {
        value = values[row, i]
        for (j = i; j > 1 && sorted[j - 1] > value; j--) sorted[j] = sorted[j - 1]
        sorted[j] = value
    }
    return sorted[int(count / 2) + 1]
}

$1 == "time" && $4 == "Dowel" {
    if (!($2 in target)) rows[++nrows] = $2
    target[$2] = $3; ours[$2, ++turns[$2]] = $5 + 0
}

$1 == "time" && $4 != "Dowel" {
    peer[$2] = $4; theirs[$2, turns[$2]] = $5 + 0; ratios[$2, turns[$2]] = $5 / ours[$2, turns[$2]]
}

$1 == "checksum" {
    if ($2 in sums && sums[$2] != $3) { print "the results differ: " $2 > "/dev/stderr"; exit 1 }
    sums[$2] = $3
}

END {
    for (r = 1; r <= nrows; r++) {
        row = rows[r]
        print "ratio", row, target[row], peer[row], median(ours, row, turns[row]),
            median(theirs, row, turns[row]), median(ratios, row, turns[row])
    }
}
