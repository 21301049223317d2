# For a machine without a GPU:
#
#   docker compose -f docker-compose.yml -f deploy/compose/cpu.yml up
services:
  secrets:
    build:
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
  learner:
    deploy: !reset null
    # Half of the cores: threads that compete with the actors slow both down.
    command:
      - sh
      - -c
      - >-
        exec /opt/pacecar/deploy/compose/node.sh learner --address=head:6380 --block
        --num-cpus=$$((($$(nproc) + 1) / 2))
  train:
    environment:
      DEVICE: cpu
