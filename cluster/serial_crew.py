"""Every role in turn, in this process."""

import itertools
import time
from contextlib import ExitStack, closing

import torch

from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.job import Job, Start
from pacecar.cluster.roles import ActorRole, EvaluatorRole, LearnerRole, Role
from pacecar.core.errors import RunError, explain
from pacecar.learners import devices
from pacecar.replay import shard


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
