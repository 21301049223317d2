"""Deterministic policy gradient (Silver et al. 2014), with replay and target networks."""

from functools import cached_property

import numpy as np
import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from pacecar.algorithms import returns
from pacecar.algorithms.base import Algorithm, Explorer, Metrics, Outcome, Policy, mean_metrics
from pacecar.algorithms.batch import Batch
from pacecar.algorithms.graphs import graphed
from pacecar.algorithms.layers import head
from pacecar.algorithms.noise import HeldNoise
from pacecar.algorithms.optimizers import Optimizer, Trail, frozen_copy
from pacecar.algorithms.products import Perceptron
from pacecar.core.settings import Fraction, Natural, Positive, ReplaySettings, Weight, Width
from pacecar.core.spaces import Spaces

_INTENSITY_RANGE = (0.25, 2)
_MAX_SHARE = 0.9  # of a chunk's priority: the rest is its mean error
_MIN_PRIORITY = 1e-4


class DPGSettings(ReplaySettings):
    minibatch: Positive = 64
    """Steps in an update."""
    n_step: int = Field(10, ge=1)
    """Rewards in a target, at most; a target does not reach beyond its chunk."""
    tau: float = Field(0.01, gt=0, le=1)
    """How far the target networks move at each update."""
    actor_lr: float = Field(3e-4, gt=0)
    """The actor's learning rate; `lr` is the critic's."""
    saturation_weight: Weight = 0.01
    """Penalty on the actor's outputs before their tanh, beyond ±1, where its gradient fades."""
    twin_critics: bool = False
    """Learn two critics, and take targets from the lower."""
    target_noise: Weight = 0
    """Deviation of the noise that smooths the target action, clipped at 2.5 deviations."""
    actor_delay: Positive = 1
    """Critic updates for each update of the actor and the targets."""
    prioritized: bool = False
    """Replay chunks in proportion to their TD error."""
    priority_exponent: Fraction = 0.6
    """α: 0 is uniform."""
    importance_exponent: Fraction = 0.4
    """β: 1 undoes the bias of prioritized sampling in full."""
    noise: Weight = 0.2
    """Deviation of the exploration noise. Each environment has ¼ to 2 times this."""
    hold_chance: tuple[Fraction, Fraction] = (1, 0.01)
    """First and last chance, at a step, to begin holding a random action. Scaled like `noise`."""
    hold_steps: Positive = 100_000
    """Steps from the first chance to the last."""

    joystick: bool = True
    head_hidden: tuple[Width, ...] = (128,)
    rollout: Positive = 32
    burn_in: Natural = 4
    lr: float = Field(3e-4, gt=0)
    max_grad_norm: float = Field(10, gt=0)
    replay_ratio: float = Field(3, gt=0, le=4096)

    @property
    def priority_exponents(self) -> tuple[float, float] | None:
        return (self.priority_exponent, self.importance_exponent) if self.prioritized else None


