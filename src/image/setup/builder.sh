#!/bin/sh
# Runs inside the new root of the `dockerfile-builder` template, after its packages are installed.
set -eu
rm /usr/sbin/py3compile # From lean.sh.

# As in Docker, a name without a registry means Docker Hub, and never an alias for another.
rm -f /etc/containers/registries.conf.d/*
cat >/etc/containers/registries.conf <<'CONF'
unqualified-search-registries = ["docker.io"]
short-name-mode = "disabled"
CONF

cat >/etc/containers/storage.conf <<'CONF'
[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
CONF

# There is no systemd, and the VM's own network is the one that the egress policy governs.
cat >/etc/containers/containers.conf <<'CONF'
[containers]
netns = "host"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "crun"
CONF
mkdir -p /var/lib/containers
