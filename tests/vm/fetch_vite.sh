#!/usr/bin/env bash
# Puts create-vite's vanilla project into FOLDER/app, with its packages, for test_preview.py.
set -euo pipefail

folder=${1:?usage: fetch_vite.sh FOLDER}
tests=$(dirname "$(readlink -f "$0")")/..

# Vite and all that it needs on Linux, pinned.
packages=(
  create-vite@9.4.1 vite@8.4.6
  @oxc-project/types@0.164.0 @rolldown/binding-linux-x64-gnu@1.6.0 @rolldown/pluginutils@1.1.2 detect-libc@2.1.2
  fdir@6.5.0 lightningcss@1.33.0 lightningcss-linux-x64-gnu@1.33.0 nanoid@3.3.20 picocolors@1.1.1 picomatch@4.0.7
  postcss@8.5.35 rolldown@1.6.0 source-map-js@1.3.0 tinyglobby@0.2.17
)

[[ $(cat "$folder/.fetched" 2>/dev/null) != "${packages[*]}" ]] || exit 0
echo "fetching Vite" >&2
rm -rf "$folder"
mkdir -p "$folder/work" "$folder/app"
cd "$folder/work"

"$tests/npm.sh" "$(dirname "$folder")/npm" install --prefix "$PWD" --no-save "${packages[@]}"
cp -r node_modules/create-vite/template-vanilla/. ../app
mv node_modules ../app
cd ..
rm -rf work
echo "${packages[*]}" >.fetched
