#!/usr/bin/env bash
# Usage: slurm.sh COMMAND [ARGUMENT...]
#
# Runs COMMAND with a Slurm of its own: the nodes n1 and n2, which claim 8 CPUs each, and no MPI
# plug-in by default. The daemons live in new network, PID and mount namespaces, which have only
# loopback, so nothing else can reach them and they end with COMMAND, whose status is the result.
set -euo pipefail

if [ -z "${SLURM_RIG_DIR:-}" ]; then
    private=(unshare --mount --net --uts --pid --fork --kill-child --mount-proc)
    for program in munged mungekey slurmctld slurmd srun ip; do
        if ! command -v $program > /dev/null; then
            echo "skipped: a private Slurm needs $program"
            exit 77
        fi
    done
    if [ "$(id -u)" != 0 ] || ! "${private[@]}" true; then
        echo "skipped: a private Slurm needs root and namespaces"
        exit 77
    fi
    SLURM_RIG_DIR=$(mktemp -d)
    trap 'rm -rf "$SLURM_RIG_DIR"' EXIT
    SLURM_RIG_DIR=$SLURM_RIG_DIR "${private[@]}" "$0" "$@"
    exit
fi

dir=$SLURM_RIG_DIR
chmod 755 "$dir"
mkdir "$dir"/{state,n1,n2}
echo cluster > /proc/sys/kernel/hostname
echo '127.0.0.1 localhost cluster' > "$dir/names"
mount --bind "$dir/names" /etc/hosts
ip link set lo up
# With AI_ADDRCONFIG, which Slurm uses, a machine that has only 127.0.0.1 resolves no names.
ip address add 127.0.0.2/8 dev lo

# The tests may themselves run in an allocation of the site's Slurm.
unset "${!SLURM_@}" "${!SRUN_@}" "${!SALLOC_@}" "${!SBATCH_@}"
export SLURM_CONF=$dir/slurm.conf
cat > "$SLURM_CONF" <<END
ClusterName=tests
SlurmctldHost=cluster(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$dir/state
SlurmctldPidFile=$dir/slurmctld.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdSpoolDir=$dir/%n
SlurmdPidFile=$dir/%n.pid
SlurmdLogFile=$dir/%n.log
TmpFS=$dir/%n
NodeName=n1 NodeHostname=cluster NodeAddr=127.0.0.1 Port=16001 CPUs=8
NodeName=n2 NodeHostname=cluster NodeAddr=127.0.0.1 Port=16002 CPUs=8
PartitionName=all Nodes=n1,n2 Default=YES State=UP
END

mungekey --create --keyfile "$dir/munge.key"
munged --force --key-file "$dir/munge.key" --socket "$dir/munge.socket" \
    --pid-file "$dir/munged.pid" --log-file "$dir/munged.log" --seed-file "$dir/munged.seed"
slurmctld -c
slurmd -N n1
slurmd -N n2
until [ "$(timeout 10 sinfo -h -t idle -o %D 2> /dev/null)" = 2 ]; do
    if [ $SECONDS -gt 120 ]; then
        echo "Slurm did not start"
        tail "$dir"/*.log
        exit 1
    fi
    sleep 0.1
done
"$@"
