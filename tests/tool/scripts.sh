#!/usr/bin/env bash
# The scripts that link NWChem, check its energies, pair turns and fill the performance page.
# None fetches.
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
top=$(realpath "$(dirname "$0")/../..")
link=$top/integrations/nwchem/link.sh
cd "$scratch"

echo "link.sh refuses bad input before it writes anything"
expect 0 "$link" --help
shows '^Usage: link.sh' 1
expect 2 "$link"
shows 'no folder' 1
expect 2 "$link" --dowl new
shows 'unknown option "--dowl"' 1
expect 2 "$link" new --dowel
shows 'no value after --dowel' 1
expect 2 "$link" 'a,b c'
shows 'only letters' 1
expect 2 "$link" .
shows 'holds other files' 1
expect 1 "$link" --dowel nowhere new
shows '^link.sh: (found no dowel-armci.pc under .*nowhere|install |this needs Debian)' 1
[ "$(ls)" = out ] || fail "it left $(ls)"

echo "every energy is checked"
cat > right <<'END'
         Total DFT energy =     -152.853728387704
 Task  times  cpu:        1.5s     wall:        1.6s
         Total SCF energy =   -152.062536225461
          Total MP2 energy          -152.473431475351
 Task  times  cpu:        3.5s     wall:        3.6s
 Total MP2 energy:           -152.468711832131163
 Total CCSD(T) energy:                -152.493446948759015
 Task  times  cpu:       12.8s     wall:       12.9s
 CCSD total energy / hartree       =      -152.487013389773239
 Task  times  cpu:        4.3s     wall:        4.4s
END
check=(awk -v runtime=Dowel -v where=here -v whole_ns=23e9 -f "$top/bench/nwchem.awk")
expect 0 "${check[@]}" right
shows '^time' 5
shows 'here: CCSD\(T\).Dowel.12900000000$' 1
for line in 1 3 4 7 9; do
    for change in 's/(\.[0-9]{5})./\10/' 's/-152.*/NaN/' d; do
        sed -E "$line$change" right > wrong
        expect 1 "${check[@]}" wrong
        shows 'energy' 1
        shows '^time' 0
    done
done

echo "turns are paired with each peer that finished them"
printf 'time\t%s\t%s\t%s\n' put Dowel 10 get Dowel 7 put A 30 put B 90 put Dowel 20 put B 40 \
    put Dowel 40 put B 160 > turns
expect 0 awk -f "$top/bench/pair.awk" turns
shows '^(ratio.put.A.20.30.3|ratio.put.B.20.90.4|figure.get, with no peer.ns.7)$' 3
shows . 3

echo "a section's tables are replaced or added, and the rest stays"
printf '%s\n' '## A' '' '| Cost | Measured |' '| kept |' '' '## B b' '' '| Other |' '' \
    '| Cost | Measured |' '| old |' '' text '' '## C' > page
printf 'ratio\tput\tMPI\t10\t30\t3\nratio\tput\tUCX\t11\t22\t2\nfigure\tstart\tms\t4\n' |
    awk -f "$top/bench/report.awk" > report
printf '%s\n' '## A' '' '| Cost | Measured |' '| kept |' '' '## B b' '' '| Other |' '' \
    '| Cost | Measured |' '|---|---|' '| start | 4 ms |' '' text '' \
    '| Operation | Dowel | Fastest peer | Ratio |' '|---|---|---|---|' \
    '| put | 11 ns | 22 ns (UCX) | 2.00× |' '' '## C' > wanted
awk -v heading=B -f "$top/bench/tables.awk" report page > filled
expect 0 diff wanted filled
expect 1 awk -v heading=D -f "$top/bench/tables.awk" report page
