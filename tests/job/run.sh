#!/usr/bin/env bash
# dowel run. Usage: run.sh DOWEL RANK_PROGRAM
# The single quotes below are for the ranks' shells to expand.
# shellcheck disable=SC2016
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
dowel=$1 rank=$2
cd "$scratch"

echo "mistakes are named"
expect 0 "$dowel" run --help
expect 2 "$dowel" walk
shows '"walk"'
expect 2 "$dowel" run -n 0 true
shows 'not "0"'
expect 2 "$dowel" run --fast true
shows '"--fast"'
expect 2 "$dowel" run -n 2
expect 127 "$dowel" run -n 3 ./absent
shows 'cannot start rank 0, "./absent"' 1

echo "a failure names the rank and the cause, and the others get to report"
expect 137 "$dowel" run -n 3 "$rank" crash
shows 'rank 1 \(pid [0-9]+\) was killed by signal 9'
shows 'rank 1 has died.*reset by peer' 2
expect 3 "$dowel" run -n 3 "$rank" quit
shows 'rank 1 has died, or left the job' 2
expect 3 "$dowel" run -n 3 sh -c '[ $PMI_RANK = 2 ] || exec "$0"' "$rank"
shows 'rank 2 ended before the job had started.*reset by peer' 2

echo "ranks that outstay the 5 s are killed"
expect 7 "$dowel" run -n 2 sh -c '[ $PMI_RANK = 0 ] || exit 7; sleep 3; echo reported; sleep 600'
shows 'rank 1 \(pid [0-9]+\) exited with status 7'
shows '^reported$'
shows 'killing 1 of 2 ranks'

echo "input goes to rank 0, and output comes whole and on its own stream"
echo typed | expect 0 "$dowel" run -n 3 sh -c 'echo "$PMI_RANK:$(cat)"'
shows '^(0:typed|1:|2:)$' 3
expect 0 "$dowel" run -n 4 awk 'BEGIN { for (i = 0; i < 20000; i++) print ENVIRON["PMI_RANK"], "said", i }'
shows '^[0-3] said [0-9]+$' 80000
"$dowel" run sh -c 'echo problem >&2; printf unfinished' > stdout 2> stderr
[ "$(cat stdout):$(cat stderr)" = unfinished:problem ] || fail "the streams were mixed"
[ "$("$dowel" run head -c 300000 /dev/zero | wc -c)" = 300000 ] || fail "a long line was cut"
expect 0 sh -c '"$0" run -n 2 yes | head -n 1' "$dowel"
expect 125 sh -c '"$0" run echo lost > /dev/full' "$dowel"
shows 'output was lost'

echo "64 ranks fit in 1,024 descriptors"
(ulimit -n 1024 && expect 0 "$dowel" run -n 64 "$rank")
shows 'of 64: sum 2080$' 64

# A sanitizer needs more address space.
if ! grep -q -a '__[at]san_init' "$dowel" && (ulimit -s 4000000) 2> /dev/null; then
    echo "the stack limit may be more than can be mapped"
    (ulimit -s 4000000 -v 3000000 && expect 0 "$dowel" run echo passed on)
    shows '^passed on$' 1
fi

# Starts two ranks, each with a grandchild in a session of its own, and sets $frontend.
start_job() {
    : > pids
    set -m
    "$dowel" run -n 2 bash -c "$1"'
        setsid sleep 600 &
        echo "$PPID" > supervisor
        printf "%s\n" $$ $! >> pids
        while :; do wait; done' > "$out" 2>&1 < /dev/null &
    frontend=$!
    set +m
    eventually has_lines pids 4
}

has_lines() { [ "$(wc -l < "$1")" = "$2" ]; }

all_gone() {
    local pid
    while read -r pid; do
        ! grep -q -s '^State:.[^Z]' "/proc/$pid/status" || return 1
    done < pids
}

ends_with() {
    local status=0
    wait "$frontend" 2> /dev/null || status=$?
    [ "$status" = "$1" ] || fail "status $status, not $1"
}

echo "signals reach every rank"
start_job 'trap "echo noted" USR1; trap "echo leaving; exit 0" TERM'
kill -USR1 "$frontend"
eventually has_lines "$out" 2
kill -TERM "$frontend"
ends_with 0
shows '^noted$' 2
shows '^leaving$' 2
all_gone || fail "a process outlived the job"
start_job :
kill -HUP "$frontend"
ends_with 129
all_gone || fail "a process outlived the job"

echo "nothing outlives a kill of the launcher, of its process group, or of its supervisor"
for target in frontend group supervisor; do
    start_job :
    case $target in
    frontend) kill -KILL "$frontend" ;;
    group) kill -KILL -- "-$frontend" ;;
    supervisor) kill -KILL "$(cat supervisor)" ;;
    esac
    ends_with 137
    cat supervisor >> pids
    eventually all_gone
done

echo "a job's end sends no signal to a stopped process in its caller's orphaned group"
cat > bystander.sh <<'END'
sleep 600 &
trap 'kill -KILL $!' EXIT
kill -STOP $!
until grep -q ') T ' /proc/$!/stat; do sleep 0.01; done
# The rank ends only once its supervisor has left the group.
"$1" run sh -c 'while [ "$(cut -d " " -f 5 /proc/$PPID/stat)" = "$0" ]; do sleep 0.01; done' $$ &&
    grep -q ') T ' /proc/$!/stat
END
expect 0 setsid -w sh bystander.sh "$dowel"
