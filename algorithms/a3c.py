"""Asynchronous advantage actor-critic (Mnih et al. 2016), in two forms.

By default actors send trajectories, and V-trace corrects for their lag. In the original form each
actor sends the gradient of its own round, and the learner applies the gradients as they come.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pacecar.algorithms import losses, returns
from pacecar.algorithms.base import Metrics, Outcome, mean_metrics
from pacecar.algorithms.batch import Batch
from pacecar.algorithms.graphs import graphed
from pacecar.algorithms.stochastic import (
    PAPER,
    VECTOR,
    ActorCritic,
    StochasticAlgorithm,
    StochasticSettings,
)
from pacecar.core.chunk import Chunks
from pacecar.core.settings import Positive, Weight

_METRIC = "metric/"


class A3CSettings(StochasticSettings):
    form: Literal["trajectories", "gradients"] = "trajectories"
    """What actors send. `gradients` is the original form, with an update for each round."""
    vtrace: bool = True
    """Correct for lag. It changes nothing in the `gradients` form, where there is none to see."""
    advantage_floor: Weight | None = 0.25
    """If set, advantages are standardized, with at least this for their deviation."""

    rollout: Positive = 16

    @property
    def actors_compute_gradients(self) -> bool:
        return self.form == "gradients"

    @property
    def sent_dtype(self) -> torch.dtype:
        """Moving a gradient costs more than computing it."""
        return torch.float32 if self.precision == "float32" else torch.bfloat16

    @property
    def sent_share(self) -> float:
        return self.sent_dtype.itemsize / torch.float32.itemsize


class A3C(StochasticAlgorithm[A3CSettings, ActorCritic]):
    settings_type = A3CSettings
    policy_type = ActorCritic
    action_kinds = ("Discrete", "MultiDiscrete", "Box", "unbounded Box")
    vector_recipe = {
        **VECTOR,
        "rollout": 64,  # long returns, since one pass leaves the critic far behind the policy
        "trace_lambda": 1,
        "minibatch": 256,
        "lr": 3e-3,
    }
    presets = {
        "paper": {
            **PAPER,
            "form": "gradients",
            "vtrace": False,
            "envs": 16,
            "rollout": 5,
            "max_lag": 1,
            "trace_lambda": 1,
            "advantage_floor": None,
            "optimizer": "rmsprop",
            "lr": 7e-4,
        }
    }

    def learn(self, fresh: Batch, replayed: Batch | None) -> Outcome:
        if self.settings.form == "gradients":
            metrics = self._apply_gradient(fresh)
        else:
            metrics = mean_metrics(map(self._update, fresh.minibatches(self.settings.minibatch)))
        metrics["entropy_weight"] = self.steer_entropy(metrics["entropy"])
        return Outcome(metrics)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor, Metrics]:
        """The loss, the value targets, and what to report."""
        settings, policy = self.settings, self.policy
        unrolled = policy.torso.unroll(batch)
        pi = policy.actions(unrolled.features, batch["previous_action"])
        log_prob, v_t = pi.log_prob(batch["action"]), policy.value(unrolled.features)
        with torch.no_grad():
            log_ratio = log_prob - batch["log_prob"]
            target, advantage = returns.vtrace(
                batch["reward"],
                batch.discounts(settings.gamma),
                batch.continues,
                v_t,
                batch.shift(v_t, policy.value(policy.torso.beyond(batch, unrolled))),
                log_ratio.exp() if settings.vtrace else torch.ones_like(v_t),
                settings.trace_lambda,
            )
            advantage /= policy.values.scale
            if settings.advantage_floor:
                advantage = losses.standardize(advantage, settings.advantage_floor)

        policy_loss = -(advantage * log_prob).mean()
        value_loss = ((v_t - target) / policy.values.scale).square().mean()
        entropy = pi.entropy().mean()
        loss = policy_loss + settings.value_weight * value_loss - policy.entropy_weight * entropy
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.approximate_kl(log_ratio),
            "explained_variance": losses.explained_variance(v_t.detach(), target),
        }
        return loss, target, metrics

    def digest(self, played: Chunks) -> Chunks:
        """In the original form, one chunk that holds the round's gradient."""
        if self.settings.form == "trajectories":
            return played
        loss, target, metrics = self.loss(Batch.of(played))
        gradients = self.optimizers[0].gradients(loss)
        gradient = torch.cat([each.to(self.settings.sent_dtype).flatten() for each in gradients])
        fields = {_METRIC + name: value for name, value in metrics.items()}
        fields |= {"target": target, "gradient": gradient.view(torch.uint8)}  # NumPy lacks bfloat16
        rows = {name: field.detach().numpy()[np.newaxis] for name, field in fields.items()}
        return Chunks(rows | {"version": played.fields["version"][:1]}, played.frames)

    @graphed
    def _update(self, batch: Batch) -> Metrics:
        loss, target, metrics = self.loss(batch)
        metrics["grad_norm"] = self.optimizers[0].descend(loss)
        self.policy.values.adapt(target)
        return metrics

    def _apply_gradient(self, digest: Batch) -> Metrics:
        (optimizer,) = self.optimizers
        gradient = digest["gradient"][0].view(self.settings.sent_dtype).float()
        pieces = gradient.split([each.numel() for each in optimizer.parameters])
        norm = optimizer.apply(map(Tensor.view_as, pieces, optimizer.parameters))
        self.policy.values.adapt(digest["target"])
        reported = (name for name in digest.fields if name.startswith(_METRIC))
        return {name.removeprefix(_METRIC): digest[name][0] for name in reported} | {
            "grad_norm": norm
        }
