"""The encoder's fast CPU paths give the features and gradients of plain convolutions."""

import copy

import psutil
import pytest
import torch
from helpers import build, command, noise, played
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pacecar.algorithms import convolutions, products
from pacecar.algorithms.layers import head
from pacecar.learners import devices

each_shape = pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("sb3", {}),
        (None, {"grayscale": False, "image_size": 64, "frame_stack": 3}),
        (None, noise("ppo", "deep") | {"image_size": 36, "channels": [3, 5, 7]}),
        (None, noise("ppo", "grey") | {"image_size": 50, "frame_stack": 1, "hidden": []}),
    ],
    ids=["enduro", "colour", "noise", "odd"],
)


def encoder_and_observations(preset, settings, rollout):
    ppo = build("ppo", preset, **settings, envs=2, rollout=rollout)
    (batch,) = played(ppo)
    encoder = ppo.policy.torso.encoder
    for layer in encoder.convolutions:
        torch.nn.init.normal_(layer.bias, std=0.1)
    return encoder, batch.observe(batch["stacks"])


def textbook(encoder, observations):
    x = observations.float()
    x = x if x.ndim == 4 else x.movedim(4, 2).flatten(1, 2)
    first, *rest = encoder.convolutions
    x = torch.conv2d(x, encoder._filters(), first.bias, first.stride).relu()
    for layer in rest:
        x = layer(x).relu()
    return encoder.dense(x.movedim(1, 3).flatten(1))


def error(actual, expected):
    return (actual - expected).norm() / expected.norm()


@each_shape
def test_learning_equals_conv2d(preset, settings):
    encoder, observations = encoder_and_observations(preset, settings, rollout=257)
    assert convolutions.suit(observations, encoder.convolutions) == (observations.shape[2] != 50)

    def outcome(forward, threads=1):
        with devices.torch_threads(threads):
            features = forward(observations)
            return features, *torch.autograd.grad(features.square().sum(), [*encoder.parameters()])

    plain = outcome(lambda each: textbook(encoder, each))
    for fast in outcome(encoder), outcome(encoder, threads=2), outcome(encoder._direct):
        errors = list(map(error, fast, plain))
        assert errors[0] < 1e-4
        assert max(errors) < 5e-3  # rounding may move a unit across ReLU's corner


@each_shape
@pytest.mark.parametrize(("halved", "tolerance"), [(False, 1e-4), (True, 3e-2)])
@torch.no_grad()
def test_a_frozen_encoder_follows_the_weights_it_loads(preset, settings, halved, tolerance):
    learner, observations = encoder_and_observations(preset, settings, rollout=4)
    actor = copy.deepcopy(learner)
    if halved:
        actor.use_bfloat16()
    actor.freeze()
    for count in (8, 3, 1):
        expected = textbook(learner, observations)
        assert error(actor(observations), expected) < tolerance
        assert error(actor(observations[:count]), expected[:count]) < tolerance
        for parameter in learner.parameters():
            parameter.neg_()
        assert error(textbook(learner, observations), expected) > 10 * tolerance
        actor = copy.deepcopy(actor) if count == 3 else actor
        actor.load_state_dict(learner.state_dict())


def test_bfloat16_plays_on_a_processor_with_only_avx2(monkeypatch, tmp_path):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")  # oneDNN reads it once in a process
    options = "ppo --serial --steps 8 --set envs=1 --set rollout=8 --set precision=bfloat16"
    done = command("train", *options.split(), "--out", tmp_path / "a")
    assert done.returncode == 0, done.stderr


@given(st.sampled_from([(), (1,), (130,), (9, 31)]), st.integers(1, 300), st.booleans())
def test_a_product_equals_torchs(rows, outputs, biased):
    x = torch.randn(*rows, 257, requires_grad=True)
    weight = torch.randn(outputs, 257, requires_grad=True)
    inputs = [x, weight, *[torch.randn(outputs, requires_grad=True)] * biased]

    def outcome(linear):
        y = linear(*inputs)
        return y, *torch.autograd.grad(y.square().mean(), inputs)

    assert_close(
        outcome(products.linear), outcome(torch.nn.functional.linear), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("widths", [(4, 400, 300, 1), (17, 256, 256, 6), (300, 200, 1), (700, 30)])
@pytest.mark.parametrize("learns", [True, False])
def test_a_perceptron_in_one_operation_matches_its_layers(widths, learns):
    layers = head(widths[0], widths[1:-1], widths[-1], 1, torch.nn.ReLU)
    x = torch.randn(64, 4, widths[0], requires_grad=True)
    inputs = [x, *layers.parameters()] if learns else [x]

    def outcome(y):
        return y, *torch.autograd.grad(y.square().mean(), inputs)

    fused = products.Perceptron(*layers)
    assert_close(outcome(fused(x, learns)), outcome(layers(x)), atol=1e-4, rtol=1e-3)
    with torch.no_grad():
        assert_close(fused(x), layers(x), atol=1e-4, rtol=1e-3)


def test_memory_does_not_grow_with_each_new_number_of_patches():
    rows, matrix = torch.ones(2000, 256, dtype=torch.uint8), torch.ones(256, 32, requires_grad=True)

    def resident_after(counts):
        for count in counts:
            convolutions._BytesTimesMatrix.apply(rows[:count], matrix).sum().backward()
        return psutil.Process().memory_info().rss

    before = resident_after(range(1990, 2000))
    assert resident_after(range(1800, 1990)) - before < 50 * 10**6


def test_patches_that_differ_in_one_bit_stay_distinct():
    bits = torch.eye(4 * 8 * 8, dtype=torch.uint8).view(-1, 4, 8, 8)
    images = torch.cat([bits, bits * 128, bits, torch.zeros_like(bits)])
    patches, which = convolutions._distinct_patches(images)
    assert len(patches) == 2 * 256 + 1
    assert torch.equal(patches[which[0, 0]].sum(1), images.sum((1, 2, 3)))


def test_an_actor_with_many_environments_and_the_learner_share_a_process():
    convolutions._transforms.cache_clear()
    ppo = build("ppo", **noise("ppo", "grey"), envs=128, rollout=2)
    assert ppo.learn(*played(ppo), None).metrics["grad_norm"] > 0
