#!/usr/bin/env bash
# Usage: soft_roce.sh KERNEL_DIR COMMAND [ARGUMENT...]
#
# Runs COMMAND in an emulated guest with Debian's kernel and a Soft-RoCE device: rxe0, on a dummy
# interface that leads nowhere. The guest sees this machine's files read-only, under an overlay that
# is thrown away, and has DOWEL_TEST_GUEST set. It shows correctness only. The kernel is downloaded
# once, and unpacked into KERNEL_DIR. The exit status is the command's.
# shellcheck source=tests/support/common.sh
. "$(dirname "$0")/common.sh"
kernel=$1
shift

[ "$(id -u)" = 0 ] || skip "the Soft-RoCE guest needs root"
[ "$(uname -m)" = x86_64 ] || skip "the Soft-RoCE guest needs x86-64"
for program in qemu-system-x86_64 busybox cpio depmod rdma apt-get; do
    command -v $program > /dev/null || skip "the Soft-RoCE guest needs $program"
done

# Two guests may start at once.
exec 9> "$kernel.lock"
flock 9
if [ ! -d "$kernel" ]; then
    package=$(apt-cache depends linux-image-amd64 2> /dev/null | awk '/Depends/ { print $2; exit }') || true
    [ -n "$package" ] || skip "the Soft-RoCE guest needs Debian's linux-image-amd64"
    (cd "$scratch" && expect 0 apt-get download "$package" && dpkg -x ./*.deb kernel)
    [ -d "$scratch/kernel/lib" ] || ln -s usr/lib "$scratch/kernel/lib"
    depmod -b "$scratch/kernel" "$(ls "$scratch/kernel/lib/modules")"
    mv "$scratch/kernel" "$kernel"
fi
exec 9>&-
version=$(ls "$kernel/lib/modules")

initrd=$scratch/initrd job=$scratch/job
mkdir -p "$initrd"/{bin,modules,dev,proc,lower,rw,new,job} "$job"
cp "$(command -v busybox)" "$initrd/bin"
# rxe asks the crypto API for crc32, which no symbol shows.
for module in virtio_pci 9pnet_virtio 9p overlay dummy crc32_generic rdma_rxe rdma_ucm; do
    modprobe -d "$kernel" -S "$version" -C /dev/null --show-depends $module
done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r file; do
    cp "$file" "$initrd/modules"
    basename "$file" >> "$initrd/modules/order"
done

cat > "$initrd/init" <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT
set -e
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod "/modules/$module"; done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose root /lower
mount -t 9p -o $options job /job
mount -t tmpfs rw /rw
mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/lower,upperdir=/rw/upper,workdir=/rw/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir /new/run/job
mount --bind /job /new/run/job
exec switch_root /new /bin/bash /run/job/start
END
chmod +x "$initrd/init"
(cd "$initrd" && find . | cpio -o -H newc --quiet) > "$scratch/initrd.cpio"

cat > "$job/start" <<END
trap 'busybox poweroff -f' EXIT
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run DOWEL_TEST_GUEST=1
ulimit -l unlimited
echo 4 > /proc/sys/vm/nr_hugepages
ip link set lo up
ip addr add 10.77.0.1/24 dev dummy0
ip link set dummy0 up
rdma link add rxe0 type rxe netdev dummy0
# By default rxm sizes its queues for 1,024 peers, which is more than rxe allows.
export FI_UNIVERSE_SIZE=16 FI_VERBS_IFACE=dummy0
# libfabric reads all of this file at start-up, which takes seconds when emulated.
mount --bind /dev/null /proc/kallsyms
# libibverbs would load every vendor's driver.
find /etc/libibverbs.d -type f ! -name rxe.driver -delete
set +e
$(printf '%q ' "$@") < /dev/null > /run/job/output 2>&1
echo \$? > /run/job/status
END

# The features that are left out are slow to emulate.
timeout -k 5 1100 qemu-system-x86_64 -accel tcg,thread=multi -smp 2 -m 2048 -nic none \
    -cpu max,-erms,-fsrm,-la57,-smap,-smep -nodefaults -display none -no-reboot -kernel "$kernel/boot/vmlinuz-$version" \
    -initrd "$scratch/initrd.cpio" -serial "file:$out" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0 tsc=reliable" \
    -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$job,mount_tag=job,security_model=none" < /dev/null || true
cat "$job/output" || true
[ -s "$job/status" ] || fail "the guest gave no status; its console follows"
exit "$(cat "$job/status")"
