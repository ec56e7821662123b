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

# Every program loads the locale. From an archive that is one file, not a dozen.
localedef --quiet --add-to-archive /usr/lib/locale/C.utf8
