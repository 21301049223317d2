"""Each role in a Ray actor of its own."""

import math
import sys
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pacecar.cluster import remote_ray
from pacecar.cluster.host import Failure, Host, Tuning
from pacecar.cluster.link import Link, Role, Wiring
from pacecar.cluster.local_ray import local_ray
from pacecar.cluster.roster import Member
from pacecar.cluster.site import ROLE_LABEL, Machine, Site
from pacecar.core.settings import Settings

_SURVEY_SECONDS = 1


class RayLauncher:
    """On a cluster an actor reserves a CPU. No other role does, so it can always be replaced."""

    def __init__(
        self,
        settings: Settings,
        site: Site,
        wiring: Wiring,
        tunings: dict[str, Tuning],
        cast: Callable[[Member], Callable[[Link], Role]],
        stack: ExitStack,
    ) -> None:
        self._settings, self._site, self._wiring, self._cast = settings, site, wiring, cast
        self._tunings = tunings
        if not site.clustered:
            others = settings.learners + settings.shards + bool(settings.eval_every)
            gpus = settings.learners * site.on_gpu(settings)
            stack.enter_context(local_ray(settings.actors + others + bool(site.redis), gpus))
        self._here = ray.get_runtime_context().get_node_id()
        # The class's name becomes the process's, such as ray::Shard.play.
        kinds = {role: type(role.title(), (Host,), {}) for role in tunings}
        self._hosts: dict[str, Any] = {role: ray.remote(kind) for role, kind in kinds.items()}
        self._handles: dict[Member, tuple[Any, Any]] = {}
        self._tasks: dict[Any, Member] = {}
        self._machines, self._surveyed = site.machines, time.monotonic()
        stack.callback(lambda: [*map(self.stop, [*self._handles])])

    def machines(self) -> list[Machine]:
        if self._site.spreads and time.monotonic() - self._surveyed > _SURVEY_SECONDS:
            self._machines, self._surveyed = remote_ray.survey(self._site.only), time.monotonic()
        return self._machines

    def start(self, member: Member, avoiding: Collection[str]) -> None:
        cpus = int(member.role == "actor" and self._site.clustered)
        gpus = int(member.role == "learner" and self._site.on_gpu(self._settings))
        where = self._where(member, bool(cpus or gpus), avoiding)
        options = self._hosts[member.role].options(num_cpus=cpus, num_gpus=gpus, **where)
        host = options.remote(sys.path, self._tunings[member.role])
        pickled = cloudpickle.dumps(self._cast(member))
        task = host.play.remote(self._wiring, self._site.spreads, member.number, pickled)
        self._handles[member], self._tasks[task] = (host, task), member

    def stop(self, member: Member) -> None:
        host, task = self._handles.pop(member)
        del self._tasks[task]
        ray.kill(host)

    def ended(self, seconds: float) -> list[tuple[Member, Failure | None]]:
        if not (tasks := list(self._tasks)):
            time.sleep(seconds)
        elif ray.wait(tasks, timeout=seconds)[0]:
            self._surveyed = -math.inf  # a whole machine may have gone
            done, _ = ray.wait(tasks, num_returns=len(tasks), timeout=0)
            return [(self._tasks[task], _outcome(task)) for task in done]
        return []

    def _where(self, member: Member, reserves: bool, avoiding: Collection[str]) -> dict[str, Any]:
        if not (reserves and self._site.spreads):
            machine = member.machine if self._site.spreads else None
            pinned = NodeAffinitySchedulingStrategy(machine or self._here, soft=False)
            return {"scheduling_strategy": pinned}
        # What finds no CPU or GPU stays pending, which is what an autoscaler answers to.
        others = sorted({"actor", "driver", "learner", "shard"} - {member.role})
        labels = {ROLE_LABEL: f"!in({','.join(others)})"}
        if avoiding:
            labels["ray.io/node-id"] = f"!in({','.join(avoiding)})"
        strategy: Any = "SPREAD"
        if member.machine:
            strategy = NodeAffinitySchedulingStrategy(
                member.machine, True, _spill_on_unavailable=True
            )
        return {"label_selector": labels, "scheduling_strategy": strategy}


def _outcome(task: Any) -> Failure | None:
    try:
        return ray.get(task)
    except ray.exceptions.ActorUnschedulableError:
        return Failure("unplaced", "was sent to a machine that had gone")
    except ray.exceptions.OutOfMemoryError:
        return Failure("died", "was killed by Ray, because its machine ran low on memory")
    except ray.exceptions.RayError as error:
        gist = str(error).strip().splitlines()[-1].partition(". ")[0]
        return Failure("died", f"died (Ray says: {gist})")
