"""Stable-Baselines3's PPO on Enduro with its zoo's Atari settings. Prints its steps a second.

It runs in its own environment: pip install stable-baselines3 ale-py opencv-python-headless
"""

import argparse
import json
import time

import ale_py
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack


class TimedPPO(stable_baselines3.PPO):
    def train(self):
        super().train()
        MARKS.append((time.monotonic(), self.num_timesteps))


MARKS = []

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--subprocesses", action="store_true")
    arguments = parser.parse_args()

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = make_atari_env(
        "ale_py:ALE/Enduro-v5",
        n_envs=8,
        seed=0,
        env_kwargs={"frameskip": 1},  # its wrapper skips 4, and the two would multiply
        vec_env_cls=SubprocVecEnv if arguments.subprocesses else DummyVecEnv,
    )
    TimedPPO(
        "CnnPolicy",
        VecFrameStack(env, 4),
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        vf_coef=0.5,
        ent_coef=0.01,
        device="cpu",
    ).learn(arguments.steps)
    env.close()

    (first_time, first_steps), (last_time, last_steps) = MARKS[0], MARKS[-1]
    rate = (last_steps - first_steps) / (last_time - first_time)
    versions = {"stable_baselines3": stable_baselines3.__version__, "torch": torch.__version__}
    print(json.dumps({"steps_per_second": rate, "versions": versions}))
