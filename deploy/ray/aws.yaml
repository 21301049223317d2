# AWS: a GPU head, and spot CPU workers that come and go with the demand for actors.
# Fill in IMAGE_ID (docs/ray-up.md has the command), then, from the repository's root:
#
#   ray up deploy/ray/aws.yaml
cluster_name: pacecar
max_workers: 8
upscaling_speed: 8  # ask for all missing workers at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # `ray down` terminates the head, and its run folders go with it

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}  # Ray looks them up
    node_config:
      InstanceType: g6.4xlarge  # one L4, 16 vCPUs, 64 GiB
      ImageId: &image IMAGE_ID
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  actors:
    min_workers: 0
    resources: {}
    labels: {pacecar/role: actor}  # a spot machine must hold neither a learner nor a shard
    node_config:
      InstanceType: c6i.4xlarge  # 16 vCPUs, 32 GiB
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}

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
  - cloud-init status --wait || true  # it rewrites apt's sources at the first boot
  - ~/.pacecar/source/deploy/ray/install.sh
head_setup_commands:
  - ~/.pacecar/source/deploy/ray/install-head.sh
  - pip install --quiet --constraint ~/.pacecar/source/requirements.lock boto3

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard;
    ray start --head --port=6380 --autoscaling-config=~/ray_bootstrap_config.yaml
    --node-ip-address=$PACECAR_NODE_ADDRESS --object-store-memory=500000000 --disable-usage-stats
  - ~/.pacecar/source/deploy/ray/services.sh

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard;
    ray start --address=$RAY_HEAD_IP:6380
    --node-ip-address=$PACECAR_NODE_ADDRESS --object-store-memory=500000000
