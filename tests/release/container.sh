#!/usr/bin/env bash
# The demo runs in a default container, and `dowel info` says what is missing there.
# Usage: container.sh CONFINE BUILD_DIR
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"
"$1" true || exit
cp -a "$2"/bin/{dowel,matmul} "$2"/lib/libdowel.so* "$scratch"
chmod -R a+rX "$scratch"
cd "$scratch"
export LD_LIBRARY_PATH=$scratch DOWEL_INTERFACE=lo

expect failure "$1" touch /dev/shm/file
expect 0 "$1" ./dowel run -n 4 ./matmul
shows ', 0 wrong' 1
expect 0 "$1" ./dowel info
shows '^cache +stable-only.*userfaultfd' 1
shows '^memlock +64 KiB$' 1
shows '^io_uring +no ring' 1
shows 'fix: .*(allow userfaultfd|raise memlock|allow io_uring)' 3
