"""RLlib's PPO and IMPALA on the Enduro workloads of throughput.py."""

import os
from unittest.mock import patch

import gymnasium
import ray
import timing
from ray import tune
from ray._private.node import Node
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

NATURE_CNN = DefaultModelConfig(
    conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
    head_fcnet_hiddens=[512],
    vf_share_layers=True,
)
RUNNERS = {"one process": 0, "two runners": 2}


def enduro(_):
    env = gymnasium.make("ale_py:ALE/Enduro-v5", frameskip=1)
    return wrap_atari_for_new_api_stack(env, dim=84, framestack=4)


def ppo():
    work = {"train_batch_size_per_learner": 1024, "minibatch_size": 256, "num_epochs": 4}
    return 8, 128, PPOConfig().training(use_kl_loss=False, **work)


def a3c():
    config = IMPALAConfig().training(train_batch_size_per_learner=256)
    return 32, 32, config.reporting(min_time_s_per_iteration=2)


if __name__ == "__main__":
    workloads = {"ppo": ppo, "a3c": a3c}
    given = timing.arguments(workloads, RUNNERS)
    (envs, rollout, config), runners = workloads[given.workload](), RUNNERS[given.variant]
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with patch.object(Node, "start_api_server"):  # it would call cloud metadata addresses
        ray.init(num_cpus=runners + 1, include_dashboard=False, log_to_driver=False)
    tune.register_env("enduro", enduro)
    algorithm = (
        config.environment("enduro", clip_rewards=True)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=envs // max(1, runners),
            rollout_fragment_length=rollout,
        )
        .rl_module(model_config=NATURE_CNN)
        .build_algo()
    )
    updates, passes, done = timing.Updates(given.seconds), config.num_epochs, False
    while not done:
        learned = algorithm.train().get("learners", {}).get("__all_modules__", {})
        if steps := learned.get("num_module_steps_trained_lifetime"):
            done = updates.note(steps / passes)
    algorithm.stop()
    updates.report("ray")
