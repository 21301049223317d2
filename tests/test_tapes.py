"""Updates that a CPU plays from a tape."""

import pytest
import torch
from helpers import ALGORITHMS, build, learned, noise, played
from torch.testing import assert_close

from pacecar.algorithms import graphs, tapes

RARE_ENDS = {"end_chance": 0.005}  # each count of time limits in a minibatch needs its own tape
WIDE = {"head_hidden": (400, 300), "minibatch": 64, "rollout": 16}


@pytest.mark.parametrize(
    ("name", "environment", "settings"),
    [
        *((name, {}, {}) for name in ALGORITHMS),
        *((name, {}, WIDE) for name in ("ppo", "dpg")),
        *((name, {"actions": kind}, {}) for name in ("ppo", "a3c") for kind in ("multi", "box")),
        ("ppo", {}, {"clip_decay": True, "optimizer": "rmsprop", "lr": 0.01}),
        ("ppo", {"observations": "discrete"}, {"hidden": (8, 8), "layer_norm": True}),
        ("a3c", {}, {"vtrace": False}),
        ("acer", {"end_chance": 0.1}, {}),
        ("dpg", {}, {"actor_delay": 2, "twin_critics": True, "prioritized": True}),
        ("dpg", {}, {"target_noise": 0.2, "hidden": (8,)}),
    ],
    ids=str,
)
def test_tapes_learn_exactly_what_plain_updates_do(name, environment, settings, monkeypatch):
    plays, play = [], tapes._Tape.play
    monkeypatch.setattr(tapes._Tape, "play", lambda self: plays.append(play(self)))
    settings = {"rollout": 8, "minibatch": 16} | settings
    original = build(name, **noise(name, **RARE_ENDS | environment), **settings)
    batches = played(original, 6)

    with_tapes = learned(original, batches)
    assert len(plays) > with_tapes[1] / 2
    monkeypatch.setattr(graphs, "_MAX_GRAPHS", 0)
    assert_close(with_tapes, learned(original, batches), atol=0, rtol=0)


def test_a_tape_repeats_its_work_on_what_the_tensors_now_hold():
    x, total = torch.tensor([1.0, 2.0]), torch.zeros(())
    result, play = tapes.record(lambda: total.add_((3 * x)[1:].sum()) + 1)
    assert (result, total) == (7, 6)
    x[1] = 10
    play()
    assert (result, total) == (37, 36)


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x + x.sum().item(),
        lambda x: x + 2 if x.sum() > 0 else x,
        lambda x: (x + 2).unsqueeze_(0)[0],
        lambda x: x + 2 * torch.ones(2**24)[0],
    ],
    ids=["a number", "a branch", "a change of shape", "too large"],
)
def test_work_that_suits_no_tape_is_done_all_the_same(work):
    result, play = tapes.record(lambda: work(torch.ones(2)))
    assert (result.tolist(), play) == ([3, 3], None)


def test_updates_too_large_for_a_tape_are_plain(monkeypatch):
    original = build("dpg", **noise("dpg"), rollout=8, minibatch=16)
    batches = played(original, 2)
    with_tapes = learned(original, batches)
    monkeypatch.setattr(tapes, "_MAX_BYTES", 1000)
    monkeypatch.delattr(tapes._Tape, "play")
    assert_close(learned(original, batches), with_tapes, atol=0, rtol=0)
