#!/usr/bin/env bash
# Usage: hosts.sh COUNT COMMAND [ARGUMENT...]
#
# Runs COMMAND on the first of COUNT hosts, named host0, host1 and so on. Each is a network namespace
# with its own name and /dev/shm, whose interface wire0 leads only to the others. $REMOTE_SHELL runs
# a command on one of them, as ssh would. Beyond two hosts, a bridge named switch joins them, in a
# namespace of that name. All of it ends with COMMAND, whose status is the result.
set -euo pipefail

if [ -z "${HOSTS_DIR:-}" ]; then
    if [ "$(id -u)" != 0 ] || ! command -v ip > /dev/null ||
        ! unshare --mount --net --pid --fork --mount-proc ip link add type veth; then
        echo "skipped: several hosts need root, iproute2 and network namespaces"
        exit 77
    fi
    HOSTS_DIR=$(mktemp -d)
    trap 'rm -rf "$HOSTS_DIR"' EXIT
    HOSTS_DIR=$HOSTS_DIR unshare --mount --net --pid --fork --kill-child --mount-proc "$0" "$@"
    exit
fi

count=$1
shift
mount -t tmpfs run /run
echo '127.0.0.1 localhost' > "$HOSTS_DIR/names"
for ((i = 0; i < count; i++)); do
    ip netns add "host$i"
done
if [ "$count" = 2 ]; then
    ip link add wire0 netns host0 type veth peer name wire0 netns host1
else
    ip link add switch up type bridge
    ip netns attach switch $$
fi
for ((i = 0; i < count; i++)); do
    if [ "$count" != 2 ]; then
        ip link add "port$i" up master switch type veth peer name wire0 netns "host$i"
    fi
    ip -n "host$i" address add "10.78.0.$((i + 1))/24" dev wire0
    ip -n "host$i" link set wire0 up
    ip -n "host$i" link set lo up
    echo "10.78.0.$((i + 1)) host$i" >> "$HOSTS_DIR/names"
    mkdir -p "/run/shm-host$i"
done
mount --bind "$HOSTS_DIR/names" /etc/hosts

cat > "$HOSTS_DIR/enter" <<'END'
#!/bin/sh
exec ip netns exec "$1" unshare --uts --ipc sh -c \
    'echo "$0" > /proc/sys/kernel/hostname && mount --bind "/run/shm-$0" /dev/shm && exec "$@"' "$@"
END
cat > "$HOSTS_DIR/shell" <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec "$(dirname "$0")/enter" "$host" sh -c "$*"
END
chmod +x "$HOSTS_DIR/enter" "$HOSTS_DIR/shell"
export REMOTE_SHELL=$HOSTS_DIR/shell

# An interface says that it is running a moment after it is set up.
for ((i = 0; i < count; i++)); do
    for _ in $(seq 100); do
        ip -n "host$i" link show wire0 | grep -q 'state UP' && break
        sleep 0.05
    done
done
"$HOSTS_DIR/enter" host0 "$@"
