"""Data-parallel learners, in real processes that talk through Gloo."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ALGORITHMS, build, noise, played
from torch.testing import assert_close

from pacecar.algorithms import weights
from pacecar.algorithms.batch import Batch
from pacecar.learners import devices, group
from pacecar.learners.feed import Meal
from pacecar.learners.learner import Learner

CASES = [(name, "vector") for name in ALGORITHMS] + [("ppo", "grey")]


def learned(name, observations, minibatch, rank=0, count=1, device=devices.CPU):
    """A learner's whole state after three batches, of which it gets its share."""
    torch.manual_seed(0)
    # RMSProp does not magnify rounding, as Adam does where a gradient is near 0.
    settings = {"envs": 8, "rollout": 8, "minibatch": minibatch, "optimizer": "rmsprop", "lr": 0.03}
    settings |= {"entropy_target": 0.3} if name != "dpg" else {}
    algorithm = build(name, **noise(name, observations), **settings)
    batches = played(algorithm, rounds=3)
    learner = Learner(algorithm, device)
    torch.manual_seed(rank)
    for batch in batches:
        share = batch.rows(torch.arange(rank, len(batch), count))
        share = own_frames(share.adding(weight=torch.ones_like(share["reward"])))
        share = devices.Uploader(device)(share)
        learner.learn(Meal(share, share), progress=0)
    return weights.unpack(learner.policy_weights()) | weights.unpack(learner.training_state())


def own_frames(batch):
    """As if only these chunks had been decoded."""
    names = [name for name in batch.fields if name.endswith("stacks")]
    used = torch.cat([batch[name].flatten() for name in names]).unique()
    stacks = {name: torch.searchsorted(used, batch[name].contiguous()) for name in names}
    return Batch(batch.fields | stacks, batch.frames[used])


def as_two(folder, device):
    """By case and minibatch, the state of each of two learners."""
    learners = [
        subprocess.Popen([sys.executable, __file__, folder, str(rank), device]) for rank in (0, 1)
    ]
    assert [each.wait() for each in learners] == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def two(request, tmp_path_factory):
    if request.param == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA GPUs")
    return as_two(tmp_path_factory.mktemp("learners"), request.param)


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_two_learners_make_the_update_of_one_on_the_joined_batch(two, case):
    assert_close(two[0][*case, 10**6], learned(*case, minibatch=10**6), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_two_learners_stay_identical_through_their_own_minibatches(two, case):
    first, second = (states[*case, 16] for states in two)
    assert_close(first, second, atol=0, rtol=0)
    assert first["optimizer0/steps"] == learned(*case, minibatch=16)["optimizer0/steps"]


if __name__ == "__main__":
    folder, rank, device = Path(sys.argv[1]), int(sys.argv[2]), torch.device(sys.argv[3])
    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(rank)
    group.join(folder / "meeting", 1, rank, 2, "127.0.0.1", device)
    states = {
        (*case, size): learned(*case, size, rank, 2, device)
        for case in CASES
        for size in (16, 10**6)
    }
    torch.save(states, folder / f"{rank}.pt")
