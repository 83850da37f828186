# Checks the energies in NWChem's output for water-dimer.nw, and prints its times for pair.awk.
# Takes the variables runtime, where and whole_ns.

function expect(method, pattern, hartrees) {
    patterns[method] = pattern
    expected[method] = hartrees
}

function fail(message) {
    print "NWChem on " runtime ", " where ": " message "; see " FILENAME > "/dev/stderr"
    failed = 1
}

function print_time(row, ns) {
    printf "time\t%s: %s\t%s\t%.0f\n", where, row, runtime, ns
}

BEGIN {
    tolerance = 1e-7
    expect("B3LYP", "Total DFT energy =", -152.8537284)
    expect("SCF", "Total SCF energy =", -152.062536225)
    # With a colon, it is the frozen-core energy that CCSD starts from.
    expect("MP2", "Total MP2 energy ", -152.473431475)
    expect("CCSD(T)", "Total CCSD[(]T[)] energy:", -152.493446949)
    expect("TCE CCSD", "CCSD total energy / hartree", -152.487013390)
    ntasks = split("B3LYP gradient,MP2 gradient,CCSD(T),TCE CCSD", tasks, ",")
}

/energy/ {
    for (method in patterns) {
        if ($0 !~ patterns[method]) continue
        seen[method] = 1
        error = $NF - expected[method]
        if ($NF !~ /^-[0-9]+\.[0-9]+$/ || error > tolerance || error < -tolerance)
            fail(sprintf("the %s energy is %s, not %.9f", method, $NF, expected[method]))
    }
}

/^ Task  times / { seconds[++done] = $NF + 0 }

END {
    for (method in patterns)
        if (!(method in seen)) fail("there is no " method " energy")
    if (done != ntasks) fail(done + 0 " tasks ended, not " ntasks)
    if (failed) exit 1
    print_time("the whole job", whole_ns)
    for (i = 1; i <= ntasks; i++) print_time(tasks[i], 1e9 * seconds[i])
}
