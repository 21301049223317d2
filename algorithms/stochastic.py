"""What A3C, ACER and PPO share: a sampled policy, and the two things that keep it exploring."""

import math
from typing import TypeVar

import torch
from torch import Generator, Tensor, nn

from pacecar.algorithms import peers
from pacecar.algorithms.base import Algorithm, Overrides, Policy
from pacecar.algorithms.distributions import CategoricalHead, Distribution, GaussianHead
from pacecar.algorithms.layers import ValueHead
from pacecar.core.settings import NATURE_CNN, Fraction, Positive, Settings, Weight
from pacecar.core.spaces import Spaces

_STEERING_PER_STEP = 1e-4  # change in the log of the entropy weight, for an error of one nat
_STEERED_RANGE = (1e-4, 0.05)

PLAIN_ATARI: Overrides = {
    **NATURE_CNN,
    "persistence": (0, 0),
    "entropy_target": None,
    "entropy_weight": 0.01,
}
"""The usual Atari set-up, with nothing of ours."""

PAPER: Overrides = {**PLAIN_ATARI, "env": "Enduro-v4", "lstm": True, "lr_decay": 0}

VECTOR: Overrides = {
    "persistence": (0, 0),
    "entropy_target": None,
    "normalize_observations": True,
    "normalize_values": True,
    "entropy_weight": 0.001,
    "max_lag": 1,
    "lr": 1e-3,
    "lr_decay": 1,
}


class StochasticSettings(Settings):
    entropy_weight: Weight = 0.01
    """Weight of the entropy bonus; with `entropy_target`, its starting value."""
    entropy_target: Weight | None = 0.5
    """Steer the entropy weight toward this entropy, in nats. Discrete actions only."""
    persistence: tuple[Weight, Weight] = (4, 1)
    """First and last bonus on the previous action's logit. Discrete actions only."""
    persistence_steps: Positive = 200_000
    """Steps from the first bonus to the last."""
    value_weight: Weight = 0.25
    """Weight of the mean squared value error."""
    normalize_values: bool = False
    """Track the scale of the returns, so that the size of rewards does not matter."""
    trace_lambda: Fraction = 0.9
    """λ of the returns."""
    minibatch: Positive = 128
    """Steps in an update."""


class ActorCritic(Policy):
    """A distribution over actions and a state value, on one torso."""

    entropy_weight: Tensor

    def __init__(self, settings: StochasticSettings, spaces: Spaces, values: int = 1) -> None:
        super().__init__(settings, spaces)
        width, hidden = self.torso.width, settings.head_hidden
        discrete = spaces.action_kind in ("Discrete", "MultiDiscrete")
        self.actions = (CategoricalHead if discrete else GaussianHead)(width, hidden, spaces)
        self.values = ValueHead(width, hidden, values, settings.normalize_values)
        # It travels with the weights, since actors that compute gradients need it too.
        self.entropy_weight = nn.Buffer(torch.tensor(float(settings.entropy_weight)))

    def value(self, features: Tensor) -> Tensor:
        return self.values(features)[..., 0]

    def decide(
        self, features: Tensor, previous: Tensor, generator: Generator | None
    ) -> dict[str, Tensor]:
        distribution = self.actions(features, previous)
        action = distribution.sample(generator) if generator else distribution.mode()
        return {"action": action, **self.remarks(features, distribution, action)}

    def remarks(self, features: Tensor, pi: Distribution, action: Tensor) -> dict[str, Tensor]:
        """What the learner needs to know about a decision."""
        return {"log_prob": pi.log_prob(action)}


S = TypeVar("S", bound=StochasticSettings)
P = TypeVar("P", bound=ActorCritic)


class StochasticAlgorithm(Algorithm[S, P]):
    def schedule(self, steps: int) -> None:
        if not steps:  # the networks may be another run's
            self.policy.entropy_weight.fill_(self.settings.entropy_weight)
        if isinstance(self.policy.actions, CategoricalHead):
            first, last = self.settings.persistence
            done = min(1, steps / self.settings.persistence_steps)
            self.policy.actions.persistence.fill_(first + (last - first) * done)

    def steer_entropy(self, entropy: Tensor) -> Tensor:
        """Call once a batch. A fixed weight lets the entropy collapse while rewards are rare."""
        weight, target = self.policy.entropy_weight, self.settings.entropy_target
        if target is not None and isinstance(self.policy.actions, CategoricalHead):
            target = min(target, sum(map(math.log, self.spaces.action_sizes)) / 2)
            rate = min(1, _STEERING_PER_STEP * self.batch_steps)
            (entropy,) = peers.average([entropy])
            weight.mul_((rate * (target - entropy)).exp()).clamp_(*_STEERED_RANGE)
        return weight
