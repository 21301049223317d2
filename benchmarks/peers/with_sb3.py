"""Stable-Baselines3 and sb3-contrib in throughput.py and race.py, with the zoo's settings."""

import sys
import time

import gymnasium
import numpy as np
import timing
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DDPG, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

ATARI_PPO = {
    "n_steps": 128,
    "n_epochs": 4,
    "batch_size": 256,
    "learning_rate": lambda left: 2.5e-4 * left,
    "clip_range": lambda left: 0.1 * left,
    "vf_coef": 0.5,
    "ent_coef": 0.01,
    "device": "cpu",
}


def enduro(count, variant, seed=0):
    env = make_atari_env(
        "ale_py:ALE/Enduro-v5",
        n_envs=count,
        seed=seed,
        env_kwargs={"frameskip": 1},  # its wrapper skips 4, and the two would multiply
        vec_env_cls=SubprocVecEnv if variant == "subprocesses" else DummyVecEnv,
    )
    return VecFrameStack(env, 4)


def ppo(variant, seed=0):
    return PPO("CnnPolicy", enduro(8, variant, seed), seed=seed, **ATARI_PPO)


def lstm(variant):
    shared = {"lstm_hidden_size": 512, "shared_lstm": True, "enable_critic_lstm": False}
    return RecurrentPPO("CnnLstmPolicy", enduro(8, variant), policy_kwargs=shared, **ATARI_PPO)


def a3c(variant):
    return A2C("CnnPolicy", enduro(32, variant), n_steps=8, ent_coef=0.01, device="cpu")


def dpg(variant):
    return DDPG(
        "MlpPolicy",
        gymnasium.make("Pendulum-v1"),
        learning_starts=256,
        batch_size=256,
        gamma=0.98,
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs={"net_arch": [400, 300]},
        device="cpu",
    )


def cartpole(seed):
    torch.set_num_threads(1)  # its faster way on so small a network
    return PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=seed,
        device="cpu",
    )


class Until(BaseCallback):
    """Asks after each batch's updates whether to stop."""

    def __init__(self, done):
        super().__init__()
        self._ask, self._done = done, False

    def _on_rollout_start(self):
        self._done = self.model._n_updates and self._ask()

    def _on_step(self):
        return not self._done


def throughput():
    workloads = {"ppo": ppo, "lstm": lstm, "a3c": a3c, "dpg": dpg}
    given = timing.arguments(workloads, ("one process", "subprocesses", "one thread"))
    if given.variant == "one thread":
        torch.set_num_threads(1)
    model, updates = workloads[given.workload](given.variant), timing.Updates(given.seconds)
    model.learn(10**7, Until(lambda: updates.note(model.num_timesteps)))
    model.env.close()
    updates.report("stable_baselines3", "sb3_contrib")


def race(name, score, seed, seconds, began):
    model = cartpole(int(seed)) if name == "cartpole" else ppo("one process", int(seed))
    result = {}

    def done():
        games = [game["r"] for game in model.ep_info_buffer][-20:]
        result["seconds"] = round(time.time() - float(began), 1)
        result.update(steps=model.num_timesteps, score=float(np.mean(games)) if games else None)
        result["reached"] = len(games) == 20 and result["score"] >= float(score)
        return result["reached"] or result["seconds"] > float(seconds)

    model.learn(10**5 if name == "cartpole" else 10**7, Until(done))
    timing.report(result, "stable_baselines3", "torch")


if __name__ == "__main__":
    race(*sys.argv[2:]) if sys.argv[1] == "race" else throughput()
