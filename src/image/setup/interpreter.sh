#!/bin/sh
# Runs inside the new root of the `code-interpreter-v1` template, after base.sh.
set -eu
PATH=/usr/sbin:/usr/bin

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
