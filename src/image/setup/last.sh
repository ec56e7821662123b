#!/bin/sh
# Runs last inside the new root of every built-in template.
set -eu

# Nothing of the host that built it.
printf '127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n' >/etc/hosts
echo sandbox >/etc/hostname
rm -f /etc/resolv.conf /etc/machine-id /boot/initrd.img* /initrd.img* /vmlinuz*
touch /etc/resolv.conf /etc/machine-id
# What saved time in the making is not for the user's own packages.
rm -f /etc/dpkg/dpkg.cfg.d/99mmdebstrap
