#!/bin/sh
# Runs on the host, and writes a built-in template's layer to stdout: a program in /usr/lib/paddock/FOLDER.
# Usage: layer.sh FOLDER [NAME CONTENT]...
set -eu
umask 022
cd "$TMPDIR"
folder=usr/lib/paddock/$1
shift
mkdir -p "$folder" usr/bin
while [ $# -gt 0 ]; do
  printf %s "$2" >"$folder/$1"
  case $2 in '#!'*) chmod +x "$folder/$1" ;; esac
  shift 2
done

if [ -f "$folder/requirements.txt" ]; then
  if ! python3 -m pip --version >/dev/null 2>&1; then
    echo 'this template needs pip on the host (run: apt-get install python3-pip)' >&2
    exit 1
  fi
  python3 -m pip --disable-pip-version-check install --no-deps --no-compile --only-binary :all: \
    --python-version 3.13 --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64 \
    --target "$folder/packages" --requirement "$folder/requirements.txt" >&2
fi
if [ -f "$folder/programs.txt" ]; then
  while read -r name path; do ln -s "/$folder/$path" "usr/bin/$name"; done <"$folder/programs.txt"
fi
tar --create --owner=0 --group=0 --numeric-owner --mode=g-s usr
