"""Distributions over actions, and the head that gives the right one for a space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Generator, Tensor, nn

from pacecar.algorithms.layers import head
from pacecar.core.spaces import Spaces


class Distribution(Protocol):
    def sample(self, generator: Generator) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, action: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...


@dataclass(frozen=True)
class Categorical:
    log_probs: Tensor

    def sample(self, generator: Generator) -> Tensor:
        noise = torch.empty_like(self.log_probs).exponential_(generator=generator)
        return (self.log_probs - noise.log()).argmax(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action[..., None])[..., 0]

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


@dataclass(frozen=True)
class MultiCategorical:
    parts: Sequence[Categorical]

    def sample(self, generator: Generator) -> Tensor:
        return torch.stack([part.sample(generator) for part in self.parts], -1)

    def mode(self) -> Tensor:
        return torch.stack([part.mode() for part in self.parts], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        pairs = zip(self.parts, action.unbind(-1), strict=True)
        return torch.stack([part.log_prob(choice) for part, choice in pairs]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)


@dataclass(frozen=True)
class Gaussian:
    """Samples are unbounded; the environment clips them."""

    mean: Tensor
    log_std: Tensor

    def sample(self, generator: Generator) -> Tensor:
        noise = torch.empty_like(self.mean).normal_(generator=generator)
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) / self.log_std.exp()
        return -(z.square() / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Tensor:
        per_dimension = self.log_std + math.log(2 * math.pi * math.e) / 2
        return per_dimension.sum().expand(self.mean.shape[:-1])


class CategoricalHead(nn.Module):
    """Adds `persistence` to the logit of the previous action, so that exploration holds actions.

    The result is still a proper policy, which keeps every estimator exact. The bonus follows a
    schedule and is no parameter: before any reward, the entropy term would train it away.
    """

    persistence: Tensor

    def __init__(self, features: int, hidden: Sequence[int], spaces: Spaces) -> None:
        super().__init__()
        self.logits = head(features, hidden, sum(spaces.action_sizes), gain=0.01)
        self.persistence = nn.Buffer(torch.zeros(()))
        self._sizes = spaces.action_sizes
        self._multiple = spaces.action_kind == "MultiDiscrete"

    def forward(self, features: Tensor, previous: Tensor) -> Categorical | MultiCategorical:
        logits = self.logits(features)
        if not self._multiple:
            return self._persisting(logits, previous)
        parts = map(self._persisting, logits.split(self._sizes, -1), previous.unbind(-1))
        return MultiCategorical(list(parts))

    def _persisting(self, logits: Tensor, previous: Tensor) -> Categorical:
        repeats = previous[..., None] == torch.arange(logits.shape[-1], device=logits.device)
        return Categorical((logits + self.persistence * repeats).log_softmax(-1))


class GaussianHead(nn.Module):
    def __init__(self, features: int, hidden: Sequence[int], spaces: Spaces) -> None:
        super().__init__()
        self.mean = head(features, hidden, spaces.action_sizes[0], gain=0.01)
        self.log_std = nn.Parameter(torch.full(spaces.action_sizes, -0.5))

    def forward(self, features: Tensor, previous: Tensor) -> Gaussian:
        return Gaussian(self.mean(features), self.log_std)
