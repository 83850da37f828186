#!/usr/bin/env bash
# oshrun: `dowel run`, with the options that scripts give Open MPI's and Hydra's launchers.
# The variables have a prefix because the PEs would see a change to one that the caller has exported.

usage() {
    cat <<'END'
Usage: oshrun [OPTION...] PROGRAM [ARGUMENT...]

Start PROGRAM as several PEs on this machine. For several hosts use mpirun, mpiexec or srun.

  -n, -np, -c COUNT         How many PEs. By default -ppn or the host's slots, and otherwise 1.
  -ppn, -npernode, -N COUNT How many PEs this machine may have.
  -x NAME[=VALUE]           Set a variable; so do -env NAME VALUE and -genv NAME VALUE.
                            The PEs get the whole environment anyway.
  -wdir FOLDER              Start there.
  -host LIST, -hostfile FILE
                            These may name only this machine.
  -timeout SECONDS          End the job after that time, with status 124.

It ignores Open MPI's and Hydra's options for binding, mapping, labels and MCA parameters.
END
}

refuse() {
    echo "oshrun: $1" >&2
    exit 2
}

needs_hosts() {
    refuse "$1, but oshrun starts PEs only on this machine. For several hosts, give the same program to
mpirun (Open MPI), mpiexec (MPICH), or srun --mpi=pmix or --mpi=pmi2 (Slurm)."
}

# check_count OPTION VALUE
check_count() {
    [[ $2 =~ ^[1-9][0-9]{0,8}$ ]] || refuse "$1 takes a number from 1 up, not \"$2\""
}

# add_host NAME[:SLOTS]
add_host() {
    local name=${1%:*} slots=1
    [[ $1 != *:* ]] || slots=${1##*:}
    case $name in
    localhost | 127.0.0.1 | "$HOSTNAME" | "${HOSTNAME%%.*}") ;;
    *) needs_hosts "\"$name\" is another host" ;;
    esac
    check_count "a host's slots" "$slots"
    osh_slots=$((${osh_slots:-0} + slots))
}

add_hosts() {
    local hosts host
    IFS=, read -r -a hosts <<< "$1"
    for host in "${hosts[@]}"; do add_host "$host"; done
}

add_hostfile() {
    local host rest
    if [ ! -r "$1" ] || [ -d "$1" ]; then refuse "cannot read the host file \"$1\""; fi
    while read -r host rest || [ -n "$host" ]; do
        [[ $host == [!#]* ]] || continue
        [[ ! " ${rest%%#*}" =~ [[:space:]]slots=([0-9]+) ]] || host+=:${BASH_REMATCH[1]}
        add_host "$host"
    done < "$1"
}

# set_variable NAME[=VALUE]
set_variable() {
    [[ $1 =~ ^[[:alpha:]_][[:alnum:]_]*(=|\*?$) ]] || refuse "\"$1\" does not name a variable"
    [[ $1 != *=* ]] || export "${1?}"
}

# How many words follow an option. Fails for an unknown one.
count_values() {
    case $1 in
    h | help | V | version | q | quiet | v | verbose | l | prepend-rank | tag-output | genvall | envall | \
        oversubscribe | allow-run-as-root | use-hwthread-cpus | report-bindings | display-map | \
        bind-to-none | bind-to-core | bind-to-socket | bynode | byslot | bycore | print-all-exitcodes)
        osh_values=0
        ;;
    n | np | c | N | ppn | npernode | x | wd | wdir | H | host | hosts | f | hostfile | machinefile | \
        timeout | bind-to | map-by | rank-by | genvlist | envlist | launcher | bootstrap | iface | prefix)
        osh_values=1
        ;;
    env | genv | mca | gmca | omca | prtemca | pmixmca) osh_values=2 ;;
    *) return 1 ;;
    esac
}

osh_dowel=$(readlink -f -- "$0")
osh_dowel=${osh_dowel%/*}/@tools_to_bin@/dowel
osh_pes='' osh_per_node='' osh_slots='' osh_folder='' osh_timeout=()

while [[ ${1:-} == -* ]]; do
    case $1 in
    --) shift && break ;;
    -n[0-9]*) set -- -n "${1#-n}" "${@:2}" ;;
    -*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    esac
    osh_option=${1#-}
    osh_option=${osh_option#-}
    [[ $osh_option != @(env|genv) || ${2:-} != *=* ]] || osh_option=x
    count_values "$osh_option" || refuse "unknown option $1; see oshrun --help"
    [ $# -gt "$osh_values" ] || refuse "$1 lacks a value"
    case $osh_option in
    h | help) usage && exit ;;
    V | version) echo "oshrun (Dowel) @PROJECT_VERSION@" && exit ;;
    n | np | c) check_count "$1" "$2" && osh_pes=$2 ;;
    N | ppn | npernode) check_count "$1" "$2" && osh_per_node=$2 ;;
    map-by) [[ ! $2 =~ ^ppr:([1-9][0-9]{0,8}):node ]] || osh_per_node=${BASH_REMATCH[1]} ;;
    x) set_variable "$2" ;;
    env | genv) set_variable "$2=$3" ;;
    wd | wdir) osh_folder=$2 ;;
    H | host | hosts) add_hosts "$2" ;;
    f | hostfile | machinefile) add_hostfile "$2" ;;
    timeout) check_count "$1" "$2" && osh_timeout=(timeout --foreground "$2") ;;
    esac
    shift $((osh_values + 1))
done

[ $# -gt 0 ] || refuse "no program given; see oshrun --help"
for osh_word in "$@"; do
    [ "$osh_word" != : ] || refuse "\":\" starts a second program, but all PEs must run the same one"
done
osh_pes=${osh_pes:-${osh_per_node:-${osh_slots:-1}}}
[ "$osh_pes" -le "${osh_per_node:-$osh_pes}" ] ||
    needs_hosts "$osh_pes PEs at $osh_per_node a node need several hosts"
[ "${SLURM_JOB_NUM_NODES:-1}" = 1 ] ||
    echo "oshrun: all PEs run on this node; srun --mpi=pmix or --mpi=pmi2 uses the whole allocation" >&2

# As Open MPI does, look in the current folder for a program that is not on PATH.
[[ $1 == */* ]] || type -P -- "$1" > /dev/null || [ ! -f "$1" ] || set -- "./$1" "${@:2}"
if [ -n "$osh_folder" ]; then
    [[ $1 != [!/]*/* || ! -f $1 ]] || set -- "$PWD/$1" "${@:2}"
    CDPATH='' cd -- "$osh_folder" 2> /dev/null || refuse "cannot enter the folder \"$osh_folder\""
fi
exec "${osh_timeout[@]}" "$osh_dowel" run -n "$osh_pes" -- "$@"
