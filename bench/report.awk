# Turns the benchmarks' lines into Markdown tables. A row shows the peer that comes closest to Dowel,
# with the time that Dowel took in the same process.
BEGIN { FS = "\t" }

function duration(ns) {
    if (ns >= 1e6) return sprintf("%.3g ms", ns / 1e6)
    if (ns >= 999.5) return sprintf("%.3g µs", ns / 1e3)
    return sprintf("%.3g ns", ns)
}

$1 == "ratio" {
    if (!($2 in ratio)) rows[++nrows] = $2
    else if ($7 + 0 >= ratio[$2]) next
    target[$2] = $3; peer[$2] = $4; ours[$2] = $5; theirs[$2] = $6; ratio[$2] = $7 + 0
}

$1 == "figure" {
    wanted = $3 > 0 ? "at most " $3 ($5 + 0 > $3 + 0 ? ": **missed**" : "") : ""
    figures[++nfigures] = "| " $2 " | " ($5 + 0 >= 1000 ? sprintf("%d", $5) : $5) " " $4 " | " wanted " |"
}

END {
    if (nrows) print "| Operation | Dowel | Fastest peer | Ratio | Target |\n|---|---|---|---|---|"
    for (i = 1; i <= nrows; i++) {
        row = rows[i]
        wanted = target[row] > 0 ? target[row] "×" (ratio[row] < target[row] + 0 ? ": **missed**" : "") : ""
        printf "| %s | %s | %s (%s) | %.2f× | %s |\n", row, duration(ours[row]),
            duration(theirs[row]), peer[row], ratio[row], wanted
    }
    if (nfigures) print "\n| Cost | Measured | Target |\n|---|---|---|"
    for (i = 1; i <= nfigures; i++) print figures[i]
}
