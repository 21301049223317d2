algorithm: dpg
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
rollout: 32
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
joystick: true
clip_rewards: true
network:
channels:
- 16
- 32
hidden:
- 256
head_hidden:
- 128
layer_norm: true
center_filters: true
normalize_observations: false
lstm: false
lstm_size: 512
burn_in: 4
gamma: 0.99
optimizer: adam
lr: 0.0003
lr_decay: 0.5
max_grad_norm: 10.0
replay_ratio: 3.0
replay_size: 100000
replay_start: 2000
minibatch: 64
n_step: 10
tau: 0.01
actor_lr: 0.0003
saturation_weight: 0.01
twin_critics: false
target_noise: 0.0
actor_delay: 1
prioritized: false
priority_exponent: 0.6
importance_exponent: 0.4
noise: 0.2
hold_chance:
- 1.0
- 0.01
hold_steps: 100000
