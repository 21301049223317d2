# Your own machines, over SSH. Fill in the four values below, then, from the repository's root:
#
#   ray up deploy/ray/ssh.yaml
#
# docs/ray-up.md says what the machines need.
cluster_name: pacecar

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESSES]

auth:
  ssh_user: SSH_USER
  ssh_private_key: SSH_KEY  # without a passphrase; the head gets a copy, to reach the workers

auth_mode: token  # `ray up` makes ~/.ray/auth_token here, and copies it to every machine

# Named one by one, because Ray reads every file below a mount, and would read .venv and runs too.
file_mounts:
  ~/.pacecar/source/actors: actors
  ~/.pacecar/source/algorithms: algorithms
  ~/.pacecar/source/app: app
  ~/.pacecar/source/cluster: cluster
  ~/.pacecar/source/core: core
  ~/.pacecar/source/deploy: deploy
  ~/.pacecar/source/learners: learners
  ~/.pacecar/source/replay: replay
  ~/.pacecar/source/study: study
  ~/.pacecar/source/LICENSE: LICENSE
  ~/.pacecar/source/README.md: README.md
  ~/.pacecar/source/pyproject.toml: pyproject.toml
  ~/.pacecar/source/requirements.lock: requirements.lock
rsync_exclude: [__pycache__]

setup_commands:
  - ~/.pacecar/source/deploy/ray/install.sh
head_setup_commands:
  - ~/.pacecar/source/deploy/ray/install-head.sh

head_start_ray_commands:
  - ray stop
  # The head would take the workers of an earlier cluster for running ones, and not set them up.
  - ray down ~/ray_bootstrap_config.yaml --workers-only --yes
  # Only the first autoscaler can manage a fixed list of machines.
  - >-
    ulimit -n hard; RAY_enable_autoscaler_v2=0
    ray start --head --port=6380 --autoscaling-config=~/ray_bootstrap_config.yaml
    --node-ip-address=$PACECAR_NODE_ADDRESS --object-store-memory=500000000 --disable-usage-stats
  - ~/.pacecar/source/deploy/ray/services.sh

worker_start_ray_commands:
  - ray stop
  # A worker's Ray ends by itself once the head's is gone, but its log monitor would stay for ever.
  - >-
    ulimit -n hard;
    ray start --address=$RAY_HEAD_IP:6380 --include-log-monitor=false
    --node-ip-address=$PACECAR_NODE_ADDRESS --object-store-memory=500000000
