"""Small building blocks of networks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from pacecar.algorithms import peers, products

RELU_GAIN = 2**0.5

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)


def initialized(layer: Layer, gain: float = RELU_GAIN) -> Layer:
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def dense(
    widths: Sequence[int], layer_norm: bool = False, activation: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Layers from each width to the next. `layer_norm` goes before the last activation."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.extend([initialized(products.Linear(inputs, outputs)), activation()])
    if layer_norm and len(layers):
        layers.insert(-1, nn.LayerNorm(widths[-1]))
    return layers


def head(
    inputs: int,
    hidden: Sequence[int],
    outputs: int,
    gain: float,
    activation: type[nn.Module] = nn.Tanh,
) -> nn.Sequential:
    """With tanh a step moves a policy far less than with ReLU, whose outputs share one sign."""
    widths = [inputs, *hidden]
    layers = dense(widths, activation=activation)
    return layers.append(initialized(products.Linear(widths[-1], outputs), gain))


class Moments(nn.Module):
    """A running mean and deviation, as buffers, so that they travel with the weights."""

    mean: Tensor
    std: Tensor
    count: Tensor

    def __init__(self, shape: Sequence[int], floor: float, memory: float = torch.inf) -> None:
        """`std` is at least `floor`. Beyond `memory` updates, old ones fade exponentially."""
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(shape))
        self.std = nn.Buffer(torch.ones(shape))
        self.count = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self._floor, self._memory = floor, memory

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        self.count += 1
        share = (1 / self.count).clamp(min=1 / self._memory)
        variance, mean = peers.var_mean(samples)
        between = share * (1 - share) * (mean - self.mean).square()
        self.std.copy_((self.std.square().lerp(variance, share) + between).sqrt())
        self.std.clamp_(min=self._floor)
        self.mean.lerp_(mean, share)


class ValueHead(nn.Module):
    """Values in the rewards' units, from layers that work at the scale of 1.

    `adapt` tracks the mean and deviation of the targets, which the layers then need not learn.
    Losses divide errors by `scale`, so the same settings suit any size of reward.
    """

    def __init__(self, features: int, hidden: Sequence[int], outputs: int, adaptive: bool) -> None:
        super().__init__()
        self.layers = head(features, hidden, outputs, gain=0.1)
        self.moments = Moments((), floor=0.1, memory=100)
        self._adaptive = adaptive

    @property
    def scale(self) -> Tensor:
        return self.moments.std

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.moments.mean, self.layers(features), self.scale)

    def adapt(self, targets: Tensor) -> None:
        if self._adaptive:
            self.moments.update(targets.flatten())
