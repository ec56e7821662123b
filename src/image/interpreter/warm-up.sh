#!/bin/bash
# Runs a cell that leaves no trace in each of the named languages, so that a user's first finds the way warm.
for language; do
  case $language in
    python) code='print(1); len([__import__(\"math\").pi * 2])' ;;
    *) code='console.log(1); 1 + 1' ;;
  esac
  body="{\"code\": \"$code\", \"language\": \"$language\"}"
  exec 3<>/dev/tcp/127.0.0.1/49999 || exit
  printf 'POST /rehearse HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s' \
    "${#body}" "$body" >&3
  read -r -N 65536 -u 3 _ || :
done
