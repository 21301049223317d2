"""Every role in turn, in this process."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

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

        def hire(name: str, role: Callable[..., Role], *arguments: object) -> tuple[str, Role]:
            with _blaming(name):
                return name, stack.enter_context(closing(role(job, *arguments)))

        actors = [hire(f"actor {rank}", ActorRole, rank) for rank in range(settings.actors)]
        self._actors, self._rounds = itertools.cycle(actors), settings.batch_rounds
        if settings.eval_every:
            self._evaluator = hire("evaluator", EvaluatorRole)
        self._learner = hire("learner", LearnerRole, start)
        self._working = {"learner"}

    def work(self, seconds: float) -> set[str]:
        until = time.monotonic() + seconds
        while self._working and time.monotonic() < until:
            for actor in itertools.islice(self._actors, self._rounds):
                _turn(*actor)
            self._working = set()  # and so it stays if the learner fails
            if _turn(*self._learner):
                self._working = {"learner"}
            if self._coordinator.evaluation_due:
                _turn(*self._evaluator)
        return self._working


def _turn(name: str, role: Role) -> bool:
    with _blaming(name):
        return role.turn()


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(f"{name} failed: {explain(error)}") from error
