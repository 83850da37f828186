#!/usr/bin/env bash
# oshcc and oshrun, found by PATH.
# Usage: tools.sh TOOLS_FOLDER
# shellcheck source=tests/support/common.sh
# shellcheck disable=SC2016
. "$(dirname "$0")/../support/common.sh"
ring=$(realpath "$(dirname "$0")/tools_ring.c")
PATH=$1:$PATH
unset OSHMEM_CC OSHMEM_CXX SHMEM_CC SHMEM_CXX SLURM_JOB_NUM_NODES
cd "$scratch"

runs() {
    expect 0 oshrun -n 3 "$1"
    shows '^PE . of 3: sum 6$' 3
}

# command_is PATTERN WRAPPER ARGUMENT...: the wrapper would run the compiler so.
command_is() {
    OSHMEM_CC=echo OSHMEM_CXX=echo expect 0 "${@:2}"
    shows "^-I.*/dowel/shmem/include$1$"
}

echo "oshcc compiles and links, with no warning of its own"
expect 0 oshcc -Wall -Werror -c "$ring" -o 'a ring.o'
shows . 0
expect 0 oshcc 'a ring.o' -o ring
runs ring
if command -v c++ > /dev/null; then
    expect 0 oshc++ -x c++ - -o ring++ < "$ring"
    runs ./ring++
fi
expect 0 oshcc -E -dM -include shmem.h -x c /dev/null
shows '^#define SHMEM_MINOR_VERSION 5$'
expect 0 oshcc -v
expect 1 oshcc missing.c

echo "it adds libraries only to a link"
for option in -c -S -E -M -MM -r -fsyntax-only; do
    command_is " $option a.c" oshcc $option a.c
done
command_is '' oshcc
command_is ' --version' oshcxx --version
command_is ' a.h -o a.gch' oshCC a.h -o a.gch
command_is ' -MD -Xlinker -E a.c -lm -L.* -ldowel-shmem' oshcc -MD -Xlinker -E a.c -lm

echo "it shows its options, and takes another compiler"
expect 0 bash -c "$(oshcc 'a ring.o' -show -o 'shown $"')"
runs './shown $"'
expect 0 bash -c "cc $(oshcc --showme:compile) '$ring' $(oshcc -showme:link) -o parts"
runs ./parts
expect 0 test -e "$(eval echo "$(oshcc --showme:incdirs)")/shmem.h"
expect 2 oshcc --showme:everything
SHMEM_CC='ccache gcc' OSHMEM_CXX=no expect 0 oshcc --showme
shows '^ccache gcc .* -ldowel-shmem$'
OSHMEM_CXX=clang++ SHMEM_CXX=no CXX=no expect 0 oshc++ --showme:command
shows '^clang\+\+$'
OSHMEM_CC=oshcc expect 2 oshcc a.c
ln -s "$1/oshcc" linked
command_is ' -c a.c' ./linked -c a.c

# starts COUNT OPTION...
starts() {
    expect 0 oshrun "${@:2}" sh -c 'echo "started [$*]"' - -n 'a b'
    shows '^started \[-n a b\]$' "$1"
}

refuses() {
    expect 2 oshrun "${@:2}"
    shows "^oshrun: .*$1"
}

echo "oshrun takes other launchers' options"
printf '# hosts\n\nlocalhost slots=2\n%s:2' "$HOSTNAME" > hosts
starts 1
starts 2 -n2 --
starts 2 --np=2 --oversubscribe --allow-run-as-root --bind-to none --mca memory ^patcher -l
starts 2 -np 2 -ppn 4 -H localhost:3
starts 3 --map-by ppr:3:node
starts 3 -host localhost:2,127.0.0.1
starts 4 --hostfile hosts
mkdir folder
printf '#!/bin/sh\necho "$A|$B|$C|$D|$name|${PWD##*/}"\n' > show
chmod +x show
D=4 name=kept expect 0 oshrun -x 'A=1 =2' -genv B -2 -env C=3 -x D -H localhost -wdir folder ./show
shows '^1 =2\|-2\|3\|4\|kept\|folder$' 1
expect 0 oshrun cat <<< 'typed'
shows '^typed$' 1
expect 7 oshrun -n 2 sh -c 'exit 7'
expect 127 oshrun missing
expect 0 sh -c 'oshrun --timeout 1 sleep 1000; [ $? = 124 ]'
SLURM_JOB_NUM_NODES=2 starts 1
shows 'srun --mpi=pmix'

echo "and refuses what it cannot do"
echo 'elsewhere slots=2' >> hosts.far
refuses 'is another host' -H localhost,elsewhere true
shows 'mpirun.*mpiexec.*srun'
refuses 'is another host' -f hosts.far true
refuses 'need several hosts' -n 4 -ppn 2 true
refuses 'second program' -n 1 true : -n 1 true
refuses 'cannot read' -f missing true
refuses 'cannot enter' -wdir missing true
refuses 'takes a number' -n 0 true
refuses 'does not name a variable' -x 1=2 true
refuses 'unknown option --colour' --colour true
refuses 'lacks a value' --mca btl
refuses 'no program' -n 2
