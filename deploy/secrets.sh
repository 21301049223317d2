#!/bin/sh
# secrets.sh FOLDER...: put a random `secret` in each folder that has none.
# The files are readable by every user that can enter the folder, so keep its parent private.
set -eu
umask 022

for folder; do
  mkdir -p "$folder"
  if [ ! -s "$folder/secret" ]; then
    od -An -vtx1 -N32 /dev/urandom | tr -d ' \n' >"$folder/secret"
  fi
  case $folder in
    */redis) sed 's/^/requirepass /' "$folder/secret" >"$folder/redis.conf" ;;
  esac
done
