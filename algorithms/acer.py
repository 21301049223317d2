"""Actor-critic with experience replay (Wang et al. 2017), for discrete actions."""

from functools import cached_property

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pacecar.algorithms import losses, returns
from pacecar.algorithms.base import Metrics, Outcome, mean_metrics
from pacecar.algorithms.batch import Batch
from pacecar.algorithms.distributions import Categorical, Distribution
from pacecar.algorithms.graphs import graphed
from pacecar.algorithms.optimizers import Trail, frozen_copy
from pacecar.algorithms.stochastic import (
    PAPER,
    VECTOR,
    ActorCritic,
    StochasticAlgorithm,
    StochasticSettings,
)
from pacecar.core.settings import Fraction, Natural, Positive, ReplaySettings, Weight
from pacecar.core.spaces import Spaces


class ACERSettings(StochasticSettings, ReplaySettings):
    poisson: bool = False
    """Draw the number of replayed batches from a Poisson distribution around `replay_ratio`."""
    truncation: float = Field(10, gt=0)
    """Where the policy gradient's importance weights are truncated."""
    trace_truncation: float = Field(1, gt=0)
    """Where Retrace's are."""
    trust_region: float | None = Field(1, ge=0)
    """δ, the bound on a step away from the average policy. `null` turns it off."""
    average_decay: Fraction = 0.99
    """Of the average policy, at each update."""

    rollout: Positive = 20
    minibatch: Positive = 160
    burn_in: Natural = 4
    value_weight: Weight = 0.5
    replay_size: Positive = 50_000

    def replayed_chunks(self, before: int, fresh: int) -> int:
        if self.poisson:
            return fresh * np.random.default_rng([self.seed, before]).poisson(self.replay_ratio)
        return super().replayed_chunks(before, fresh)


class ACERPolicy(ActorCritic):
    """Its values are those of each action."""

    def __init__(self, settings: ACERSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces, values=spaces.action_sizes[0])

    def probabilities(self, features: Tensor, previous: Tensor) -> Tensor:
        return self.actions(features, previous).log_probs.exp()

    def remarks(self, features: Tensor, pi: Distribution, action: Tensor) -> dict[str, Tensor]:
        assert isinstance(pi, Categorical)
        return {"probabilities": pi.log_probs.exp()}


class ACER(StochasticAlgorithm[ACERSettings, ACERPolicy]):
    settings_type = ACERSettings
    policy_type = ACERPolicy
    action_kinds = ("Discrete",)
    vector_recipe = {
        **VECTOR,
        "rollout": 64,
        "trace_lambda": 1,
        "minibatch": 128,
        "lr": 3e-3,
        "replay_size": 10_000,
    }
    presets = {
        "paper": {
            **PAPER,
            "envs": 16,
            "minibatch": 320,
            "max_lag": 0,
            "replay_ratio": 4,
            "poisson": True,
            "replay_size": 16 * 5000,
            "replay_start": 16 * 1000,
            "burn_in": 0,
            "trace_lambda": 1,
            "lr_decay": 1,
            "optimizer": "rmsprop",
            "lr": 7e-4,
            "max_grad_norm": 10,
        }
    }

    def __init__(self, settings: ACERSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.average = frozen_copy(self.policy)

    @cached_property
    def _update_average(self) -> Trail:
        return Trail(self.average, self.policy, 1 - self.settings.average_decay)

    def learn(self, fresh: Batch, replayed: Batch | None) -> Outcome:
        size = self.settings.minibatch
        metrics = mean_metrics(map(self._update, fresh.minibatches(size)))
        if replayed is not None:
            off_policy = mean_metrics(map(self._update, replayed.minibatches(size)))
            metrics |= {f"replay_{name}": off_policy[name] for name in ("value_loss", "kl")}
        metrics["entropy_weight"] = self.steer_entropy(metrics["entropy"])
        return Outcome(metrics)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor, Metrics]:
        """The loss, the Retrace targets, and what to report."""
        settings, policy = self.settings, self.policy
        action, previous, mu = batch["action"], batch["previous_action"], batch["probabilities"]
        unrolled = policy.torso.unroll(batch)
        pi, q = policy.actions(unrolled.features, previous), policy.values(unrolled.features)
        f, q_t, scale = pi.log_probs.exp(), _chosen(q, action), policy.values.scale

        with torch.no_grad():
            beyond = policy.torso.beyond(batch, unrolled)
            v_beyond = policy.probabilities(beyond, action[batch.tails]) * policy.values(beyond)
            log_ratio = pi.log_prob(action) - _chosen(mu, action).log()
            target = returns.retrace(
                batch["reward"],
                batch.discounts(settings.gamma),
                batch.continues,
                q_t,
                batch.shift((f * q).sum(-1), v_beyond.sum(-1)),
                settings.trace_lambda * log_ratio.exp().clamp(max=settings.trace_truncation),
            )
            ascent = losses.acer_gradient(f, mu, q, action, target, settings.truncation) / scale
            ascent -= policy.entropy_weight * (pi.log_probs + 1)  # the entropy's gradient in f
            if settings.trust_region is not None:
                features = self.average.torso.unroll(batch).features
                f_average = self.average.probabilities(features, previous)
                ascent = losses.trust_region(ascent, f, f_average, settings.trust_region)

        policy_loss = -(ascent * f).sum(-1).mean()  # its gradient in f is -ascent
        value_loss = ((q_t - target) / scale).square().mean()
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": pi.entropy().mean(),
            "kl": (mu.xlogy(mu) - mu * pi.log_probs).sum(-1).mean(),
            "explained_variance": losses.explained_variance(q_t.detach(), target),
        }
        return policy_loss + settings.value_weight * value_loss, target, metrics

    @graphed
    def _update(self, batch: Batch) -> Metrics:
        loss, target, metrics = self.loss(batch)
        metrics["grad_norm"] = self.optimizers[0].descend(loss)
        self.policy.values.adapt(target)
        self._update_average()
        return metrics


def _chosen(per_action: Tensor, action: Tensor) -> Tensor:
    return per_action.gather(-1, action[..., None])[..., 0]
