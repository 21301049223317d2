"""An actor, the learner and the evaluator, each wired to the shards, the weights and the driver.

Each role takes one turn at a time, so the same code runs in a process of its own or in `--serial`.
"""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pacecar import algorithms
from pacecar.actors.actor import Actor
from pacecar.actors.evaluation import evaluate
from pacecar.algorithms.base import Algorithm
from pacecar.cluster import broadcast
from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.control_pb2_grpc import ControlStub
from pacecar.cluster.job import Job, Start
from pacecar.core import rpc
from pacecar.learners import devices
from pacecar.learners.feed import Feed, Meal
from pacecar.learners.learner import Learner
from pacecar.replay.client import ReplayClient
from pacecar.replay.layout import shard_of, table_specs
from pacecar.replay.prefetch import prefetch


class Stopwatch:
    """Where a role's time goes."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[activity] += time.perf_counter() - began

    def lap(self) -> dict[str, float]:
        seconds = dict(self._seconds)
        self._seconds.clear()
        return seconds


class Role(ABC):
    def __init__(self, job: Job) -> None:
        self._job, self._settings = job, job.settings
        self._channel = rpc.connect(job.control)
        self._control, self._token = ControlStub(self._channel), rpc.credentials(job.token)
        self._replay = ReplayClient(job.shards, job.token, (job.settings.seed, job.first_step, 2))
        self._clock = Stopwatch()
        self._algorithm: Algorithm[Any, Any] = algorithms.build(job.settings, job.spaces)

    @abstractmethod
    def turn(self) -> bool:
        """Wait for one piece of work and do it. Returns whether the run goes on."""

    def close(self) -> None:
        self._channel.close()
        self._replay.close()


class ActorRole(Role):
    def __init__(self, job: Job, rank: int) -> None:
        super().__init__(job)
        training = job.settings.actors_compute_gradients
        devices.set_precision(self._algorithm, job.settings, devices.CPU, training)
        self._actor = Actor(self._algorithm, rank, job.first_step)
        self._weights = broadcast.Subscription(job.weights, self._algorithm.policy)
        self._tables = [spec.name for spec in table_specs(job.settings)]

    def turn(self) -> bool:
        with self._clock("waiting"):
            credit = self._control.AwaitCredit(pb.Empty(), metadata=self._token)
        if credit.stop:
            return False
        with self._clock("acting"):
            chunks, games = self._actor.play(self._weights.refresh)
        with self._clock("inserting"):
            shard = shard_of(credit.ticket, self._settings)
            self._replay.insert(shard, self._tables, chunks, rank=credit.ticket)
        report = pb.Round(
            ticket=credit.ticket,
            games=[pb.Game(**game._asdict()) for game in games],
            seconds=self._clock.lap(),
        )
        self._control.Deliver(report, metadata=self._token)
        return True

    def close(self) -> None:
        self._actor.close()
        super().close()


class LearnerRole(Role):
    def __init__(self, job: Job, start: Start | None) -> None:
        torch.manual_seed(job.settings.seed + job.first_step)
        super().__init__(job)
        device = devices.choose_device(job.settings)
        self._learner = Learner(self._algorithm, device)
        if start:
            load = self._learner.restore if start.resumes else self._learner.adopt
            load(start.checkpoint.policy, start.checkpoint.training)
        learned = self._learner.steps // job.settings.batch_steps
        self._feed = Feed(job.settings, self._replay, device, learned)
        self._meals = self._fetch() if job.settings.serial else prefetch(self._fetch())
        self._version = 0
        broadcast.publish(job.weights, self._version, self._learner.policy_weights())
        standing = pb.Standing(updates=self._learner.updates, steps=self._learner.steps)
        self._control.Begin(standing, metadata=self._token)

    def turn(self) -> bool:
        with self._clock("waiting"):
            served = next(self._meals, None)
        orders = self._learn(*served) if served else pb.Orders(stop=True)
        if orders.save or orders.stop:
            with self._clock("saving"):
                policy, training = self._learner.policy_weights(), self._learner.training_state()
                snapshot = pb.Snapshot(policy=policy, training=training)
                self._control.Save(snapshot, metadata=self._token)
        return not orders.stop

    def _fetch(self) -> Iterator[tuple[Meal, float, dict[str, float]]]:
        clock = Stopwatch()
        while not (claim := self._control.AwaitBatch(pb.Empty(), metadata=self._token)).stop:
            with clock("fetching"):
                meal = self._feed.fetch(claim.tickets)
            yield meal, claim.progress, clock.lap()

    def _learn(self, meal: Meal, progress: float, fetching: dict[str, float]) -> pb.Orders:
        lags = (self._version - meal.fresh["version"]).tolist()
        with self._clock("learning"):
            metrics, priorities = self._learner.learn(meal, progress)
            self._version += 1
            broadcast.publish(self._job.weights, self._version, self._learner.policy_weights())
            if meal.sample and priorities is not None:
                self._feed.prioritize(meal.sample, priorities)
        lesson = pb.Lesson(
            updates=self._learner.updates,
            replayed_steps=meal.replayed["reward"].numel() if meal.replayed else 0,
            lags=lags,
            metrics=metrics,
            seconds=self._clock.lap() | fetching,
        )
        return self._control.Advance(lesson, metadata=self._token)


class EvaluatorRole(Role):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        devices.set_precision(self._algorithm, job.settings, devices.CPU, training=False)
        self._weights = broadcast.Subscription(job.weights, self._algorithm.policy)

    def turn(self) -> bool:
        due = self._control.AwaitEvaluation(pb.Empty(), metadata=self._token)
        if due.stop:
            return False
        self._weights.refresh()
        settings, policy = self._settings, self._algorithm.policy
        evaluation = evaluate(
            policy, settings, self._job.spaces, settings.eval_games, settings.seed
        )
        due.results.update(evaluation.statistics())
        self._control.RecordEvaluation(due, metadata=self._token)
        return True