class DPGPolicy(Policy):
    hold_chance: Tensor

    def __init__(self, settings: DPGSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        (dimensions,) = spaces.action_sizes
        self.actor = Perceptron(
            *head(self.torso.width, settings.head_hidden, dimensions, 0.01, nn.ReLU)
        )
        self.hold_chance = nn.Buffer(torch.zeros(()))

    def decide(
        self, features: Tensor, previous: Tensor, generator: Generator | None
    ) -> dict[str, Tensor]:
        return {"action": self.actor(features).tanh()}


class Critic(nn.Module):
    def __init__(self, features: int, settings: DPGSettings, spaces: Spaces) -> None:
        super().__init__()
        (dimensions,) = spaces.action_sizes
        self.q = Perceptron(*head(features + dimensions, settings.head_hidden, 1, 0.1, nn.ReLU))
        # A few action inputs would otherwise be lost among hundreds of features.
        self._action_gain = max(1, (features / dimensions) ** 0.5 / 2)

    def forward(self, features: Tensor, action: Tensor, learns: bool = True) -> Tensor:
        return self.q(torch.cat((features, self._action_gain * action), -1), learns)[..., 0]


class DPG(Algorithm[DPGSettings, DPGPolicy]):
    """The critic alone trains the torso; the actor reads its features."""

    settings_type = DPGSettings
    policy_type = DPGPolicy
    action_kinds = ("Box",)
    vector_recipe = {
        "head_hidden": (128, 128),
        "normalize_observations": True,
        "rollout": 16,
        "max_lag": 1,
        "minibatch": 128,
        "replay_ratio": 48,
        "replay_size": 500_000,
        "replay_start": 1000,
        "n_step": 3,
        "lr": 1e-3,
        "actor_lr": 1e-3,
        "hold_chance": (1, 0.02),
        "hold_steps": 50_000,
    }

    def __init__(self, settings: DPGSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        width, count = self.policy.torso.width, 2 if settings.twin_critics else 1
        self.critics = nn.ModuleList(Critic(width, settings, spaces) for _ in range(count))
        self.target_policy = frozen_copy(self.policy)
        self.target_critics = frozen_copy(self.critics)

    @cached_property
    def optimizers(self) -> list[Optimizer]:
        settings, policy = self.settings, self.policy
        return [
            Optimizer(
                [*policy.torso.parameters(), *self.critics.parameters()], settings, settings.lr
            ),
            Optimizer(policy.actor.parameters(), settings, settings.actor_lr),
        ]

    @cached_property
    def _update_targets(self) -> Trail:
        targets = nn.ModuleList([self.target_policy, self.target_critics])
        return Trail(targets, nn.ModuleList([self.policy, self.critics]), self.settings.tau)

    def schedule(self, steps: int) -> None:
        first, last = self.settings.hold_chance
        done = min(1, steps / self.settings.hold_steps)
        self.policy.hold_chance.fill_(last + (first - last) * (1 - done) ** 3)

    def explorer(self, rank: int, rng: np.random.Generator) -> Explorer:
        settings = self.settings
        # Actors that join a growing run take the ranks' intensities again from the start.
        own = slice(rank % settings.actors, None, settings.actors)
        intensity = np.geomspace(*_INTENSITY_RANGE, settings.envs)[own]
        noise = HeldNoise(intensity, self.spaces.action_sizes[0], rng)
        return lambda action, start: noise(
            action, start, settings.noise, float(self.policy.hold_chance)
        )

    def learn(self, fresh: Batch, replayed: Batch | None) -> Outcome:
        if replayed is None:
            return Outcome({})
        errors = torch.zeros_like(replayed["reward"])
        place = torch.arange(errors.numel(), device=errors.device).view_as(errors)
        transitions = self.transitions(replayed.adding(place=place))
        updates = []
        for minibatch in transitions.minibatches(self.settings.minibatch):
            moves_actor = (self.optimizers[0].steps + 1) % self.settings.actor_delay == 0
            updates.append(self._update(minibatch, moves_actor))
            errors.view(-1)[minibatch["place"]] = updates[-1].pop("errors")
        priorities = errors.mean(1).lerp(errors.amax(1), _MAX_SHARE).clamp(min=_MIN_PRIORITY)
        return Outcome(mean_metrics(updates), priorities)

    def transitions(self, batch: Batch) -> Batch:
        """Give each step its multi-step reward and discount, and where to bootstrap from."""
        discounts = batch.discounts(self.settings.gamma)
        total, discount, last = returns.n_step(
            batch["reward"], discounts, batch.continues, self.settings.n_step
        )
        batch = batch.adding(reward=total, discount=discount, last=last)
        if self.policy.torso.recurrent:
            return batch
        return batch.adding(next_stacks=_at(batch["next_stacks"], last)).as_steps()

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """r + γ·q(s′, π(s′; θ̄); w̄), over several steps."""
        torso = self.target_policy.torso
        if torso.recurrent:
            unrolled = torso.unroll(batch)
            features = batch.shift(unrolled.features, torso.beyond(batch, unrolled))
            features = _at(features, batch["last"])
        else:
            features = torso.beyond(batch)[:, None]
        action = self.target_policy.actor(features).tanh()
        if sigma := self.settings.target_noise:
            action = (action + sigma * torch.randn_like(action).clamp(-2.5, 2.5)).clamp(-1, 1)
        q = torch.stack([critic(features, action) for critic in self.target_critics]).amin(0)
        return batch["reward"] + batch["discount"] * q

    def actor_loss(self, features: Tensor) -> Tensor:
        """Descending this climbs ∂a/∂θ · ∂q/∂a."""
        raw = self.policy.actor(features)
        saturation = (raw.abs() - 1).relu().square().sum(-1).mean()
        q = self.critics[0](features, raw.tanh(), learns=False).mean()
        return self.settings.saturation_weight * saturation - q

    @graphed
    def _update(self, batch: Batch, moves_actor: bool) -> Metrics:
        critic_optimizer, actor_optimizer = self.optimizers
        features = self.policy.torso.unroll(batch).features
        q = torch.stack([critic(features, batch["action"]) for critic in self.critics])
        td = self.targets(batch) - q
        value_loss = (batch["weight"] * td.square()).sum(0).mean()
        metrics = {"value_loss": value_loss, "q": q.mean(), "errors": td[0].detach().abs()}
        metrics["grad_norm"] = critic_optimizer.descend(value_loss)

        if moves_actor:
            metrics["policy_loss"] = self.actor_loss(features.detach())
            actor_optimizer.descend(metrics["policy_loss"])
            self._update_targets()
        return metrics


def _at(x_t: Tensor, steps: Tensor) -> Tensor:
    """x_t [B, T, N] at the given steps [B, T]."""
    return x_t.take_along_dim(steps[..., None], dim=1)
