"""Fitting a run to the cores and memory that it may use."""

import math
from typing import Any

from pacecar.cluster.site import Site
from pacecar.core.settings import ReplaySettings, Settings

SIZED = ("actors", "shards", "learners", "replay_memory", "learner_threads")
"""What depends on the machines alone, and may differ between a run's sittings."""

_ENVS_PER_ACTOR = 8
_ACTORS_PER_SHARD = 16
_MAX_VECTOR_ACTORS = 4  # on one machine; a small network's learner cannot use more
_MAX_LEARNER_THREADS = 16
_IDLING_REPLAY_RATIO = 16
_WIDE_LAYER = 256  # narrower networks gain nothing from threads


def fill(draft: Settings, pixels: bool, site: Site) -> dict[str, Any]:
    """Values for the sizes, given those that `draft` has been told."""
    told, actors = draft.model_fields_set, draft.actors
    if "actors" not in told:
        actors = min(_room_for_actors(draft, pixels, site), draft.max_actors)
        if "envs" in told:
            whole = (n for n in range(1, actors + 1) if draft.envs % (n * draft.learners) == 0)
            actors = max(whole, default=1)
    shards = max(2, math.ceil(actors / _ACTORS_PER_SHARD))
    holders = site.offering("shard") or site.machines
    used = min(len(holders), draft.shards if "shards" in told else shards)
    large = pixels or max((*draft.hidden, *draft.head_hidden), default=0) >= _WIDE_LAYER
    threads = _learner_threads(draft, actors, site) if large and not site.on_gpu(draft) else 1
    return {
        "actors": actors,
        "elastic": site.spreads and not told & {"actors", "envs"},
        "envs": actors * math.ceil(_ENVS_PER_ACTOR / draft.learners) * draft.learners,
        "shards": shards,
        "replay_memory": used * min(machine.memory for machine in holders) // 4,
        "learner_threads": max(1, min(threads, _MAX_LEARNER_THREADS)),
    }


def suits(recorded: dict[str, Any], site: Site) -> bool:
    """Whether sizes that suited the `hardware` of a summary suit this site too."""
    return site.totals.items() <= recorded.items()


def _room_for_actors(draft: Settings, pixels: bool, site: Site) -> int:
    if site.spreads:
        return max(1, sum(machine.seats for machine in site.offering("actor")))
    (machine,) = site.machines
    cores = machine.cores
    # With no lag the two sides take turns, so each may use every core.
    room = cores - 2 * draft.learners if site.on_gpu(draft) else cores // 2
    room = min(cores if draft.max_lag == 0 else room, machine.seats)
    room = max(2, room if pixels else min(room, _MAX_VECTOR_ACTORS))
    return max(1, min(room, cores)) if site.clustered else room


def _learner_threads(draft: Settings, actors: int, site: Site) -> int:
    machines = site.offering("learner") or site.machines
    largest = max(machines, key=lambda machine: machine.cores)
    cores = largest.cores
    actors_idle = isinstance(draft, ReplaySettings) and draft.replay_ratio >= _IDLING_REPLAY_RATIO
    if draft.max_lag and not actors_idle and largest.takes("actor"):
        cores = cores // 2 if site.spreads else cores - actors
    return cores // math.ceil(draft.learners / len(machines))
