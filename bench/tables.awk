# Prints the performance page, with the tables of one section replaced by those in a report.
# Usage: awk -v heading=FIRST_WORD -f tables.awk REPORT PAGE
#
# A table takes the place of the one with the same header. One that the section lacks ends it.
function print_table(header) {
    printf "%s", tables[header]
    printed[header] = 1
}

function print_new_tables(    i) {
    for (i = 1; inside && i <= count; i++) {
        if (headers[i] in printed) continue
        if (last != "") print ""
        print_table(headers[i])
        if (last == "") print ""
    }
}

FNR == 1 { header = "" }

{
    starts = /^\|/ && header == ""
    header = starts ? $0 : /^\|/ ? header : ""
}

NR == FNR {
    if (starts) headers[++count] = header
    if (header != "") tables[header] = tables[header] $0 "\n"
    next
}

/^## / {
    print_new_tables()
    inside = $2 == heading
    found += inside
}

{
    if (!inside || !(header in tables)) print
    else if (starts) print_table(header)
    last = $0
}

END {
    print_new_tables()
    if (!found) { print "the page has no section " heading > "/dev/stderr"; exit 1 }
}
