"""The tables that a run keeps on each shard."""

import math
import sys

from pacecar.core.settings import ReplaySettings, Settings
from pacecar.replay.tables import TableSpec

FRESH = "fresh"
REPLAY = "replay"


def table_specs(settings: Settings) -> list[TableSpec]:
    """Every chunk is listed in all of these."""
    specs = [TableSpec(FRESH, "queue", sys.maxsize)]  # the budget is what bounds it
    if isinstance(settings, ReplaySettings):
        capacity = math.ceil(settings.replay_size / settings.rollout / settings.shards)
        if exponents := settings.priority_exponents:
            specs.append(TableSpec(REPLAY, "prioritized", capacity, exponent=exponents[0]))
        else:
            specs.append(TableSpec(REPLAY, "uniform", capacity))
    return specs
