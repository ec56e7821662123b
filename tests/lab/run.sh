#!/usr/bin/env bash
# Boots the lab host, an emulated machine whose CPU has virtualisation, and runs pytest in it with real KVM.
# It has no network device. `./dev lab` prepares for this.
# Usage: run.sh ENGINE PYTEST_ARGUMENT...
set -euo pipefail
PATH=$PATH:/usr/sbin

here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
build=$root/build
cache=${PADDOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/paddock}
engine=$1
shift

# The host's Debian release, so that the programs built here run there.
packages=linux-image-6.12-cloud-amd64,initramfs-tools,qemu-system-x86,e2fsprogs,iproute2,procps,curl,kmod,mount
packages+=,python3-pytest,python3-jsonschema,libarchive13,libspdlog1.10,libtomlplusplus3,libsqlite3-0,libseccomp2
packages+=,nftables,openssl,libc-ares2,libldns3,libpsl5,libidn2-0,libisal2,libwslay1
system=$cache/lab/$(cat <(echo "$packages") "$here/init.sh" | sha256sum | cut -c1-16)

make_system() {
  echo "lab: making the lab host's disk" >&2
  rm -rf "$cache"/lab/*/
  mkdir "$system.new"
  # shellcheck disable=SC2016 # $1 is the hook's own argument.
  mmdebstrap --quiet --mode=unshare --variant=essential --format=tar --include="$packages" \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools" && echo squashfs >"$1/etc/initramfs-tools/modules"' \
    --customize-hook='mkdir "$1/lab"' \
    --customize-hook="upload $(printf %q "$here/init.sh") /lab-init" --customize-hook='chmod +x "$1/lab-init"' \
    --customize-hook='cp -L "$1/vmlinuz" "$1/kernel" && cp -L "$1/initrd.img" "$1/initrd"' \
    --customize-hook="download /kernel $(printf %q "$system.new/kernel")" \
    --customize-hook="download /initrd $(printf %q "$system.new/initrd")" \
    bookworm - | tar2sqfs --quiet --no-xattr --compressor lz4 "$system.new/root"
  mv "$system.new" "$system"
}

mkdir -p "$cache/lab"
exec 9>"$cache/lab/lock"
flock 9
[[ -d $system ]] || make_system
exec 9>&-

work=$(mktemp -d "$build/lab-XXXXXX")
trap 'rm -rf "$work"' EXIT
files=$work/files
mkdir -p "$files"/{build,cache/images,src/api/native,src/egress,tmp}
cp -r "$root/tests" "$files"
cp -r "$root/src/api/native/openapi" "$files/src/api/native"
cp -r "$root/src/egress/selftest" "$files/src/egress"
cp "$build"/{paddock,paddock-guest,fault-injector.so} "$files/build"
[[ ! -f $build/paddock-bench ]] || cp "$build/paddock-bench" "$files/build"
# The template that was last used, which is this build's.
image=$(find "$cache/images" -maxdepth 1 -name 'base-*' ! -name '*.draft' -printf '%T@ %p\n' | sort -n | tail -1)
cp -r --sparse=always "${image#* }" "$files/cache/images"
[[ $engine != firecracker ]] || cp "$(command -v "${PADDOCK_FIRECRACKER:-firecracker}")" "$files/build/firecracker"
printf '%s\n' "export PADDOCK_TEST_ENGINE=$engine" \
  "${LAB_COMMAND:-python3 -B -m pytest -c tests/vm/pytest.ini $(printf '%q ' "$@")}" >"$files/job"
mke2fs -q -t ext4 -O ^has_journal -E assume_storage_prezeroed=1,root_owner=0:0 -d "$files" "$work/disk" 16G >/dev/null
rm -rf "$files"

echo "lab: booting, for $engine" >&2
timeout --foreground "${LAB_TIMEOUT:-2h}" qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot \
  -machine q35 -accel tcg,thread=multi -cpu max,vendor=AuthenticAMD,-la57,-erms,-fsrm -smp "${LAB_CPUS:-1}" -m 4096 \
  -kernel "$system/kernel" -initrd "$system/initrd" \
  -append 'root=/dev/vda rootfstype=squashfs init=/lab-init console=ttyS0 quiet loglevel=3 panic=-1 no_timer_check tsc=reliable mitigations=off norandmaps' \
  -drive "if=virtio,format=raw,read-only=on,file.filename=${system//,/,,}/root" \
  -drive "if=virtio,format=raw,cache=unsafe,file.filename=${work//,/,,}/disk" \
  -serial stdio </dev/null | sed -u 's/\r$//' | tee "$work/console"
grep -qx 'lab: the job exited with 0' "$work/console"
