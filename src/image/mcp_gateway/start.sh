#!/bin/sh
# Runs the gateway's daemon. Its packages are for it alone, so they are on no path that a server inherits.
exec /usr/bin/python3 -BIS -c 'import sys; sys.path += sys.argv[1:]; import daemon; daemon.main()' \
  /usr/lib/paddock/mcp-gateway /usr/lib/paddock/mcp-gateway/packages
