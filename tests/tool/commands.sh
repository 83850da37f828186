#!/usr/bin/env bash
# `dowel info`, `dowel bench` and DOWEL_STATS. Usage: commands.sh DOWEL HELLO DOUBLES_DIR
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
dowel=$1
command -v jq > /dev/null || skip "jq is not installed"
export DOWEL_INTERFACE=lo

holds() {
    jq -e "$1" "$out" > /dev/null || fail "not so: $1"
}

for command in run info check bench; do
    expect 0 "$dowel" $command --help
    shows "^Usage: dowel $command" 1
    expect 2 "$dowel" $command --jsno
    shows "^dowel $command: unknown option \"--jsno\"" 1
done
expect 2 "$dowel" --verison
shows 'unknown option "--verison"' 1
expect 2 "$dowel" info extra
shows '"extra"' 1
expect 2 "$dowel" bench --svg
shows 'no value after "--svg"' 1
# shellcheck disable=SC2016
expect 1 sh -c '"$0" --help > /dev/full' "$dowel"
shows 'cannot write' 1

echo "info"
expect 0 env DOWEL_SIMD=portable DOWEL_CACHE=off "$dowel" info --json
holds '.format == 1 and .kernels.text == "portable" and .cache.fix == "unset DOWEL_CACHE"'
holds '[.launcher, .memlock, .huge_pages, .peer_copy, .io_uring, .libfabric, .rdma, .cuda, .gdrcopy] | all(.text)'
holds '[.io_uring, .libfabric] | all(if .works then .cost.copy_ns_per_byte > 0 else .fix end)'
expect 0 env DOWEL_SIMD=$'a"b\\\n\xff' "$dowel" info --json
holds '.kernels.works == false and (.kernels.text | contains("a\"b\\\n"))'
expect 0 "$dowel" run "$dowel" info
shows '^launcher +PMI' 1
expect 0 env LD_LIBRARY_PATH="$3" "$dowel" info --json
holds '.cuda.works and .gdrcopy.works and (.cuda.text | contains("devices: 2"))'

echo "bench"
expect 0 "$dowel" bench --quick --json --svg "$scratch/curves.svg"
holds '.ranks == 2 and .path == "shared memory" and .fetch_add_ns > 0 and .barrier_ns > 0'
holds '[.get_per_s, .put_per_s, .accumulate_per_s] | all(. > 0)'
holds '[.get, .put, .accumulate, .allreduce, .plain_copy, .plain_add] |
    all(map(.bytes) == [8, 64, 512, 4096, 32768, 262144, 2097152] and all(.ns > 0))'
expect 0 grep -c -E "d='M[0-9. ]+(L[0-9. ]+){6}h0'" "$scratch/curves.svg"
shows '^12$'
for size in 64K 64k 64KiB '64 KB' 0.0625M 65536; do
    expect 2 "$dowel" bench --max-size "$size" --min-size 1G
    shows 'above --max-size, 64 KiB' 1
done
for size in '' M 64Q 64MM -8 0 12 8.5 1e3 0x40 nan 2T 99999999999999999999999; do
    expect 2 "$dowel" bench --max-size "$size"
    shows "max-size takes .* not \"$size\"" 1
done
expect 1 "$dowel" bench --max-size 1T
shows '^dowel bench: dowel_gmem_create'
expect 1 "$dowel" run -n 3 "$dowel" bench --quick --max-size 8 --svg "$scratch/no/such.svg"
shows '^3 ranks' 1
shows '^(get|put|accumulate) +[0-9.]+ million a second$' 3
shows 'cannot write .*such.svg' 1
if "$dowel" info --json | jq -e .libfabric.works > /dev/null; then
    expect 0 env DOWEL_TRANSPORT=fabric "$dowel" bench --quick --max-size 64 --json
    holds '.path != "shared memory" and .get[1].ns > 0'
    holds '[.get_per_s, .put_per_s, .accumulate_per_s] | all(. > 0)'
fi
if command -v script > /dev/null; then
    expect 0 script -q -e -c "$dowel bench --quick --max-size 64" /dev/null
    shows 'measuring 64 B \(2 of 2\)' 1
fi

echo "DOWEL_STATS"
expect 0 env DOWEL_STATS=1 "$dowel" run -n 3 "$2"
shows '^dowel stats: rank=[012] .* gets=0 .* accumulates=3 accumulate_bytes=24 atomics=0 ' 3
expect 0 env DOWEL_STATS=0 "$2"
shows stats 0
expect 1 env DOWEL_STATS=often "$2"
shows 'DOWEL_STATS is "often"' 1
