#!/usr/bin/env bash
# Start Redis, Prometheus and Grafana on the head. They end when its Ray does, since stopping Ray
# is all that `ray down` does to a machine of your own.
set -euo pipefail
cd ~/.pacecar
deploy=$PWD/source/deploy

redis() {
  redis-server secrets/redis/redis.conf --bind "$PACECAR_NODE_ADDRESS" --port 6381 --save ''
}

prometheus() {
  command prometheus --config.file="$deploy/prometheus/prometheus.yml" \
    --storage.tsdb.path=data/prometheus --web.listen-address=127.0.0.1:9090
}

grafana() {
  GF_SECURITY_ADMIN_PASSWORD=$(<secrets/grafana/secret) \
  GF_SERVER_HTTP_ADDR=127.0.0.1 \
  GF_PATHS_DATA=$PWD/data/grafana \
  GF_PATHS_PROVISIONING=$deploy/grafana \
  GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH=$deploy/grafana/dashboards/pacecar.json \
  PROMETHEUS_URL=http://127.0.0.1:9090 \
    grafana/bin/grafana server --homepath="$PWD/grafana" --config="$deploy/grafana/grafana.ini"
}

listening() { (: <"/dev/tcp/$1/$2") 2>/dev/null; }

# supervise SERVICE: run it, and again if it ends, for as long as Ray's head lives.
supervise() {
  local gcs
  gcs=$(pgrep --newest --uid $UID --exact gcs_server)
  trap 'kill 0' EXIT
  while :; do "$1" || true; sleep 5; done &
  tail --pid="$gcs" --follow /dev/null
}

# start SERVICE HOST PORT
start() {
  # A service holds its lock while it lives, so this waits for the last cluster's to end.
  flock --wait 60 "logs/$1.lock" true
  if listening "$2" "$3"; then
    echo "$1 cannot start: something else listens on $2:$3" >&2
    return 1
  fi
  setsid --fork flock "logs/$1.lock" "$deploy/ray/services.sh" "$1" &>"logs/$1.log" </dev/null
  for _ in {1..300}; do
    listening "$2" "$3" && echo "$1 is at $2:$3" && return
    sleep 0.2
  done
  echo "$1 did not start: see ~/.pacecar/logs/$1.log" >&2
  return 1
}

if (($#)); then
  supervise "$1"
else
  mkdir -p logs data
  start redis "$PACECAR_NODE_ADDRESS" 6381
  start prometheus 127.0.0.1 9090 || true  # training does not need these two
  [ ! -d grafana ] || start grafana 127.0.0.1 3000 || true
fi
