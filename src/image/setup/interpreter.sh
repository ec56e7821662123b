#!/bin/sh
# Runs inside the new root of the `code-interpreter-v1` template, after base.sh.
set -eu
PATH=/usr/sbin:/usr/bin

# In place of what lean.sh hid. As with that, a file that is not for this Python stays as it is.
rm /usr/sbin/py3compile
find /usr/lib/python3/dist-packages -name '*.py' -print0 |
  xargs -0 -n 500 -P "$(nproc)" python3 -m compileall -qq || true

# The interpreter itself comes in a layer.
ln -s /usr/lib/paddock/interpreter /usr/lib/python3/dist-packages/paddock_interpreter

# Debian has no Jupyter kernels for these.
for language in bash javascript typescript; do
  mkdir -p "/usr/share/jupyter/kernels/$language"
  cat >"/usr/share/jupyter/kernels/$language/kernel.json" <<SPEC
{
  "argv": ["/usr/bin/python3", "-m", "paddock_interpreter.kernel", "$language", "-f", "{connection_file}"],
  "display_name": "$language",
  "language": "$language",
  "interrupt_mode": "signal"
}
SPEC
done

# Node has no call that reseeds OpenSSL, and a fork must not share its parent's keys.
mkdir -p /usr/lib/paddock
gcc -shared -fPIC -I/usr/include/node -xc - -o /usr/lib/paddock/reseed.node <<'SOURCE'
#include <node_api.h>
#include <openssl/rand.h>
static napi_value reseed(napi_env env, napi_callback_info call) {
  if (RAND_poll() != 1) napi_throw_error(env, NULL, "cannot reseed OpenSSL");
  return NULL;
}
NAPI_MODULE_INIT() {
  napi_create_function(env, "reseed", NAPI_AUTO_LENGTH, reseed, NULL, &exports);
  return exports;
}
SOURCE

# The start command that E2B's documentation gives for templates made from this one. There is nothing to start.
mkdir -p /root/.jupyter
printf '#!/bin/sh\nexit 0\n' >/root/.jupyter/start-up.sh
chmod +x /root/.jupyter/start-up.sh

# Otherwise the first plot of every sandbox would wait for matplotlib to list the fonts.
for account in root user; do
  setpriv --reuid "$account" --regid "$account" --clear-groups --reset-env python3 -c 'import matplotlib.font_manager'
done
