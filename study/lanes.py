"""Runs side by side on a cluster. Each has whole machines, so that none can slow another."""

import dataclasses
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pacecar import api
from pacecar.cluster.placement import Placement
from pacecar.cluster.site import Machine, Site
from pacecar.core.errors import tell
from pacecar.core.settings import Settings
from pacecar.study.worker import Errand, Worker

_POLL_SECONDS = 0.2


def divide(site: Site, most: int, suffices: Callable[[Site], bool]) -> list[Site]:
    """As many equal shares as suffice for a run, up to `most`; or else the site, whole.

    The machine that the command is on takes no share, since all the runs' drivers are there.
    """
    kinds: dict[tuple[int, int, str | None], list[Machine]] = defaultdict(list)
    for machine in sorted(site.machines, key=lambda machine: machine.address):
        if site.spreads and machine.address != site.host:
            kinds[machine.cores, machine.gpus, machine.role].append(machine)
    for count in range(min(most, max(map(len, kinds.values()), default=0)), 1, -1):
        shares = [
            [each for kind in kinds.values() for each in kind[n::count][: len(kind) // count]]
            for n in range(count)
        ]
        lanes = [dataclasses.replace(site, machines=share) for share in shares]
        if suffices(lanes[0]):
            return lanes
    return [site]


def holds(lane: Site, settings: Settings) -> bool:
    """Whether every actor finds a core in the lane. Ray would put the rest in another."""
    placement = Placement(settings, lane.on_gpu(settings), lane.machines, [])
    others = ["learner"] * settings.learners + ["shard"] * settings.shards
    others += ["evaluator"] * bool(settings.eval_every)
    actors = ["actor"] * (1 if settings.elastic else settings.actors)
    return all(placement.choose(role) for role in others + actors)


def train_side_by_side(
    runs: Mapping[str, dict[str, Any]], lanes: Sequence[Site], env: str, quiet: bool
) -> Iterator[tuple[str, str]]:
    """`runs` has `train`'s arguments by name. Gives the name and the cause of each that fails."""
    errand, waiting = Errand.of(api.train, env), deque(runs)
    busy: dict[int, tuple[str, Worker]] = {}
    try:
        while waiting or busy:
            for number, lane in enumerate(lanes):
                if number in busy and not busy[number][1].running:
                    name, worker = busy.pop(number)
                    if failure := worker.close():
                        yield name, failure
                if number not in busy and waiting:
                    name, machines = waiting.popleft(), {each.id for each in lane.machines}
                    busy[number] = name, Worker(errand, machines=machines, quiet=True, **runs[name])
                    if not quiet:
                        tell(f"{name}: on {', '.join(each.address for each in lane.machines)}")
            time.sleep(_POLL_SECONDS)
    finally:
        for _, worker in busy.values():
            worker.stop()
        for _, worker in busy.values():
            worker.close()
