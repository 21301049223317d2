"""What the driver knows when a sitting starts, and what it tells each process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from pacecar.actors import catalog
from pacecar.cluster.host import ShardRole
from pacecar.cluster.link import Link, Role
from pacecar.cluster.roles import ActorRole, EvaluatorRole, Job, LearnerRole
from pacecar.core.checkpoints import Checkpoint
from pacecar.replay.layout import table_specs

_PLAYERS = {"actor": ActorRole, "learner": LearnerRole, "evaluator": EvaluatorRole}


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint
    """Of a new run, its untrained networks."""
    max_actors: int
    """How far an elastic run can grow with the shards that it has."""
    resumes: bool = False
    time_limit: float | None = None
    """The run's training seconds at which this sitting ends, if before the run does."""


def cast(role: str, job: Job) -> Callable[[Link], Role]:
    """What makes the role. For a shard or a relay, it unpickles without importing torch."""
    settings = job.settings
    if role == "relay":
        from pacecar.cluster.relay import Relay

        return Relay
    if role == "shard":
        return partial(
            ShardRole,
            tables=table_specs(settings),
            max_bytes=settings.replay_memory // settings.shards,
            seed=(settings.seed, job.first_step, job.rank, 1),
        )
    spec = None if ":" in settings.env or settings.serial else catalog.portable_spec(settings.env)
    return partial(_player, _PLAYERS[role], job, spec)


def _player(kind: Any, job: Job, spec: EnvSpec | None, link: Link) -> Role:
    if spec:
        gymnasium.registry[spec.id] = spec
    return kind(link, job)
