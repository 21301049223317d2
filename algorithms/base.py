"""What an algorithm has to provide. It knows nothing of processes or transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Generator, Tensor, nn

from pacecar.algorithms.batch import Batch
from pacecar.algorithms.optimizers import Optimizer
from pacecar.algorithms.torso import Torso
from pacecar.core.chunk import Chunks
from pacecar.core.settings import Settings
from pacecar.core.spaces import ActionKind, Spaces

Metrics = dict[str, Tensor]
Overrides = Mapping[str, Any]

Explorer = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the policy's actions, and which games have just started, to the actions to play."""


class Policy(nn.Module, ABC):
    """All that acting needs. Its parameters and buffers are what the learner broadcasts."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(settings, spaces)

    @abstractmethod
    def decide(
        self, features: Tensor, previous: Tensor, generator: Generator | None
    ) -> dict[str, Tensor]:
        """The `action`, and any other fields for the chunk. Without a generator, the best one."""


class Outcome(NamedTuple):
    metrics: Metrics
    priorities: Tensor | None = None
    """For a prioritized table, one for each replayed chunk."""


S = TypeVar("S", bound=Settings)
P = TypeVar("P", bound=Policy)


class Algorithm(nn.Module, ABC, Generic[S, P]):
    """A policy and how to improve it. Checkpoints hold its `state_dict` and `optimizers`."""

    settings_type: ClassVar[type[Settings]]
    """Its defaults are the recipe for Atari."""
    policy_type: ClassVar[type[Policy]]
    action_kinds: ClassVar[tuple[ActionKind, ...]]
    vector_recipe: ClassVar[Overrides] = {}
    """How the defaults differ for vector observations."""
    presets: ClassVar[Mapping[str, Overrides]] = {}

    def __init__(self, settings: S, spaces: Spaces) -> None:
        super().__init__()
        self.settings, self.spaces = settings, spaces
        self.policy = cast(P, self.policy_type(settings, spaces))
        self.batch_steps = settings.batch_steps
        """In the batch at hand, over all learners. It follows the number of actors."""

    @abstractmethod
    def learn(self, fresh: Batch, replayed: Batch | None) -> Outcome:
        """Learn from a batch that no one has seen, and from what the replay table gave with it."""

    @cached_property
    def optimizers(self) -> list[Optimizer]:
        """Made on first use, once the parameters are on their device. The first counts updates."""
        return [Optimizer(self.policy.parameters(), self.settings, self.settings.lr)]

    def schedule(self, steps: int) -> None:
        """Set how the policy explores, once `steps` steps have been learned from."""

    def explorer(self, rank: int, rng: np.random.Generator) -> Explorer:
        """Exploration that the actor of this rank adds to the policy's own."""
        return lambda action, start: action

    def digest(self, played: Chunks) -> Chunks:
        """What an actor sends to the learner for a round that it has played."""
        return played


def mean_metrics(updates: Iterable[Metrics]) -> Metrics:
    """Each metric's mean over the updates that report it."""
    gathered: dict[str, list[Tensor]] = {}
    for metrics in updates:
        for name, value in metrics.items():
            gathered.setdefault(name, []).append(value.detach())
    return {name: torch.stack(values).mean() for name, values in gathered.items()}
