"""The learning loop's body, and the state that a checkpoint holds."""

from typing import Any

import torch
from torch import Tensor

from pacecar.algorithms import peers, weights
from pacecar.algorithms.base import Algorithm
from pacecar.core.errors import RunError
from pacecar.learners import devices
from pacecar.learners.feed import Meal


class Learner:
    def __init__(self, algorithm: Algorithm[Any, Any], device: torch.device) -> None:
        self._algorithm, self._settings = algorithm.to(device), algorithm.settings
        algorithm.policy.train()
        devices.tune(algorithm, self._settings, device, training=True)
        self._chunk_steps = self._settings.round_steps // self._settings.round_chunks
        self.steps = 0
        """How many fresh steps it has learned from."""
        algorithm.schedule(self.steps)

    @property
    def updates(self) -> int:
        return self._algorithm.optimizers[0].steps

    def learn(self, meal: Meal, progress: float) -> tuple[dict[str, float], Tensor | None]:
        """Returns the metrics, and any new priorities for the replayed chunks."""
        algorithm, span = self._algorithm, self._settings.lr_decay
        decay = min(1, (1 - progress) / span) if span else 1
        for optimizer in algorithm.optimizers:
            optimizer.decay.fill_(decay)
        algorithm.batch_steps = len(meal.fresh["version"]) * peers.count() * self._chunk_steps
        metrics, priorities = algorithm.learn(meal.fresh, meal.replayed)
        algorithm.policy.torso.encoder.adapt(meal.fresh.frames)
        self.steps += algorithm.batch_steps
        algorithm.schedule(self.steps)

        averages = peers.average([value.detach() for value in metrics.values()])
        report = dict(zip(metrics, map(float, averages), strict=True))
        sums = [each.sum().float() for each in algorithm.state_dict().values()]
        if not torch.stack(sums).isfinite().all():
            raise RunError(f"the weights are no longer finite at update {self.updates}: {report}")
        return report | {"lr": self._settings.lr * decay}, priorities

    def policy_weights(self) -> bytes:
        return weights.pack(self._algorithm.policy.state_dict())

    def training_state(self) -> bytes:
        """Everything but the policy's weights."""
        state = self._algorithm.state_dict()
        saved = {name: each for name, each in state.items() if not name.startswith("policy.")}
        for index, optimizer in enumerate(self._algorithm.optimizers):
            saved |= {f"optimizer{index}/{k}": v for k, v in optimizer.state_dict().items()}
        return weights.pack(saved | {"steps": torch.tensor(self.steps)})

    def restore(self, policy: bytes, training: bytes) -> None:
        """Go on exactly where a checkpoint left off."""
        saved = weights.unpack(training)
        self._load_networks(policy, saved)
        self.steps = int(saved["steps"])
        for index, optimizer in enumerate(self._algorithm.optimizers):
            prefix = f"optimizer{index}/"
            own = {k.removeprefix(prefix): v for k, v in saved.items() if k.startswith(prefix)}
            optimizer.load_state_dict(own)

    def adopt(self, policy: bytes, training: bytes) -> None:
        """Start from another run's networks, with new optimizers and schedules."""
        self._load_networks(policy, weights.unpack(training))
        self._algorithm.schedule(self.steps)

    def _load_networks(self, policy: bytes, training: dict[str, Tensor]) -> None:
        own = {f"policy.{name}": each for name, each in weights.unpack(policy).items()}
        weights.load(self._algorithm, own | networks_in(training))


def networks_in(training: dict[str, Tensor]) -> dict[str, Tensor]:
    """A training state without its optimizers and counters."""
    return {name: each for name, each in training.items() if "/" not in name and name != "steps"}


def can_restore(training: bytes) -> bool:
    return "steps" in weights.unpack(training)
