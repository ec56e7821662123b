#!/bin/sh
# Keeps the interpreter running.
cd / || exit
while :; do
  /usr/bin/python3 -B -P -m paddock_interpreter
  sleep 1
done
