"""An actor, a learner and the evaluator, each wired to the shards, the weights and the driver."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import grpc
import torch

from pacecar import algorithms
from pacecar.actors.actor import Actor
from pacecar.algorithms import peers, weights
from pacecar.algorithms.base import Algorithm
from pacecar.cluster import broadcast
from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.link import Link, Role
from pacecar.cluster.stopwatch import Stopwatch
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces
from pacecar.learners import devices, group
from pacecar.learners.feed import Feed, Meal
from pacecar.learners.learner import Learner
from pacecar.replay.client import ReplayClient
from pacecar.replay.layout import table_specs
from pacecar.replay.prefetch import prefetch

_INSERT_SECONDS = 60


@dataclass(frozen=True)
class Job:
    settings: Settings
    spaces: Spaces
    rank: int
    first_step: int
    """The run's steps when the process was hired. It goes into seeds, so no game is repeated."""


class _WithNetwork(Role):
    def __init__(self, link: Link, job: Job) -> None:
        self._link, self._job, self._settings = link, job, job.settings
        seed = (job.settings.seed, job.first_step, job.rank, 2)
        self._replay = ReplayClient((), link.wiring.access, seed)
        self._algorithm: Algorithm[Any, Any] = algorithms.build(job.settings, job.spaces)
        policy, self._clock = self._algorithm.policy, Stopwatch()
        policy.torso.encoder.register_forward_hook(self._clock.tick)
        self._weights = broadcast.Subscription(
            link.wiring.weights, lambda packed: policy.load_state_dict(weights.unpack(packed))
        )

    def vitals(self) -> dict[str, Any]:
        return {"stuck": self._clock.stuck}

    def close(self) -> None:
        self._replay.close()


class ActorRole(_WithNetwork):
    def __init__(self, link: Link, job: Job) -> None:
        super().__init__(link, job)
        training = job.settings.actors_compute_gradients
        devices.tune(self._algorithm, job.settings, devices.CPU, training)
        self._actor = Actor(self._algorithm, job.rank, job.first_step)
        self._tables = [spec.name for spec in table_specs(job.settings)]
        self._unreported: pb.Round | None = None

    def turn(self) -> bool:
        with self._clock("waiting"):
            while not ((credit := self._exchange()).stop or credit.HasField("ticket")):
                self._weights.await_version(credit.needed_version, seconds=1)
        if credit.stop:
            return False
        with self._clock("acting"):
            chunks, games, steps = self._actor.play(self._weights.refresh)
        with self._clock("inserting"):
            trouble = self._insert(chunks, credit)
        self._unreported = pb.Round(
            ticket=credit.ticket,
            steps=steps,
            games=[pb.Game(**game._asdict()) for game in games],
            seconds=self._clock.lap(),
            trouble=trouble,
        )
        if self._settings.serial:  # its next turn comes only after the learner's
            self._exchange(wants_credit=False)
        return True

    def close(self) -> None:
        self._actor.close()
        super().close()

    def _exchange(self, wants_credit: bool = True) -> pb.Credit:
        link, played, self._unreported = self._link, self._unreported, None
        version = self._weights.refresh() if link.wiring.redis else None
        turn = pb.Turn(played=played, wants_credit=wants_credit, version=version)
        return link.call(link.driver.Exchange, turn)

    def _insert(self, chunks: list[bytes], credit: pb.Credit) -> str:
        """Returns why it could not, if so."""
        self._replay.use(credit.shards)
        try:
            self._replay.insert(
                credit.shard, self._tables, chunks, credit.ticket, credit.floor, _INSERT_SECONDS
            )
        except grpc.RpcError as error:
            return f"cannot insert into the shard at {credit.shards[credit.shard]}: {_why(error)}"
        return ""


class _Serving(NamedTuple):
    meal: Meal | None
    progress: float
    lesson: pb.Lesson
    """As far as fetching can fill it in."""


