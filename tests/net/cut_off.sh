#!/usr/bin/env bash
# Hosts that cannot reach each other, under hosts.sh. The launcher's own connection is spared.
# Usage: cut_off.sh RANK_PROGRAM
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
command -v mpiexec.mpich > /dev/null || skip "MPICH is not installed"
nft list ruleset > /dev/null 2>&1 || skip "nftables is not installed, or the kernel lacks it"
launch=("$(dirname "$0")/../support/launch.sh" mpiexec.mpich 4)
export DOWEL_TIMEOUT=2 MPIEXEC_PORT_RANGE=2000:2099 MPIR_CVAR_CH3_PORT_RANGE=2000:2099

cut_the_wire() {
    nft -f - <<'END'
table ip wall {
    chain inward {
        type filter hook input priority 0
        iifname wire0 tcp dport != 2000-2099 tcp sport != 2000-2099 drop
    }
}
END
}

all_are_ready() {
    [ "$(grep -c ready "$out")" = 4 ]
}

: > "$out"
timeout 60 "${launch[@]}" "$1" persist > "$out" 2>&1 &
eventually all_are_ready
cut_the_wire
wait $! || true
shows '^rank . lost its team: Connection reset' 4
shows 'did not answer within DOWEL_TIMEOUT'

expect failure "${launch[@]}" "$1"
shows 'on host[01]: cannot reach the job.s rank . on host[01] at 10\.78\.0\.[12], for [a-z]+ on wire0'
