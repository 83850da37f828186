# Turns the benchmarks' lines into Markdown tables. A row shows the peer that comes closest to Dowel,
# with the time that Dowel took in the same process.
BEGIN { FS = "\t" }

function duration(ns) {
    if (ns >= 999.5e6) return sprintf("%.3g s", ns / 1e9)
    if (ns >= 999.5e3) return sprintf("%.3g ms", ns / 1e6)
    if (ns >= 999.5) return sprintf("%.3g µs", ns / 1e3)
    return sprintf("%.3g ns", ns)
}

$1 == "ratio" {
    if (!($2 in ratio)) rows[++nrows] = $2
    else if ($6 + 0 >= ratio[$2]) next
    peer[$2] = $3; ours[$2] = $4; theirs[$2] = $5; ratio[$2] = $6 + 0
}

$1 == "figure" {
    figures[++nfigures] = "| " $2 " | " ($4 + 0 >= 1000 ? sprintf("%d", $4) : $4) " " $3 " |"
}

END {
    if (nrows) print "| Operation | Dowel | Fastest peer | Ratio |\n|---|---|---|---|"
    for (i = 1; i <= nrows; i++) {
        row = rows[i]
        printf "| %s | %s | %s (%s) | %.2f× |\n", row, duration(ours[row]),
            duration(theirs[row]), peer[row], ratio[row]
    }
    if (nfigures) print "\n| Cost | Measured |\n|---|---|"
    for (i = 1; i <= nfigures; i++) print figures[i]
}
