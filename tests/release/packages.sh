#!/usr/bin/env bash
# The demo runs from the source tarball, from a .deb, and through FetchContent.
# Usage: packages.sh BUILD_DIR
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
for program in clang git dpkg-shlibdeps file; do
    command -v $program > /dev/null || skip "the packages' test needs $program"
done
export TIME_LIMIT=900
cd "$scratch"

echo "the tarball, with clang, strict warnings and no optional dependency"
expect 0 cpack --config "$1/CPackSourceConfig.cmake" -B "$scratch/source"
tar xf source/dowel-*.tar.gz
mv dowel-* tree
[ ! -e tree/build ] || fail "the tarball holds a build"
git -C tree init -q
git -C tree add -A
git -C tree -c user.name=test -c user.email=test@localhost commit -q -m "Import the tarball"
mkdir nothing
expect 0 cmake -S tree -B bare -DCMAKE_C_COMPILER=clang -DDOWEL_STRICT=ON \
    -DCMAKE_C_FLAGS_RELWITHDEBINFO=-O2 \
    -DCMAKE_FIND_ROOT_PATH="$scratch/nothing" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY \
    -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON -DCMAKE_INSTALL_PREFIX=/usr
expect 0 cmake --build bare -j "$(nproc)"
expect 0 grep -r -l --include='*.d' -e stdlib.h bare
expect 1 grep -r -l --include='*.d' -E '/(rdma|infiniband)/|/(mpi|pmix|cuda|liburing)\.h' bare
expect 0 bare/bin/dowel run -n 3 bare/bin/matmul 256
shows ', 0 wrong' 1

echo "the .deb"
expect 0 cpack --config bare/CPackConfig.cmake -B "$scratch/binary"
expect 0 dpkg-deb --field binary/dowel_*.deb Depends
shows '^libc6 [^,]*$' 1
dpkg-deb -x binary/dowel_*.deb root
PKG_CONFIG_PATH=$(dirname "$(find "$scratch/root" -name dowel.pc)")
export PKG_CONFIG_PATH
read -r -a flags < <(pkg-config --cflags --libs dowel)
expect 0 cc -O2 root/usr/share/doc/dowel/examples/matmul.c "${flags[@]}" -o matmul
expect 0 root/usr/bin/dowel run -n 3 ./matmul 256
shows ', 0 wrong' 1
tools=$(pkg-config --variable=shmem_prefix dowel-shmem)/bin
expect 0 "$tools/oshcc" tree/tests/shmem/tools_ring.c -o ring
expect 0 "$tools/oshrun" -n 3 ./ring
shows '^PE . of 3: sum 6$' 3

echo "FetchContent builds the library alone"
mkdir user
cp tree/examples/matmul.c user
cat > user/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.16)
project(user C)
include(FetchContent)
FetchContent_Declare(dowel GIT_REPOSITORY file://$scratch/tree GIT_TAG $(git -C tree rev-parse HEAD))
FetchContent_MakeAvailable(dowel)
add_executable(matmul matmul.c)
target_link_libraries(matmul dowel::dowel)
END
expect 0 cmake -S user -B fetched
expect 0 cmake --build fetched -j "$(nproc)"
shows 'Built target (dowel_(cli|manual)|dowel-(armci|mpqc|shmem)|hello|test_)' 0
expect 0 root/usr/bin/dowel run -n 3 fetched/matmul 256
shows ', 0 wrong' 1
