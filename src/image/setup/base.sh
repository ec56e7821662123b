#!/bin/sh
# Runs inside the new root of the `base` template, after its packages are installed.
set -eu
PATH=/usr/sbin:/usr/bin

useradd --create-home --uid 1000 --user-group --shell /bin/bash user
cat >/etc/sudoers.d/user <<'SUDOERS'
user ALL=(ALL:ALL) NOPASSWD: ALL
# These tell programs where the egress gateway's certificate is.
Defaults env_keep += "SSL_CERT_FILE *_CA_BUNDLE NODE_EXTRA_CA_CERTS DENO_CERT GRPC_DEFAULT_SSL_* JAVA_TOOL_OPTIONS"
SUDOERS
chmod 440 /etc/sudoers.d/user

# The VM is disposable, so `pip install` and `npm install -g` work as they are, into folders on PATH.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf
mkdir -p /usr/local/lib/node_modules
chown -R user:user /usr/local
install -d -m 777 /code
# A package that brings its own node-gyp would download the headers.
echo 'nodedir=/usr' >/etc/npmrc

# Every command of E2B's SDKs is a login shell. Debian's profile starts two programs, and discards PATH.
cat >/etc/profile <<'PROFILE'
export PATH="${PATH:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}"
if [ "${PS1-}" ] && [ "${BASH-}" ] && [ "$BASH" != /bin/sh ]; then
  . /etc/bash.bashrc
fi
for i in /etc/profile.d/*.sh; do
  if [ -r "$i" ]; then . "$i"; fi
done
unset i
PROFILE
rm /home/user/.bash_logout /etc/skel/.bash_logout # It starts a program at every `exit`.

# Every program loads the locale. From an archive that is one file, not a dozen.
localedef --quiet --add-to-archive /usr/lib/locale/C.utf8
