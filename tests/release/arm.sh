#!/usr/bin/env bash
# Cross-build for aarch64, and run the suites of one node under qemu-user, which shows nothing of
# Arm's memory ordering. Usage: arm.sh SOURCE_DIR WORK_DIR
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
work=$2
for program in aarch64-linux-gnu-gcc qemu-aarch64 apt-get; do
    command -v $program > /dev/null || skip "the Arm build needs $program"
done
export TIME_LIMIT=900 DOWEL_TEST_THINNING=10

# With lists of its own, so that the machine needs no second architecture.
if [ ! -d "$work/cmocka" ]; then
    mkdir -p "$scratch/lists/partial" "$work"
    apt=(timeout 300 apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o Dir::State::status=/dev/null)
    (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" download libcmocka0 libcmocka-dev) \
        > "$out" 2>&1 || skip "the package sources have no cmocka for arm64"
    for package in "$scratch"/*.deb; do dpkg -x "$package" "$scratch/cmocka"; done
    mv "$scratch/cmocka" "$work"
fi

programs=(test_simd_kernels test_cache_semantics test_domain_domain test_pool_banks test_pool_pool
    test_gmem_{accumulate,bad_input,lifecycle,nonblocking,random,transfer,views}
    test_team_{collectives,mistakes,split})
expect 0 cmake -S "$1" -B "$work/build" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS_RELWITHDEBINFO=-O2 \
    -DDOWEL_STRICT=ON -DDOWEL_BUILD_INTEGRATIONS=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON -DCMOCKA_INCLUDE_DIR="$work/cmocka/usr/include" \
    -DCMOCKA_LIBRARY="$work/cmocka/usr/lib/aarch64-linux-gnu/libcmocka.so"
expect 0 cmake --build "$work/build" -j "$(nproc)" --target dowel_cli dowel dowel-hooks "${programs[@]}"
for program in "${programs[@]}"; do
    echo "$program, after $SECONDS s"
    expect 0 env DOWEL_TEST_QEMU_USER=1 qemu-aarch64 -L /usr/aarch64-linux-gnu "$work/build/bin/$program"
    shows 'PASSED'
    grep '^skipped: ' "$out" || true
done
