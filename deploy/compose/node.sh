#!/bin/sh
# node.sh ROLE OPTION...: be a Ray node that takes only ROLE. The options are `ray start`'s.
set -eu
role=$1
shift

# Data travels through the shards, so Ray's object store can be small. The health check knows 6390.
exec ray start --labels="pacecar/role=$role" --node-ip-address="$(hostname -i)" \
  --node-manager-port=6390 --object-store-memory=200000000 --disable-usage-stats "$@"
