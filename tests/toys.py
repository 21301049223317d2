"""Tiny environments whose right answers are known. Load them as `toys:Name-v0`."""

import copy
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from pacecar.algorithms.encoders import Encoder


def _actions(continuous):
    return Box(-1, 1, (1,)) if continuous else Discrete(2)


class Constant(gym.Env):
    """The same state and a reward of 1 for ever, so its value is 1 / (1 - gamma)."""

    def __init__(self, continuous=False, reward=1.0, delay=0.0, ends_after=None):
        self.observation_space, self.action_space = Box(-1, 1, (1,)), _actions(continuous)
        self.reward, self.delay, self.ends_after = float(reward), delay, ends_after

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        time.sleep(self.delay)
        return np.ones(1, np.float32), self.reward, self.steps == self.ends_after, False, {}


class Recall(gym.Env):
    """A cue shows at the first step only. Four steps later, acting on it pays 1, and else -1."""

    def __init__(self, continuous=False):
        self.observation_space, self.action_space = Box(-1, 1, (2,)), _actions(continuous)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.choice((-1, 1)), 0
        return np.array([self.cue, 0], np.float32), {}

    def step(self, action):
        self.steps += 1
        ended = self.steps == 5
        right = (np.ravel(action)[0] > 0) == (self.cue > 0)
        reward = (1.0 if right else -1.0) if ended else 0.0
        return np.array([0, self.steps == 4], np.float32), reward, ended, False, {}


class Noise(gym.Env):
    """Random observations of any space; games end or are cut off at random. Checks its actions."""

    OBSERVATIONS = {
        "vector": Box(-5, 5, (3,), np.float64),
        "grid": Box(0, 9, (5, 5, 3), np.uint8),
        "discrete": Discrete(6, start=2),
        "grey": Box(0, 255, (40, 50), np.uint8),
        "channels_last": Box(0, 255, (48, 64, 3), np.uint8),
        "channels_first": Box(0, 255, (3, 48, 64), np.uint8),
        "deep": Box(0, 255, (6, 48, 64), np.uint8),
        "float_image": Box(0, 1, (20, 20, 1)),
        "dict": Dict({"a": Discrete(2)}),
    }
    ACTIONS = {
        "discrete": Discrete(3, start=-1),
        "multi": MultiDiscrete([2, 4], np.int8, start=[1, 0]),
        "box": Box(np.float32([[0, -3]]), np.float32([[0.1, 7]])),
        "unbounded": Box(-np.inf, np.inf, (2,)),
        "binary": gym.spaces.MultiBinary(2),
    }

    def __init__(self, observations="vector", actions="discrete", end_chance=0.1):
        self.observation_space = copy.deepcopy(self.OBSERVATIONS[observations])
        self.action_space, self.end_chance = self.ACTIONS[actions], end_chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        terminated, truncated = self.np_random.random(2) < self.end_chance
        reward = self.np_random.normal(0, 3)
        return self.observation_space.sample(), reward, terminated, truncated, {}


class Match(gym.Env):
    """One step: pays 1 for each part of the action that matches the observation."""

    def __init__(self, actions="multi"):
        self.observation_space = Discrete(2)
        self.action_space = MultiDiscrete([2, 3]) if actions == "multi" else Box(0, 10, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        if isinstance(self.action_space, MultiDiscrete):
            reward = float(np.sum(action == (self.state, 2 - self.state)))
        else:
            reward = float(np.sum(1 - abs(action - (3 + 4 * self.state, 8)) / 10))
        return self.state, reward, True, False, {}


class Faulty(Constant):
    """Goes wrong after some steps."""

    def __init__(self, fault, after=200):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        self.left -= 1
        observation, reward, *rest = super().step(action)
        if self.left < 0:
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "observation":
                observation = observation * np.inf
            if self.fault == "reward":
                reward = np.nan
        return observation, reward, *rest


class Flaky(Constant):
    """Hangs or raises at the first step that finds a file of that name, and removes the file."""

    def step(self, action):
        for fault in ("hang", "raise"):
            with suppress(FileNotFoundError):
                Path(fault).unlink()
                time.sleep(10**6 * (fault == "hang"))
                raise ZeroDivisionError("just this once")
        return super().step(action)


class SlowPole(CartPoleEnv):
    """CartPole, slow enough for a run to last through many faults."""

    def step(self, action):
        time.sleep(0.0005)
        return super().step(action)


class Pretrained(Encoder):
    """As users' networks often are: partly frozen, and different in training."""

    def __init__(self, settings, spaces):
        super().__init__(settings, spaces)
        self.width, nn = 8, torch.nn
        frozen = nn.Linear(spaces.frame_shape[0], 8).requires_grad_(False)
        self.layers = nn.Sequential(nn.Flatten(), frozen, nn.BatchNorm1d(8), nn.Dropout())

    def forward(self, observations):
        return self.layers(observations)


gym.register("Constant-v0", Constant, max_episode_steps=5)
gym.register("Recall-v0", Recall)
gym.register("Noise-v0", Noise)
gym.register("Flaky-v0", Flaky, max_episode_steps=5)
gym.register("SlowPole-v0", SlowPole, max_episode_steps=500)
gym.register("Match-v0", Match)
gym.register("Faulty-v0", Faulty, max_episode_steps=5)
