#!/bin/sh
# Gives any image what a built-in template has for its clients. It runs as root, and is safe to repeat. The
# arguments name a function, and give it its own.
# shellcheck disable=SC2317,SC2329
set -eu
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

has() { command -v "$1" >/dev/null 2>&1; }

# TOOL...
list_missing() {
  for tool; do
    case $tool in
      bash) [ -n "$(bash -c 'echo "$BASH_VERSION"' 2>/dev/null)" ] ;;
      *) has "$tool" ;;
    esac || echo "$tool"
  done
}

# A mirror that stalls must not take all of the build's time.
patiently() {
  if timeout 1 true 2>/dev/null; then timeout 900 "$@"; else "$@"; fi
}

# MANAGER TOOL
packages_for() {
  case $1:$2 in
    *dnf:ss | yum:ss) echo iproute ;;
    *:ss) echo iproute2 ;;
    *dnf:pgrep | yum:pgrep | pacman:pgrep) echo procps-ng ;;
    *:pgrep) echo procps ;;
    *:curl | *:git) echo "$2" ca-certificates ;;
    *) echo "$2" ;;
  esac
}

# MANAGER PACKAGE...
install_with() {
  manager=$1
  shift
  case $manager in
    apt-get)
      export DEBIAN_FRONTEND=noninteractive
      patiently apt-get update -o Acquire::Retries=1 &&
        patiently apt-get install --yes --no-install-recommends "$@" && apt-get clean
      ;;
    apk) patiently apk add --no-cache "$@" ;;
    pacman) patiently pacman -Sy --noconfirm --needed "$@" ;;
    zypper) patiently zypper --non-interactive install --no-recommends "$@" ;;
    *) patiently "$manager" install -y "$@" && "$manager" clean all ;;
  esac
}

# TOOL...
install_missing() {
  missing=$(list_missing "$@")
  [ -n "$missing" ] || return 0
  for manager in apt-get apk dnf microdnf yum pacman zypper; do
    has "$manager" || continue
    # shellcheck disable=SC2046
    install_with "$manager" $(for tool in $missing; do packages_for "$manager" "$tool"; done) || true
    return
  done
}

# Clients name it by this path. Where there is none, a POSIX shell runs most of their commands.
provide_bash() {
  [ ! -e /bin/bash ] || return 0
  if has bash; then
    ln -sf "$(command -v bash)" /bin/bash
  else
    printf '#!/bin/sh\nexec /bin/sh "$@"\n' >/bin/bash
    chmod 755 /bin/bash
  fi
}

# By hand, as small images have no program for it, and the others' differ.
add_user() {
  touch /etc/passwd /etc/group
  grep -q '^root:' /etc/passwd || echo 'root:*:0:0::/root:/bin/sh' >>/etc/passwd
  ! grep -q '^user:' /etc/passwd || return 0
  uid=1000
  while grep -q "^[^:]*:[^:]*:$uid:" /etc/passwd /etc/group; do uid=$((uid + 1)); done
  grep -q '^user:' /etc/group || echo "user:x:$uid:" >>/etc/group
  gid=$(sed -n 's/^user:[^:]*:\([0-9]*\):.*/\1/p' /etc/group)
  # To sudo, an account whose password is said to be in a file that is missing is locked.
  password='*'
  if [ -e /etc/shadow ]; then
    password=x
    echo 'user:*:::::::' >>/etc/shadow
  fi
  echo "user:$password:$uid:$gid::/home/user:/bin/bash" >>/etc/passwd
  mkdir -p /home/user
  [ ! -d /etc/skel ] || cp -R /etc/skel/. /home/user/
  rm -f /home/user/.bash_logout # It starts a program at every `exit`.
  chown -R "$uid:$gid" /home/user
}

allow_sudo() {
  [ ! -e /etc/sudoers.d/user ] || return 0
  mkdir -p /etc/sudoers.d
  cat >/etc/sudoers.d/user <<'SUDOERS'
user ALL=(ALL:ALL) NOPASSWD: ALL
# These tell programs where the egress gateway's certificate is.
Defaults env_keep += "SSL_CERT_FILE *_CA_BUNDLE NODE_EXTRA_CA_CERTS DENO_CERT GRPC_DEFAULT_SSL_* JAVA_TOOL_OPTIONS"
SUDOERS
  chmod 440 /etc/sudoers.d/user
}

# Every command is a login shell. Distributions' profiles discard PATH, and start programs for what the shell
# knows. They are edited and not replaced, to keep what the image has added.
# shellcheck disable=SC2016
lighten_profiles() {
  [ ! -f /etc/profile ] || sed -i \
    -e 's/^\([[:space:]]*\)\(export \)\{0,1\}PATH=["'\'']\{0,1\}\/[^$;]*$/\1export PATH/' \
    -e 's/"$(id -u)"/"${EUID:-$(id -u)}"/; s/"`id -u`"/"${EUID:-$(id -u)}"/' \
    -e 's/in $(run-parts --list .* \/etc\/profile.d);/in \/etc\/profile.d\/*.sh;/' /etc/profile
  [ ! -f /root/.profile ] || sed -i '/^mesg n/d' /root/.profile
  rm -f /etc/profile.d/01-locale-fix.sh
}

# Only folders, or each file would be copied to the writable disk.
open_shared_folders() {
  mkdir -p /usr/local/bin /code
  chmod 777 /code
  find /usr/local/ -type d -exec chmod a+rwx {} + || chmod -R a+rwX /usr/local
}

# TOOL...
furnish() {
  install_missing "$@"
  provide_bash
  add_user
  allow_sudo
  lighten_profiles
  open_shared_folders
}

"$@"
