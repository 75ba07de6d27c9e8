#!/bin/bash
# Run by index.ts in namespaces of its own: a Docker engine that holds local/busybox:1, until stdin closes.
set -euo pipefail
ip link set lo up
mount -t tmpfs tmpfs /run
# The engine neither reads the machine's settings nor writes its key beside them.
mkdir -p /etc/docker /opt && mount -t tmpfs tmpfs /etc/docker
mkdir -p /opt/containerd && mount -t tmpfs tmpfs /opt/containerd

# Mounted afresh, each hierarchy starts at the caller's own cgroup, and sysfs shows this network's devices.
hierarchies=$(awk '$3 == "cgroup" { print $2, $4 }' /proc/self/mounts)
umount --recursive /sys/fs/cgroup
mount -t sysfs sysfs /sys
if [[ -z $hierarchies ]]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r path options; do
    mkdir -p "$path" && mount -t cgroup -o "$options" cgroup "$path"
  done <<<"$hierarchies"
fi

# A parent of its own, so that two labs at once do not remove each other's cgroups.
parent=cofferdam-lab-$RANDOM$RANDOM
dockerd --data-root /run/lab/docker --cgroup-parent "/$parent" --iptables=false --oom-score-adjust=0 >/run/dockerd.log 2>&1 &
timeout 50 sh -c 'until docker version >/dev/null 2>&1; do sleep 0.1; done' || { cat /run/dockerd.log >&2 && exit 1; }
docker load --quiet --input "$COFFERDAM_LAB/busybox.tar" >/dev/null
echo ready
cat >/dev/null
docker ps --all --quiet | xargs --no-run-if-empty docker rm --force >/dev/null
find /sys/fs/cgroup -depth -type d -path "*/$parent*" -delete
