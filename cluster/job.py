"""What the driver knows when a sitting starts, and what it tells each process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pacecar.actors import catalog
from pacecar.cluster.host import ShardRole, Tuning
from pacecar.cluster.link import Link, Role
from pacecar.cluster.roles import ActorRole, EvaluatorRole, Job, LearnerRole
from pacecar.core.checkpoints import Checkpoint
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces
from pacecar.replay.layout import table_specs

_PLAYERS: dict[str, Callable[..., Role]] = {
    "actor": ActorRole,
    "learner": LearnerRole,
    "evaluator": EvaluatorRole,
}


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint
    """Of a new run, its untrained networks."""
    max_actors: int
    """How far an elastic run can grow with the shards that it has."""
    resumes: bool = False
    time_limit: float | None = None
    """The run's training seconds at which this sitting ends, if before the run does."""


def tunings(settings: Settings, spaces: Spaces) -> dict[str, Tuning]:
    """For each role's processes."""
    return dict.fromkeys(("shard", "relay", "evaluator"), Tuning()) | {
        "actor": Tuning(niceness=4),  # to the most, from Ray's 15: those it waits for go first
        "learner": Tuning(settings.learner_threads, spins_briefly=spaces.pixels),  # long operations
    }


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
    player = partial(_PLAYERS[role], job=job)
    registers_itself = ":" in settings.env
    return player if registers_itself or settings.serial else catalog.bringing(settings.env, player)
