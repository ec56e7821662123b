#!/usr/bin/env bash
# Runs npm: this machine's, or else Debian 13's, which it unpacks in FOLDER.
set -euo pipefail

folder=${1:?usage: npm.sh FOLDER ARG...}
shift
set -- "$@" --ignore-scripts --no-audit --no-fund --loglevel=error

# Older versions of Node make npm leave out Vite's native parts.
if command -v npm >/dev/null && [[ $(node -p 'process.versions.node.localeCompare("20.19", "en", {numeric: true})') == 1 ]]; then
  exec npm "$@"
fi
if [[ ! -d $folder ]]; then
  rm -rf "$folder.new"
  mkdir "$folder.new"
  mmdebstrap --quiet --mode=unshare --variant=extract --format=tar --include=base-files,npm trixie - | tar -x -C "$folder.new" ./usr
  mv "$folder.new" "$folder"
fi
export NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-/etc/ssl/certs/ca-certificates.crt}
# It stands in for /usr, for this one command. /etc and the home folder stay, with npm's settings.
# shellcheck disable=SC2016
exec unshare --mount --map-root-user sh -c 'mount --bind "$0/usr" /usr && exec /usr/bin/node /usr/bin/npm "$@"' "$folder" "$@"
