"""Each role in a Ray actor of its own."""

import pkgutil
import sys
from contextlib import ExitStack
from typing import Any

import cloudpickle
import ray
from gymnasium.envs.registration import EnvSpec
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pacecar.actors import catalog
from pacecar.cluster.host import Host
from pacecar.cluster.job import Job, Start
from pacecar.cluster.local_ray import local_ray
from pacecar.cluster.roles import ActorRole, EvaluatorRole, LearnerRole
from pacecar.core.errors import RunError
from pacecar.learners import devices


class RayCrew:
    """All on the driver's machine, which shares the weights through its memory."""

    def __init__(self, job: Job, start: Start | None, stack: ExitStack) -> None:
        settings = job.settings
        gpus = int(devices.choose_device(settings).type == "cuda")
        parts: dict[str, tuple[Any, ...]] = {"learner": (LearnerRole, start)}
        parts |= {f"actor {rank}": (ActorRole, rank) for rank in range(settings.actors)}
        parts |= {"evaluator": (EvaluatorRole,)} if settings.eval_every else {}
        stack.enter_context(local_ray(len(parts) + settings.shards, gpus))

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
        spec = _own_registration(settings.env)
        for name, (role, *arguments) in parts.items():
            pickled = cloudpickle.dumps((role, spec, job.with_shards(self.shards), *arguments))
            self._tasks[hosts[name].play.remote(pickled)] = name

    def work(self, seconds: float) -> set[str]:
        for task in ray.wait(list(self._tasks), timeout=seconds)[0]:
            name = self._tasks.pop(task)
            try:
                failure = ray.get(task)
            except ray.exceptions.RayError as error:
                raise RunError(f"the process of {name} died: {error}") from error
            if failure:
                raise RunError(f"{name} failed: {failure}")
        return set(self._tasks.values())


def _own_registration(env: str) -> EnvSpec | None:
    """The driver's program may have registered the environment, and may even define it."""
    if ":" in env:
        return None
    spec = catalog.find_spec(env, {})
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec.entry_point = pkgutil.resolve_name(spec.entry_point)  # pickled by value
    return spec
