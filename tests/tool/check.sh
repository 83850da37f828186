#!/usr/bin/env bash
# `dowel check` passes a sound job, and names what is wrong with a spoiled one.
# Usage: check.sh DOWEL SPOILED_DOWEL
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
dowel=$1 spoiled=$2
export DOWEL_INTERFACE=lo TIME_LIMIT=90

expect 2 "$dowel" check putt
shows 'unknown step "putt"' 1
expect 2 "$dowel" check --seconds 0
shows 'takes a number from 2 ' 1

echo "a sound job"
expect 0 env FI_OPX_UUID=private "$dowel" check
shows '^(version .*Dowel|system .*Linux|launcher +PMI-1|ranks +2 on 1 node: .*:2$|provider +none)' 5
shows '^setting +(DOWEL_INTERFACE=lo|FI_OPX_UUID is set)$' 2
shows private 0
shows '^[a-z-]+ +ok ' 40
for ranks in 1 5; do
    expect 0 "$dowel" run -n $ranks "$dowel" check barrier pairs atomics contention reduce split resize \
        atomic-ops-attached
    shows '^[a-z-]+ +ok ' 10
done

echo "one wrong byte"
for step in put get put-strided get-scattered view-writeonly broadcast reduce allreduce allgather \
    allgatherv alltoall put-signal; do
    expect 1 env SPOIL=$step "$spoiled" check $step split
    shows "^$step +FAILED +rank [01] on .* has 1 wrong of" 1
    shows '^split +ok ' 1
    shows '^result +FAILED +steps failed: 1; not run: 0$' 1
done
for step in accumulate atomics atomic-ops contention barrier; do
    expect 1 env SPOIL=$step "$spoiled" check $step
    shows "^$step +FAILED " 1
done
for fault in put get; do
    expect 1 env SPOIL=$fault "$spoiled" check $fault-attached
    shows "^$fault-attached +FAILED +rank [01] on .* has 1 wrong of" 1
done
expect 1 env SPOIL=overrun "$spoiled" run -n 3 "$spoiled" check put
shows '^put +FAILED +rank 2 on .*, at 16385 B: the part with data from rank 1 on .* has 1 wrong' 1

echo "calls that fail, die, crawl or hang"
expect 1 env SPOIL=error "$spoiled" check put
shows '^put +FAILED +rank 1 on .*dowel_put_at' 1
expect 1 env SPOIL=attach "$spoiled" check get-attached split
shows '^get-attached +FAILED .*dowel_gmem_attach' 1
shows '^split +ok ' 1
expect 1 env SPOIL=agreement "$spoiled" check put
shows '^dowel check: start: rank 1 .*the least of' 1
expect failure env SPOIL=death "$spoiled" check put get
shows '^put +FAILED .*rank 1' 1
shows '^result +FAILED +steps failed: 1; not run: 1$' 1
expect 0 env SPOIL=slowness "$spoiled" check put split
shows '^put +ok .* 3 of [0-9]{3} sizes' 1
shows '^result +ok .*ran out of time' 1
expect 1 env SPOIL=lateness "$spoiled" check put get
shows '^result +PARTIAL +steps with no time left: 1;' 1
expect 1 env SPOIL=hang "$spoiled" check --seconds 6 put
shows '^put +STUCK +rank 0, at 16385 B: it still waits for the other ranks' 1
shows "^dowel check: put: rank 1, at 16385 B: its calls on rank 0's part" 1
expect 1 env SLURM_STEP_NUM_TASKS=2 "$dowel" check
shows '^start +FAILED .*--mpi=pmix' 1

echo "a kernel that refuses to copy"
expect 0 env SPOIL=kernel PMI_RANK=1 "$spoiled" info
shows "^peer_copy +denied .*owner's helper" 1
