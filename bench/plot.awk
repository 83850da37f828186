# Draws the headline rows of docs/performance.md:
#   awk -f bench/plot.awk docs/performance.md > docs/ratios.svg

function pick(section, row, label) {
    order[section "|" row] = ++rows
    labels[rows] = label
}

function x_of(ratio) {
    return 470 + 90 * log(ratio) / log(10)
}

BEGIN {
    FS = " *[|] *"
    pick("Global", "get, 8 B", "One node: get, 8 B")
    pick("Global", "put, 8 B", "put, 8 B")
    pick("Global", "accumulate, 8 B", "accumulate, 8 B")
    pick("Global", "put, 1 MiB", "put, 1 MiB")
    pick("Global", "lock to unlock, both ranks on one word", "two ranks fight for a lock")
    pick("Collectives", "barrier, 2 ranks", "barrier")
    pick("Collectives", "allreduce, 1 MiB, 2 ranks", "allreduce, 1 MiB")
    pick("Across", "accumulate onto an owner that computes for 200 ms",
         "Two hosts: accumulate while the owner computes")
    pick("Across", "put, 8 B", "put, 8 B")
    pick("Across", "allreduce, 8 B", "allreduce, 8 B")
    pick("ARMCI", "get, 8 B", "Global Arrays: get, 8 B")
    pick("ARMCI", "a Fock build, across two hosts", "a Fock build, across two hosts")
    pick("Cache", "hooked, one region", "Cache: a hit, with the hooks")
    pick("Cache", "hooked, two threads, one region", "two threads on one region")
    pick("Cache", "probing, one region", "a hit, without the hooks")
}

/^## / { split($0, words, " ") }

(words[2] "|" $2) in order { ratios[order[words[2] "|" $2]] = $5 + 0 }

END {
    printf "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 790 %d' font-family='sans-serif'" \
        " font-size='13' text-anchor='end'>\n", 22 * rows + 60
    print "<rect width='100%' height='100%' fill='white'/>"
    print "<text x='470' y='20' text-anchor='middle' font-weight='bold'>Times as fast as the best" \
        " of MPI, ARMCI-MPI or UCX</text>"
    for (ratio = 0.1; ratio < 2000; ratio *= 10)
        printf "<path d='M%d 30v%d' stroke='#ccc'/><text x='%d' y='%d' text-anchor='middle'>%g×" \
            "</text>\n", x_of(ratio) + 0.5, 22 * rows + 4, x_of(ratio) + 0.5, 22 * rows + 50, ratio
    for (i = 1; i <= rows; i++) {
        if (!ratios[i]) {
            print "no figure for " labels[i] > "/dev/stderr"
            exit 1
        }
        printf "<text x='320' y='%d'>%s</text><path d='M470 %dH%.1f' stroke-width='14'" \
            " stroke='%s'/>\n<text x='%.1f' y='%d' text-anchor='start'>%.3g×</text>\n", 22 * i + 25,
            labels[i], 22 * i + 21, x_of(ratios[i]), (ratios[i] < 1 ? "#d55e00" : "#0072b2"),
            x_of(ratios[i] < 1 ? 1 : ratios[i]) + 5, 22 * i + 25, ratios[i]
    }
    print "</svg>"
}
