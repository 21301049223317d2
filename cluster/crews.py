"""The two ways to run the roles: each in a Ray actor, or all in turn in this process."""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Protocol

import cloudpickle
import torch

from pacecar.actors import catalog
from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.host import Host
from pacecar.cluster.job import Job, Start
from pacecar.cluster.local_ray import local_ray
from pacecar.cluster.roles import ActorRole, EvaluatorRole, LearnerRole, Role
from pacecar.core.errors import RunError, explain
from pacecar.learners import devices
from pacecar.replay import shard


class Crew(Protocol):
    shards: list[str]
    """Their addresses."""

    def work(self, seconds: float) -> set[str]:
        """Let about that long pass. Returns who is still at work; raises RunError if one fails."""


@contextmanager
def hire(job: Job, start: Start | None, coordinator: Coordinator) -> Iterator[Crew]:
    with ExitStack() as stack:
        if job.settings.serial:
            yield SerialCrew(job, start, coordinator, stack)
        else:
            yield RayCrew(job, start, stack)


class SerialCrew:
    """One thread and a fixed order, so that the same seed gives the same run."""

    def __init__(
        self, job: Job, start: Start | None, coordinator: Coordinator, stack: ExitStack
    ) -> None:
        settings, self._coordinator = job.settings, coordinator
        stack.enter_context(devices.torch_threads(1))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        self.shards = [
            stack.enter_context(closing(shard.serve(**job.shard_arguments(rank)))).address
            for rank in range(settings.shards)
        ]
        job = job.with_shards(self.shards)
        actors = [stack.enter_context(closing(ActorRole(job, n))) for n in range(settings.actors)]
        self._actors = itertools.cycle(enumerate(actors))
        self._rounds = settings.batch_rounds
        if settings.eval_every:
            self._evaluator = stack.enter_context(closing(EvaluatorRole(job)))
        self._learner = stack.enter_context(closing(LearnerRole(job, start)))
        self._working = {"learner"}

    def work(self, seconds: float) -> set[str]:
        until = time.monotonic() + seconds
        while self._working and time.monotonic() < until:
            for rank, actor in itertools.islice(self._actors, self._rounds):
                self._turn(f"actor {rank}", actor)
            if not self._turn("learner", self._learner):
                self._working.clear()
            if self._coordinator.evaluation_due:
                self._turn("evaluator", self._evaluator)
        return self._working

    def _turn(self, name: str, role: Role) -> bool:
        try:
            return role.turn()
        except Exception as error:
            if role is self._learner:
                self._working.clear()
            raise RunError(f"{name} failed: {explain(error)}") from error


class RayCrew:
    """All on the driver's machine, which shares the weights through its memory."""

    def __init__(self, job: Job, start: Start | None, stack: ExitStack) -> None:
        settings = job.settings
        gpus = int(devices.choose_device(settings).type == "cuda")
        parts: dict[str, tuple[Any, ...]] = {"learner": (LearnerRole, start)}
        parts |= {f"actor {rank}": (ActorRole, rank) for rank in range(settings.actors)}
        parts |= {"evaluator": (EvaluatorRole,)} if settings.eval_every else {}
        stack.enter_context(local_ray(len(parts) + settings.shards, gpus))
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        remote = ray.remote(Host)

        def host(threads: int = 1, gpus: int = 0) -> Any:
            options = remote.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=here)
            handle: Any = options.remote(sys.path, threads)
            stack.callback(ray.kill, handle)
            return handle

        shards = [host() for _ in range(settings.shards)]
        hosts = {
            name: host(settings.learner_threads, gpus) if name == "learner" else host()
            for name in parts
        }
        serving = [
            each.serve_shard.remote(**job.shard_arguments(n)) for n, each in enumerate(shards)
        ]
        self.shards = ray.get(serving)
        self._tasks = {each.hold.remote(): f"shard {n}" for n, each in enumerate(shards)}
        # The driver's own program may have registered the environment.
        spec = None if ":" in settings.env else catalog.find_spec(settings.env, {})
        for name, (role, *arguments) in parts.items():
            pickled = cloudpickle.dumps((role, spec, job.with_shards(self.shards), *arguments))
            self._tasks[hosts[name].play.remote(pickled)] = name

    def work(self, seconds: float) -> set[str]:
        import ray

        for task in ray.wait(list(self._tasks), timeout=seconds)[0]:
            name = self._tasks.pop(task)
            try:
                failure = ray.get(task)
            except ray.exceptions.RayError as error:
                raise RunError(f"the process of {name} died: {error}") from error
            if failure:
                raise RunError(f"{name} failed: {failure}")
        return set(self._tasks.values())
