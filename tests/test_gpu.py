"""The CUDA path, where there is one."""

import copy

import pytest
import torch
from helpers import ALGORITHMS, build, learned, noise, played, train
from torch.testing import assert_close

import pacecar
from pacecar.algorithms import graphs
from pacecar.learners import devices
from pacecar.learners.feed import Meal
from pacecar.learners.learner import Learner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("lstm", [False, True])
def test_a_gpu_update_matches_the_cpus(name, lstm):
    # One minibatch, since the devices shuffle differently; RMSProp does not magnify rounding.
    settings = {"lstm": lstm, "rollout": 8, "minibatch": 10**6, "optimizer": "rmsprop", "lr": 0.1}
    original = build(name, **noise(name, "grey"), **settings)
    (batch,) = played(original)
    batch = batch.adding(weight=torch.ones_like(batch["reward"]))

    def updated(device):
        algorithm, uploaded = copy.deepcopy(original), devices.Uploader(device)(batch)
        Learner(algorithm, device).learn(Meal(uploaded, uploaded), progress=0)
        return algorithm.cpu().state_dict()

    assert_close(updated(torch.device("cuda")), updated(devices.CPU), atol=2e-3, rtol=1e-2)


@pytest.mark.parametrize("observations", ["grey", "vector"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ALGORITHMS),
        ("ppo", {"clip_decay": True, "optimizer": "rmsprop", "lr": 0.01}),
        ("dpg", {"actor_delay": 2, "twin_critics": True, "prioritized": True}),
    ],
    ids=str,
)
def test_graphs_learn_just_what_plain_updates_do(name, settings, observations, monkeypatch):
    cuda, replays, replay = torch.device("cuda"), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    original = build(name, **noise(name, observations), rollout=8, minibatch=16, **settings)
    batches = played(original, 6)
    with_graphs = learned(original, batches, cuda)
    assert len(replays) > with_graphs[1] / 2
    monkeypatch.setattr(graphs, "_MAX_GRAPHS", 0)
    assert_close(with_graphs, learned(original, batches, cuda), atol=1e-4, rtol=1e-3)


def test_a_gpu_checkpoint_goes_on_on_a_cpu():
    run = train("ppo", **noise("ppo", "grey"), device="cuda", serial=False, steps=1024)
    assert run.summary["hardware"]["device"] == "cuda"
    assert len(pacecar.load(run).evaluate(2).scores) == 2
    assert pacecar.resume(run, steps=2048, device="cpu", quiet=True).summary["steps"] == 2048
