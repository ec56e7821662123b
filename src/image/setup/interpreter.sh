#!/bin/sh
# Runs inside the new root of the `code-interpreter-v1` template, after base.sh.
set -eu
PATH=/usr/sbin:/usr/bin

# In place of what lean.sh hid. As with that, a file that is not for this Python stays as it is.
rm /usr/sbin/py3compile
find /usr/lib/python3/dist-packages -name '*.py' -print0 |
  xargs -0 -n 500 -P "$(nproc)" python3 -m compileall -qq || true

# Debian has no Jupyter kernels for these two.
for language in bash javascript; do
  mkdir -p "/usr/share/jupyter/kernels/$language"
  cat >"/usr/share/jupyter/kernels/$language/kernel.json" <<SPEC
{
  "argv": ["/usr/bin/python3", "/usr/lib/paddock/kernel.py", "$language", "-f", "{connection_file}"],
  "display_name": "$language",
  "language": "$language",
  "interrupt_mode": "signal"
}
SPEC
done

# Otherwise the first plot of every sandbox would wait for matplotlib to list the fonts.
for account in root user; do
  setpriv --reuid "$account" --regid "$account" --clear-groups --reset-env python3 -c 'import matplotlib.font_manager'
done
