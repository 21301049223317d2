"""Short ways to build the real parts."""

import copy
import itertools
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import torch

import pacecar
from pacecar import algorithms, config
from pacecar.actors.actor import Actor
from pacecar.algorithms import weights
from pacecar.algorithms.batch import Batch
from pacecar.core import chunk
from pacecar.learners import devices
from pacecar.learners.feed import Meal
from pacecar.learners.learner import Learner

ALGORITHMS = ("ppo", "a3c", "acer", "dpg")
PACECAR = [sys.executable, "-m", "pacecar"]

_runs = itertools.count()


def resolve(name, preset=None, **settings):
    defaults = {"seed": 0, "actors": 2, "device": "cpu", "precision": "float32"}
    return config.resolve(name, preset, None, defaults | settings)


def build(name, preset=None, **settings):
    algorithm = algorithms.build(*resolve(name, preset, **settings))
    algorithm.schedule(0)
    return algorithm


def noise(name, observations="vector", **kwargs):
    """Settings for the random environment, with actions that suit the algorithm."""
    actions = "box" if name == "dpg" else "discrete"
    kwargs = {"observations": observations, "actions": actions} | kwargs
    return {"env": "toys:Noise-v0", "env_kwargs": kwargs}


def played(algorithm, rounds=1):
    """Batches as the learner gets them: played by a real actor, encoded and decoded."""
    actor = Actor(algorithm, rank=0)
    return [Batch.of(chunk.decode(actor.play(lambda: 0).chunks)) for _ in range(rounds)]


def learned(algorithm, batches, device=devices.CPU):
    """A copy's lessons from these batches, its count of updates, and its weights after them."""
    torch.manual_seed(0)
    learner, lessons = Learner(copy.deepcopy(algorithm), device), []
    weighted = (each.adding(weight=torch.ones_like(each["reward"])) for each in batches)
    for index, batch in enumerate(map(devices.Uploader(device), weighted)):
        lessons.append(learner.learn(Meal(batch, batch), progress=0.4 + index / 10))
    return lessons, learner.updates, weights.unpack(learner.policy_weights())


def train(name, **settings):
    defaults = {"seed": 0, "actors": 2, "serial": True, "out": f"run{next(_runs)}", "quiet": True}
    return pacecar.train(name, **defaults | {"device": "cpu"} | settings)


def command(*words, **options):
    words = [*PACECAR, *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=240, **options)


def fetch(url):
    with suppress(OSError), urllib.request.urlopen(url) as reply:
        return reply.read().decode()
    return ""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(check, seconds=120):
    """The first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return result
