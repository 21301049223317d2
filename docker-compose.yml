# `docker compose up` trains PPO on Enduro with a GPU, and shows it at http://127.0.0.1:3000.
# docs/compose.md has the password, the options, and the variant that needs no GPU.
name: pacecar

x-environment: &environment
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN_PATH: /secrets/ray/secret
  RAY_DISABLE_DOCKER_CPU_WARNING: "1"
  # Ray would serve its own metrics to anyone, without the token.
  RAY_enable_metrics_collection: "0"
  AUTOSCALER_METRIC_PORT: "-1"
  DASHBOARD_METRIC_PORT: "-1"

x-checks: &checks
  interval: 5s
  timeout: 5s
  start_period: 2m

x-service: &service
  restart: on-failure
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *service
  image: pacecar
  pull_policy: never
  init: true
  shm_size: 2gb  # for Ray, the weights and NCCL; Docker's default is 64 MB
  environment: *environment
  volumes: ["ray-secret:/secrets/ray:ro"]
  depends_on:
    head: {condition: service_healthy}
  healthcheck:
    <<: *checks
    # A node listens before it has joined. `ray start --block` opens this log once it has.
    test:
      - CMD
      - bash
      - -c
      - test -e /tmp/ray/session_latest/logs/ray_process_exit.log </dev/tcp/$$HOSTNAME/6390

services:
  # Builds the image, and makes the secrets that do not exist yet.
  secrets:
    <<: *service
    image: pacecar
    pull_policy: build
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: /opt/pacecar/deploy/secrets.sh /secrets/ray /secrets/redis /secrets/grafana
    restart: "no"
    network_mode: none
    volumes:
      - ray-secret:/secrets/ray
      - redis-secret:/secrets/redis
      - grafana-secret:/secrets/grafana

  head:
    <<: *node
    command: >-
      /opt/pacecar/deploy/compose/node.sh driver --num-cpus=0 --block
      --head --port=6380 --include-dashboard=false
    depends_on: &after-secrets
      secrets: {condition: service_completed_successfully}

  learner:
    <<: *node
    command: /opt/pacecar/deploy/compose/node.sh learner --address=head:6380 --block
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  shard:
    <<: *node
    command: /opt/pacecar/deploy/compose/node.sh shard --address=head:6380 --block

  actor:
    <<: *node
    command: >-
      /opt/pacecar/deploy/compose/node.sh actor --address=head:6380 --block
      --num-cpus=${PACECAR_ACTORS_EACH:-2}
    deploy: {replicas: 2}

  # The command itself. It depends on all that a save needs, so `down` stops it before those.
  train:
    <<: *node
    hostname: train  # a run folder trusts the machine that made it
    entrypoint:
      - sh
      - -ec
      - |
        /opt/pacecar/deploy/compose/node.sh driver --address=head:6380 --num-cpus=0
        exec pacecar train "$$@" --device "$$DEVICE" --address head:6380 \
          --metrics-port 9464 --set metrics_host=0.0.0.0
      - train
    command: ${PACECAR_TRAIN:-ppo} --out /runs/${PACECAR_RUN:-enduro} --or-resume
    environment:
      <<: *environment
      DEVICE: cuda
      PACECAR_REDIS: redis://redis:6379
      PACECAR_REDIS_PASSWORD_FILE: /secrets/redis/secret
    volumes:
      - runs:/runs
      - ray-secret:/secrets/ray:ro
      - redis-secret:/secrets/redis:ro
    restart: "no"
    stop_grace_period: 10m
    depends_on:
      learner: {condition: service_healthy}
      shard: {condition: service_healthy}
      actor: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9464"]

  redis:
    <<: *service
    image: redis:7.4.2-alpine
    user: redis
    command: [redis-server, /secrets/redis/redis.conf, --save, ""]
    volumes: ["redis-secret:/secrets/redis:ro"]
    tmpfs: [/data]
    depends_on: *after-secrets
    healthcheck:
      <<: *checks
      test: REDISCLI_AUTH=$$(cat /secrets/redis/secret) redis-cli ping | grep -q PONG

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command: --config.file=/etc/prometheus/compose.yml --storage.tsdb.path=/prometheus
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/secret
      GF_PATHS_CONFIG: /etc/pacecar/grafana.ini
      GF_PATHS_PROVISIONING: /etc/pacecar
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/pacecar/dashboards/pacecar.json
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ./deploy/grafana:/etc/pacecar:ro,z
      - grafana:/var/lib/grafana
      - grafana-secret:/secrets/grafana:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: *after-secrets
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  runs:
  prometheus:
  grafana:
  ray-secret:
  redis-secret:
  grafana-secret:
