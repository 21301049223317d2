algorithm: acer
env: ALE/Enduro-v5
env_kwargs: {}
steps:
time: 1200.0
seed: 201
init_from:
serial: false
actors: 2
elastic: false
max_actors: 1024
envs: 16
shards: 2
learners: 1
rollout: 20
max_lag: 2
replay_memory: 6318384128
learner_threads: 1
device: auto
precision: auto
metrics_port:
metrics_host: 127.0.0.1
tls: false
wait_for_machines: false
silence_timeout: 10.0
stall_timeout: 60.0
checkpoint_every: 50.0
keep_checkpoints: 3
eval_every:
eval_games: 10
grayscale: true
image_size: 84
frame_stack: 4
max_pool: true
noop_max: 30
joystick: false
clip_rewards: true
network:
channels:
- 16
- 32
hidden:
- 256
head_hidden: []
layer_norm: true
center_filters: true
normalize_observations: false
lstm: false
lstm_size: 512
burn_in: 4
gamma: 0.99
optimizer: adam
lr: 0.0006
lr_decay: 0.5
max_grad_norm: 0.5
replay_ratio: 2.0
replay_size: 50000
replay_start: 2000
entropy_weight: 0.01
entropy_target: 0.5
persistence:
- 4.0
- 1.0
persistence_steps: 200000
value_weight: 0.5
normalize_values: false
trace_lambda: 0.9
minibatch: 160
poisson: false
truncation: 10.0
trace_truncation: 1.0
trust_region: 1.0
average_decay: 0.99
