"""What a process needs to know to take its part in a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pacecar.core.checkpoints import Checkpoint
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces
from pacecar.replay.layout import table_specs


@dataclass(frozen=True)
class Start:
    """Where the learner's state comes from, if not from scratch."""

    checkpoint: Checkpoint
    resumes: bool
    """Whether the run goes on from it, rather than taking only its networks."""
    time_limit: float | None = None
    """The run's training seconds at which this sitting ends, if before the run does."""


@dataclass(frozen=True)
class Job:
    settings: Settings
    spaces: Spaces
    first_step: int
    weights: Path
    control: str
    token: str = field(repr=False)
    shards: tuple[str, ...] = ()

    def with_shards(self, addresses: Sequence[str]) -> "Job":
        return replace(self, shards=tuple(addresses))

    def shard_arguments(self, rank: int) -> dict[str, Any]:
        """For `replay.shard.serve`. Unlike the settings, they unpickle without importing torch."""
        return {
            "tables": table_specs(self.settings),
            "max_bytes": self.settings.replay_memory // self.settings.shards,
            "token": self.token,
            "seed": (self.settings.seed, self.first_step, rank, 1),
        }
