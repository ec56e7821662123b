#!/bin/bash
# PID 1 of the lab host. As a shell, it reaps the VMMs that outlive their servers.
set_up() {
  modprobe -a kvm-amd tun &&
    mount /dev/vdb /lab &&
    chmod 1777 /lab/tmp &&
    mount --bind /lab/tmp /tmp &&
    mount -t cgroup2 -o favordynmods cgroup2 /sys/fs/cgroup &&
    ln -sfn /proc/self/fd /dev/fd &&
    chmod 666 /dev/kvm &&
    ip link set lo up &&
    cd /lab || return
}

export PATH=/lab/build:/usr/sbin:/usr/bin HOME=/tmp PADDOCK_CACHE=/lab/cache PADDOCK_TEST_SLOWDOWN=5 COLUMNS=120
set_up && bash job </dev/null 2>&1 | cat
echo "lab: the job exited with ${PIPESTATUS[0]}"
sleep 0.2
echo b >/proc/sysrq-trigger
