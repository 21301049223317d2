"""Proximal policy optimization (Schulman et al. 2017)."""

import torch
from pydantic import Field
from torch import Tensor

from pacecar.algorithms import losses, returns
from pacecar.algorithms.base import Metrics, Outcome, mean_metrics
from pacecar.algorithms.batch import Batch
from pacecar.algorithms.distributions import Distribution
from pacecar.algorithms.graphs import graphed
from pacecar.algorithms.stochastic import (
    PAPER,
    PLAIN_ATARI,
    VECTOR,
    ActorCritic,
    StochasticAlgorithm,
    StochasticSettings,
)


class PPOSettings(StochasticSettings):
    epochs: int = Field(2, ge=1, le=1000)
    """Passes over each batch."""
    clip: float = Field(0.2, gt=0)
    """How far from 1 the probability ratio may pay off."""
    clip_decay: bool = False
    """Let `clip` fall with the learning rate."""
    advantage_floor: float = Field(0.25, gt=0)
    """Advantages are divided by their deviation, or by this if it is larger."""


class PPOPolicy(ActorCritic):
    def remarks(self, features: Tensor, pi: Distribution, action: Tensor) -> dict[str, Tensor]:
        """The actor's own values spare the learner a pass over the batch."""
        return {"log_prob": pi.log_prob(action), "value": self.value(features)}


_ORIGINAL = {
    "envs": 8,
    "rollout": 128,
    "epochs": 4,
    "minibatch": 256,
    "max_lag": 0,
    "lr": 2.5e-4,
    "trace_lambda": 0.95,
    "value_weight": 0.5,
    "advantage_floor": 1e-8,
}


class PPO(StochasticAlgorithm[PPOSettings, PPOPolicy]):
    settings_type = PPOSettings
    policy_type = PPOPolicy
    action_kinds = ("Discrete", "MultiDiscrete", "Box", "unbounded Box")
    vector_recipe = {
        **VECTOR,
        "rollout": 64,
        "epochs": 6,
        "minibatch": 256,
        "trace_lambda": 0.95,
        "advantage_floor": 1e-8,
    }
    presets = {
        "sb3": {
            **PLAIN_ATARI,
            **_ORIGINAL,
            "clip": 0.1,
            "clip_decay": True,
            "lr_decay": 1,
        },
        "paper": {**PAPER, **_ORIGINAL},
    }

    def learn(self, fresh: Batch, replayed: Batch | None) -> Outcome:
        settings, policy = self.settings, self.policy
        with torch.no_grad():
            v_t = fresh["value"]
            v_tp1 = fresh.shift(v_t, policy.value(policy.torso.beyond(fresh)))
            advantage = returns.generalized_advantages(
                fresh["reward"],
                fresh.discounts(settings.gamma),
                fresh.continues,
                v_t,
                v_tp1,
                settings.trace_lambda,
            )
            target = v_t + advantage
            policy.values.adapt(target)

        batch = fresh.adding(advantage=advantage, target=target)
        if not policy.torso.recurrent:
            batch = batch.as_steps()
        metrics = mean_metrics(
            self._update(minibatch)
            for _ in range(settings.epochs)
            for minibatch in batch.minibatches(settings.minibatch)
        )
        metrics["explained_variance"] = losses.explained_variance(v_t, target)
        metrics["entropy_weight"] = self.steer_entropy(metrics["entropy"])
        return Outcome(metrics)

    def loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        settings, policy = self.settings, self.policy
        features = policy.torso.unroll(batch).features
        pi = policy.actions(features, batch["previous_action"])
        log_ratio = pi.log_prob(batch["action"]) - batch["log_prob"]
        ratio = log_ratio.exp()
        advantage = losses.standardize(batch["advantage"], settings.advantage_floor)
        clip = settings.clip * (self.optimizers[0].decay if settings.clip_decay else 1)

        policy_loss = losses.clipped_surrogate(ratio, advantage, clip)
        value_loss = (
            ((policy.value(features) - batch["target"]) / policy.values.scale).square().mean()
        )
        entropy = pi.entropy().mean()
        loss = policy_loss + settings.value_weight * value_loss - policy.entropy_weight * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.approximate_kl(log_ratio.detach()),
            "clip_fraction": ((ratio - 1).abs() > clip).float().mean(),
        }

    @graphed
    def _update(self, batch: Batch) -> Metrics:
        loss, metrics = self.loss(batch)
        return metrics | {"grad_norm": self.optimizers[0].descend(loss)}
