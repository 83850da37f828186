#!/usr/bin/env bash
# The cache server and its clients, of which one is killed. Under hosts.sh, the clients are on
# another host. Usage: example.sh SERVER CLIENT
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
server=("$1") client=("$2")
if [ -n "${HOSTS_DIR:-}" ]; then
    # Every process would read all of this file as it loads libfabric.
    mount --bind /dev/null /proc/kallsyms
    server+=(--network)
    client=("$HOSTS_DIR/enter" host1 "$2" --network)
fi
tickets=$scratch/tickets log=$scratch/log
started=()
trap 'kill -KILL "${started[@]}" 2> /dev/null || true; rm -rf "$scratch"' EXIT

has_tickets() { [ "$(wc -l < "$tickets")" = 2 ]; }
fetched() { awk -v least="$1" '/blocks fetched$/ && $1 >= least { found = 1 } END { exit !found }' "$log"; }

touch "$tickets" "$log"
mkfifo "$scratch/input"
"${server[@]}" > "$tickets" 2> "$log" < "$scratch/input" &
started=($!)
exec 3> "$scratch/input"
eventually has_tickets

echo "a client's signals reach the event loop"
expect 0 "${client[@]}" 3 < "$tickets"
eventually grep -q -x '192 blocks fetched' "$log"

echo "one client is killed, and the others go on"
"${client[@]}" 1000000000 < "$tickets" 3>&- &
started+=($!)
eventually fetched 193
for i in 1 2; do
    "${client[@]}" 100 < "$tickets" > "$scratch/client$i" 2>&1 3>&- &
    started+=($!)
done
kill -KILL "${started[1]}"
wait "${started[1]}" 2> /dev/null || true
for i in 1 2; do
    wait "${started[i + 1]}" || fail "$(cat "$scratch/client$i")"
    expect 0 grep -x '6400 blocks, all right' "$scratch/client$i"
done
started=("${started[0]}")
eventually fetched $((193 + 2 * 6400))

echo "the tickets end with the server"
exec 3>&-
wait "${started[0]}" || fail "$(tail -n 5 "$log")"
started=()
expect 1 "${client[@]}" 1 < "$tickets"
shows '^cache_client: dowel_open'
