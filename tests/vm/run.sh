#!/bin/sh
# Boots a Debian tree in QEMU, from memory and with no network, and runs guest.sh in it. Call it
# from the build folder. It makes the tree if there is none. Exit status 77 means skipped.
#
#     tests/vm/run.sh TREE PROGRAM...
set -eu

skip() {
    echo "SKIP: the tests in a virtual machine: $1" >&2
    exit 77
}

pack() {
    cpio --quiet --create --format=newc --owner=0:0
}

source=$(cd "$(dirname "$0")/../.." && pwd)
tree=${1:?Usage: $0 TREE PROGRAM...}
shift
[ "$(uname -m)" = x86_64 ] || skip 'they are written for x86_64'
[ "$(id -u)" -eq 0 ] || skip 'only root can make and read a Debian tree'
[ -z "${SANITIZERS:-}" ] || skip "the guest lacks the sanitizers' libraries"
for tool in qemu-system-x86_64 cpio; do
    command -v "$tool" >/dev/null || skip "$tool is missing"
done

if [ ! -d "$tree" ]; then
    trap 'rm -rf "$tree"' EXIT
    "$source/tools/debian-tree" "$tree" systemd systemd-sysv dbus libpam-systemd \
        linux-image-cloud-amd64 tiny-initramfs python3-pytest \
        libev4 libjansson4 libnats3.4 libncursesw6 libprotobuf-c1 libzstd1 libdw1 libseccomp2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/root/opt/build" "$work/root/opt/tests/workers"
cp --parents "$@" "$work/root/opt/build"
cp -r "$source/tests/integration" "$source/tests/pytest.ini" "$work/root/opt/tests"
cp "$source/tests/vm/test_units.py" "$work/root/opt/tests/integration"
cp "$source/tests/workers/ops.h" "$work/root/opt/tests/workers"
cp "$source/tests/vm/guest.sh" "$work/root/opt"
chmod -R a+rX "$work/root"
{
    (cd "$tree" && find . \( -path ./boot -o -path ./usr/lib/modules -o -path ./usr/share/doc \
        -o -path ./usr/share/locale -o -path ./usr/share/man \) -prune -o -print | pack)
    (cd "$work/root" && find opt | pack)
} >"$work/initrd"

# The console is the first serial port, and the tests report on the second. It is emulated, since
# KVM inside another virtual machine can hang.
timeout --foreground 900 qemu-system-x86_64 -accel tcg -smp 2 -m 1536 \
    -nodefaults -display none -no-reboot -serial file:vm-test.log -serial "file:$work/report" \
    -kernel "$(find "$tree/boot" -name 'vmlinuz-*' | sort -V | tail -n 1)" -initrd "$work/initrd" \
    -append 'console=ttyS0 panic=-1 rdinit=/sbin/init systemd.run=/opt/guest.sh
        systemd.run_success_action=poweroff-immediate
        systemd.run_failure_action=poweroff-immediate' </dev/null || :
tr -d '\r' <"$work/report"
grep -q '^exit status 0' "$work/report" || {
    echo "FAIL: the tests in a virtual machine; its console is in vm-test.log" >&2
    exit 1
}