class LearnerRole(_WithNetwork):
    """All learners take the same steps. Only the first publishes, reports and saves."""

    def __init__(self, link: Link, job: Job) -> None:
        settings, wiring = job.settings, link.wiring
        torch.manual_seed(settings.seed + job.first_step + job.rank)
        super().__init__(link, job)
        device = devices.choose_device(settings)
        enrolment = link.call(link.driver.Join, pb.Empty())
        self._learner, self._term = Learner(self._algorithm, device), enrolment.term
        self._learner.restore(enrolment.snapshot.policy, enrolment.snapshot.training)
        self._updates = self._learner.updates
        if (count := settings.learners) > 1:
            point = wiring.meeting_server or wiring.weights.with_name("learners")
            group.join(point, self._term, job.rank, count, wiring.host, device)

        self._feed, self._fetch_clock = Feed(settings, self._replay, device, job.rank), Stopwatch()
        servings = self._fetch(enrolment.version)
        self._servings = servings if settings.serial else prefetch(servings)
        self._leads, self._orders, self._publisher = job.rank == 0, pb.Orders(), None
        if self._leads:
            if wiring.redis:
                from pacecar.cluster.relay import Publisher

                self._publisher = Publisher(wiring.redis, wiring.name)
            self._publish(enrolment.version)
            hardware = pb.Hardware(json=json.dumps(devices.describe(settings)))
            link.call(link.driver.Begin, hardware)

    def turn(self) -> bool:
        with self._clock("waiting"):
            serving = next(self._servings, None)
        with self._clock("learning"):
            serving = self._agree(serving) if serving else None
            lesson = self._learn(*serving) if serving else None
        if self._leads and lesson:
            lesson.seconds.update(self._clock.lap())
            self._orders = self._link.call(self._link.driver.Advance, lesson)
        if self._leads and (self._orders.save or not serving):
            with self._clock("learning"):
                policy, training = self._learner.policy_weights(), self._learner.training_state()
            with self._clock("saving"):
                snapshot = pb.Snapshot(policy=policy, training=training)
                self._link.call(self._link.driver.Save, snapshot)
        return serving is not None

    def vitals(self) -> dict[str, Any]:
        if self._updates != (updates := self._learner.updates):  # a CUDA graph calls no hook
            self._updates = updates
            self._clock.tick()
        stuck = max(self._clock.stuck, self._fetch_clock.stuck)
        return {"stuck": stuck, "trouble": self._publisher.trouble if self._publisher else ""}

    def close(self) -> None:
        if self._publisher:
            self._publisher.close()
        super().close()

    def _fetch(self, first_version: int) -> Iterator[_Serving]:
        link, clock = self._link, self._fetch_clock
        for version in itertools.count(first_version):
            claim = link.call(link.driver.AwaitBatch, pb.Version(version=version))
            if claim.stop:
                return
            meal, trouble = None, ""
            tickets = {holding.shard: holding.tickets for holding in claim.holdings}
            with clock("fetching"):
                try:
                    if any(tickets.values()):
                        meal = self._feed.fetch(tickets, claim.first_step)
                except grpc.RpcError as error:
                    trouble = f"cannot fetch a batch: {_why(error)}"
            lesson = pb.Lesson(version=version, seconds=clock.lap(), trouble=trouble)
            yield _Serving(meal, claim.progress, lesson)

    def _agree(self, serving: _Serving) -> _Serving | None:
        """What one learner lacks, all go without."""
        meal = serving.meal
        goes_on, fresh, replayed = peers.unanimous(
            not self._orders.stop, meal is not None, bool(meal and meal.sample)
        )
        if meal and not replayed:
            meal = Meal(meal.fresh)
        return serving._replace(meal=meal if fresh else None) if goes_on else None

    def _learn(self, meal: Meal | None, progress: float, lesson: pb.Lesson) -> pb.Lesson:
        learner, steps, updates = self._learner, self._learner.steps, self._learner.updates
        if meal:
            metrics, priorities = learner.learn(meal, progress)
            lesson.metrics.update(metrics)
            lesson.lags.extend((lesson.version - meal.fresh["version"]).tolist())
            lesson.steps, lesson.updates = learner.steps - steps, learner.updates - updates
            if meal.replayed:
                lesson.replayed_steps = peers.count() * meal.replayed["reward"].numel()
            if meal.sample and priorities is not None:
                self._feed.prioritize(meal.sample, priorities)
        if self._leads:
            self._publish(lesson.version + 1)
        return lesson

    def _publish(self, version: int) -> None:
        stamp, packed = broadcast.Stamp(self._term, version), self._learner.policy_weights()
        if self._publisher:
            self._publisher.publish(stamp, packed)
        else:
            broadcast.publish(self._link.wiring.weights, stamp, packed)


class EvaluatorRole(_WithNetwork):
    def __init__(self, link: Link, job: Job) -> None:
        super().__init__(link, job)
        devices.tune(self._algorithm, job.settings, devices.CPU, training=False)

    def turn(self) -> bool:
        from pacecar.actors.evaluation import evaluate  # the other roles start sooner without it

        link, settings, policy = self._link, self._settings, self._algorithm.policy
        due = link.call(link.driver.AwaitEvaluation, pb.Empty())
        if due.stop:
            return False
        with self._clock("evaluating"):
            self._weights.await_version(due.version, seconds=math.inf)
            games = evaluate(policy, settings, self._job.spaces, settings.eval_games, settings.seed)
        due.results.update(games.statistics())
        link.call(link.driver.RecordEvaluation, due)
        return True


def _why(error: grpc.RpcError) -> str:
    return f"{error.code().name}: {error.details()}"
