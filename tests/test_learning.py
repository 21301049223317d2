"""Each algorithm finds known answers. These runs are serial, so they repeat exactly."""

import pytest
import torch
from helpers import ALGORITHMS, train

import pacecar
from pacecar import algorithms
from pacecar.learners import devices
from pacecar.learners.learner import Learner


def quick(name, env, **kwargs):
    settings = {"env": env, "env_kwargs": {"continuous": name == "dpg"} | kwargs, "rollout": 10}
    settings |= {"replay_start": 0} if name in ("acer", "dpg") else {}
    return settings | {"dpg": {"replay_ratio": 8, "tau": 0.1}}.get(name, {}) | {"lr": 3e-3}


def value(run):
    """What the run's critic expects from the toy environment's only state."""
    agent, checkpoint = pacecar.load(run), run.checkpoints.load()
    algorithm = algorithms.build(agent.settings, agent.spaces)
    Learner(algorithm, devices.CPU).restore(checkpoint.policy, checkpoint.training)
    policy = algorithm.policy
    features = policy.torso.encoder(torch.ones(1, 1, 1))
    if agent.settings.algorithm == "dpg":
        return algorithm.critics[0](features, policy.actor(features).tanh()).item()
    return policy.values(features).mean().item()


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(("ends_after", "expected"), [(None, 1 / (1 - 0.75)), (1, 1)])
def test_a_time_limit_is_not_a_games_end(name, ends_after, expected):
    settings = quick(name, "toys:Constant-v0", ends_after=ends_after)
    settings |= {"gamma": 0.75, "envs": 4, "minibatch": 20, "normalize_observations": False}
    assert value(train(name, **settings, steps=1200)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("lstm", [True, False])
def test_a_task_that_needs_memory_is_solved_only_with_the_lstm(name, lstm):
    run = train(
        name, **quick(name, "toys:Recall-v0"), lstm=lstm, steps=8000 if name != "dpg" else 4000
    )
    mean = pacecar.load(run).evaluate(300).mean
    assert mean > 0.9 if lstm else abs(mean) < 0.2


@pytest.mark.parametrize(
    ("name", "actions", "more"),
    [
        ("ppo", "multi", {}),
        ("ppo", "box", {}),
        ("a3c", "box", {}),
        ("a3c", "multi", {"form": "gradients"}),
    ],
)
def test_actions_with_several_parts_are_learned(name, actions, more):
    settings = {
        "env": "toys:Match-v0",
        "env_kwargs": {"actions": actions},
        "rollout": 8,
        "lr": 3e-3,
    }
    run = train(name, **settings, **more, steps=6000)
    assert pacecar.load(run, greedy=True).evaluate(20).mean > 1.9
