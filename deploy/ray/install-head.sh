#!/usr/bin/env bash
# What the head needs besides: Redis, Prometheus, Grafana, and their secrets.
set -euo pipefail
cd ~/.pacecar

for program in redis-server prometheus; do
  command -v $program >/dev/null || source/deploy/ray/apt.sh $program
done

# Neither Debian nor Ubuntu packages Grafana.
fetch_grafana() {
  local architecture=amd64
  [ "$(uname -m)" != aarch64 ] || architecture=arm64
  rm -rf download && mkdir download &&
    curl --fail --silent --show-error --location --connect-timeout 20 \
      "https://dl.grafana.com/oss/release/grafana-12.3.1.linux-$architecture.tar.gz" |
    tar -xz --strip-components=1 -C download &&
    mv download grafana
}
[ -d grafana ] || fetch_grafana || echo "Could not download Grafana; going on without it." >&2

source/deploy/secrets.sh secrets/redis secrets/grafana
cat >>env.sh <<'END'
export PACECAR_REDIS=redis://$PACECAR_NODE_ADDRESS:6381
export PACECAR_REDIS_PASSWORD_FILE=~/.pacecar/secrets/redis/secret
END
