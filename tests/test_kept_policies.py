"""The policies under benchmarks/, which users open as they are."""

from pathlib import Path

import pytest
from helpers import ALGORITHMS, train

import pacecar

KEPT = Path(__file__).parents[1] / "benchmarks/policies"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_is_small_and_passes_cars(name):
    assert sum(file.stat().st_size for file in (KEPT / name).rglob("*")) < 8e6
    film = pacecar.watch(KEPT / name, out="film.gif", start=1000, steps=4)
    assert film.score > 40  # holding the accelerator scores 25 in a whole game


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_starts_a_run_but_cannot_be_resumed(name):
    with pytest.raises(pacecar.InputError, match="holds weights alone"):
        pacecar.resume(KEPT / name, time="1s")
    heir = train(name, init_from=KEPT / name, steps=1, envs=2, rollout=4, lr=1e-9)
    ours, theirs = (pacecar.load(each).policy.torso.parameters() for each in (heir, KEPT / name))
    assert all(a.allclose(b, atol=1e-6) for a, b in zip(ours, theirs, strict=True))
