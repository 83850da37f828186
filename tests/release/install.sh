#!/usr/bin/env bash
# An installed prefix, moved elsewhere, serves pkg-config, CMake and its own programs.
# Usage: install.sh SOURCE_DIR BUILD_DIR
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
source_dir=$1
command -v pkg-config > /dev/null || skip "pkg-config is not installed"
cd "$scratch"

expect 0 cmake --install "$2" --prefix "$scratch/first"
mv first moved
prefix=$scratch/moved
library=$(find "$prefix" -name libdowel.so)
libdir=$(dirname "$library")

runs() {
    expect 0 "$prefix/bin/dowel" run -n 3 "$1"
    shows '^rank . holds 6$' 3
}

echo "the README shows the example that is tested"
# shellcheck disable=SC2016
sed -n '/^```c$/,/^```$/{p;/^```$/q}' "$source_dir/README.md" | sed '1d;$d' > hello.c
expect 0 diff hello.c "$source_dir/examples/hello.c"

echo "pkg-config"
export PKG_CONFIG_PATH=$libdir/pkgconfig
read -r -a flags < <(pkg-config --cflags --libs dowel)
expect 0 cc hello.c "${flags[@]}" -o by_pkg_config
runs ./by_pkg_config

expect 0 cc -O2 "$prefix/share/doc/dowel/examples/matmul.c" "${flags[@]}" -o matmul
expect 0 "$prefix/bin/dowel" run -n 3 ./matmul 256
shows ', 0 wrong' 1

echo "CMake, shared and static"
cat > CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(dowel 0.1 REQUIRED)
add_executable(shared hello.c)
target_link_libraries(shared dowel::dowel)
add_executable(static hello.c)
target_link_libraries(static dowel::dowel_static)
END
expect 0 cmake -S . -B user -DCMAKE_PREFIX_PATH="$prefix"
expect 0 cmake --build user
runs user/shared
runs user/static

echo "the library needs only libc, and exports exactly what the headers declare"
expect 0 readelf -d "$library"
[ "$(grep NEEDED "$out" | grep -c -v -E 'lib(c|dl|pthread)\.so|ld-linux')" = 0 ] || fail "it needs more"
nm -D --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort > exported
grep -h -o '^DOWEL_API [^(]*' "$prefix"/include/dowel/*.h | grep -o 'dowel_[a-z0-9_]*$' | sort > declared
expect 0 diff exported declared

echo "every function and command has its page"
expect 0 diff declared <(basename -s .3 "$prefix"/share/man/man3/* | sort)
if command -v mandb > /dev/null; then
    expect 0 groff -man -ww -z -Tutf8 "$prefix"/share/man/man?/*
    shows . 0
    expect 0 groff -man -Tutf8 -P -cbou "$prefix"/share/man/man3/dowel_cache_acquire.3
    shows 'int dowel_cache_acquire\(|DOWEL_STABLE = 256|ERANGE' 3
    expect 0 env PATH="$prefix/bin:$PATH" man -w dowel_cache_acquire dowel dowel-{run,info,bench}
    shows "^$prefix/" 5
fi

if [ -e "$libdir/libdowel-armci.so" ]; then
    echo "ARMCI, by pkg-config and as a prefix of its own"
    read -r -a flags < <(pkg-config --cflags --libs dowel-armci)
    expect 0 mpicc "$source_dir/tests/armci/calls.c" -o relinked "${flags[@]}"
    expect_lines '^passed' 1 ./relinked
    expect 0 mpicc "$source_dir/tests/armci/calls.c" -o alone -I "$libdir/dowel/armci/include" \
        -L "$libdir/dowel/armci/lib" -larmci
    expect_lines '^passed' 1 ./alone
fi

if [ -e "$libdir/libdowel-shmem.so" ]; then
    echo "OpenSHMEM, by pkg-config and CMake, and by PATH from a prefix with an awkward name"
    ring=$source_dir/tests/shmem/tools_ring.c
    rings() {
        expect 0 env PATH="$1/bin:$PATH" oshrun -n 3 "$2"
        shows '^PE . of 3: sum 6$' 3
    }

    expect 0 find "$prefix" '(' -name 'osh*' -o -name '*shmem*.h' ')' -not -path '*/dowel/shmem/*'
    shows . 0
    tools=$(pkg-config --variable=shmem_prefix dowel-shmem)
    read -r -a flags < <(pkg-config --cflags --libs dowel-shmem)
    expect 0 cc "$ring" "${flags[@]}" -o ring
    rings "$tools" ./ring
    printf 'add_executable(ring "%s")\ntarget_link_libraries(ring dowel::shmem)\n' "$ring" \
        >> CMakeLists.txt
    expect 0 cmake --build user
    rings "$tools" user/ring

    mv moved 'a b,c'
    tools="$scratch/a b,c${tools#"$prefix"}"
    expect 0 env PATH="$tools/bin:$PATH" oshcc "$ring" -o ring
    rings "$tools" ./ring
    mv 'a b,c' moved
fi

for plugin in "$libdir"/libdowel-*.so; do
    [ "${plugin##*/}" != libdowel-hooks.so ] || continue
    expect 0 ldd "$plugin"
    shows "libdowel.so.0 => $prefix/"
done
