#!/bin/sh
# What a recipe's steps do in the guest, with any POSIX shell. The arguments name a function, and give it its own.
# shellcheck disable=SC2317,SC2329
set -eu

with_group() {
  case $1 in
    *:*) echo "$1" ;;
    *) echo "$1:$(id -g "$1" 2>/dev/null || echo 0)" ;;
  esac
}

# PATH OWNER
make_folder() {
  [ ! -d "$1" ] || return 0
  mkdir -p "$1"
  chown "$(with_group "$2")" "$1"
}

is_real_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

# FOLDER TARGET. A folder that is there keeps its owner and mode, and may be a link, as /bin often is.
merge() {
  for inner in "$1"/*/ "$1"/.[!.]*/ "$1"/..?*/; do
    inner=${inner%/}
    if is_real_folder "$inner" && [ -d "$2/${inner##*/}" ]; then
      (merge "$inner" "$2/${inner##*/}")
      rm -rf "$inner"
    fi
  done
  # shellcheck disable=SC2016
  find "$1/" -mindepth 1 -maxdepth 1 -exec sh -c 'cp -alf "$@" "$0"' "$2/" {} +
}

# FOLDER SOURCE TARGET OWNER MODE. Hard links, so that nothing is written twice.
copy() {
  folder=$1 source=$2 target=$3 owner=$(with_group "$4") mode=$5
  cd "$folder"
  if [ -e "./$source" ] || [ -L "./$source" ]; then
    set -- "./$source"
  else
    IFS=
    # shellcheck disable=SC2086
    set -- ./$source
    [ -e "$1" ] || [ -L "$1" ] || { echo "nothing that was uploaded matches $source" >&2 && exit 1; }
  fi
  chown -Rh "$owner" "$@"
  [ -z "$mode" ] || find "$@" -depth ! -type l -exec chmod "$mode" {} +
  case $#:$target in
    1:*[!/]) is_real_folder "$1" || make_folder "$(dirname "$target")" "$owner" ;;
    *) make_folder "$target" "$owner" ;;
  esac
  for item; do
    if is_real_folder "$item"; then
      make_folder "$target" "$owner"
      merge "$item" "$target"
    else
      cp -alf "$item" "$target"
    fi
  done
  rm -rf "$folder"
}

# NAME [sudo]
make_user() {
  if id "$1" >/dev/null 2>&1; then
    :
  elif command -v useradd >/dev/null; then
    useradd --create-home --shell "$(command -v bash || echo /bin/sh)" "$1"
  else
    adduser -D "$1"
  fi
  [ -n "$2" ] || return 0
  mkdir -p /etc/sudoers.d
  echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >>/etc/sudoers.d/paddock
  chmod 440 /etc/sudoers.d/paddock
}

install_apt() {
  apt-get update --error-on=any
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
  apt-get clean
}

install_apk() { apk add --no-cache "$@"; }

install_pip() { python3 -m pip install --no-cache-dir "$@"; }

install_npm() { npm install --global "$@"; }

install_playwright() {
  python3 -c 'import playwright' 2>/dev/null || install_pip playwright
  python3 -m playwright install --with-deps "$@"
}

"$@"
