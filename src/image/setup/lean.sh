#!/bin/sh
# Runs inside a new root before its packages are installed, to leave out what is slow to make and of no use.
set -eu

# The libraries' own tests are half of the Python that there is to compile.
cat >>/etc/dpkg/dpkg.cfg.d/99mmdebstrap <<'CONF'
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/locale/*/*
path-exclude=/usr/lib/python3/dist-packages/pandas/tests/*
path-exclude=/usr/lib/python3/dist-packages/scipy/*/tests/*
path-exclude=/usr/lib/python3/dist-packages/sklearn/*/tests/*
path-exclude=/usr/lib/python3/dist-packages/sympy/*/tests/*
CONF
rm -rf /usr/share/locale/*/

# This hides the real one, which uses one core and fails on files that are left out.
ln -s /usr/bin/true /usr/sbin/py3compile
