"""The tables that a run keeps on each shard, and which shard a round goes to."""

import math

from pacecar.core.settings import ReplaySettings, Settings
from pacecar.replay.tables import TableSpec

FRESH = "fresh"
REPLAY = "replay"


def table_specs(settings: Settings) -> list[TableSpec]:
    """Every chunk is listed in all of these."""
    specs = [TableSpec(FRESH, "queue", chunks_in_flight(settings))]
    if isinstance(settings, ReplaySettings):
        capacity = math.ceil(settings.replay_size / settings.rollout / settings.shards)
        if exponents := settings.priority_exponents:
            specs.append(TableSpec(REPLAY, "prioritized", capacity, exponent=exponents[0]))
        else:
            specs.append(TableSpec(REPLAY, "uniform", capacity))
    return specs


def chunks_in_flight(settings: Settings) -> int:
    """The most that the budget lets actors play ahead of the learner."""
    return (settings.lag_bound + 1) * settings.batch_rounds * settings.round_chunks


def shard_of(ticket: int, settings: Settings) -> int:
    return ticket % settings.shards
