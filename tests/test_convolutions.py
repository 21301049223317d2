"""The encoder's fast CPU path gives the features and gradients of plain convolutions."""

import pytest
import torch
from helpers import build, noise, played

from pacecar.algorithms import convolutions
from pacecar.learners import devices


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("sb3", {}),
        (None, {"grayscale": False, "image_size": 64, "frame_stack": 3}),
        (None, noise("ppo", "deep") | {"image_size": 36, "channels": [3, 5, 7]}),
    ],
    ids=["enduro", "colour", "noise"],
)
def test_it_equals_conv2d(preset, settings, threads):
    ppo = build("ppo", preset, **settings, envs=2, rollout=257)
    (batch,) = played(ppo)
    encoder, observations = ppo.policy.torso.encoder, batch.observe(batch["stacks"])
    for layer in encoder.convolutions:
        torch.nn.init.normal_(layer.bias, std=0.1)
    assert convolutions.suit(observations, encoder.convolutions)

    def outcome(forward):
        features = forward(observations)
        return features, *torch.autograd.grad(features.square().sum(), [*encoder.parameters()])

    with devices.torch_threads(threads):
        fast, plain = outcome(encoder), outcome(encoder._direct)
    errors = [(a - b).norm() / b.norm() for a, b in zip(fast, plain, strict=True)]
    assert errors[0] < 1e-4
    assert max(errors) < 5e-3  # a unit that rounding moves across ReLU's corner changes a gradient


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
