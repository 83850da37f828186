#!/usr/bin/env bash
# No driver, no device, and the toolkit's stub. Usage: absent.sh PROGRAM DOUBLES [STUB]
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/../support/common.sh"

DOUBLE_NO_DEVICE=1 LD_LIBRARY_PATH=$2 expect 0 "$1"
shows '^No such device: .*CUDA sees no device'

# The loader takes the first file of that name, even one that it cannot use.
: > "$scratch/libcuda.so.1"
LD_LIBRARY_PATH=$scratch expect 0 "$1"
shows '^No such file or directory: .*cannot load libcuda.so.1'

[ -e "${3:-}" ] || { echo "skipped: the stub needs the CUDA toolkit" && exit; }
ln -s -f "$3" "$scratch/libcuda.so.1"
LD_LIBRARY_PATH=$scratch expect 0 "$1"
shows "^No such file or directory: .*the toolkit's stub"
