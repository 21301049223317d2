"""The driver's gRPC service: it makes the roles wait, and says when to save, evaluate and stop."""

import json
import math
import threading
import time
from typing import cast

import grpc

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.control_pb2_grpc import ControlServicer
from pacecar.cluster.dispatch import Dispatch
from pacecar.cluster.journal import Journal
from pacecar.cluster.ledger import Reason
from pacecar.cluster.link import DISMISSED, MEMBER_KEY
from pacecar.cluster.roster import Member
from pacecar.core import rpc
from pacecar.core.settings import Settings

Context = grpc.ServicerContext

_FRUITLESS_BATCHES = 20  # in a row, beyond those that were in flight when a shard was lost
_SAVE_SECONDS_AFTER_A_LOSS = 2  # then doubling, so that a learner that often dies still gains


class Coordinator(ControlServicer):
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal, self._roster = settings, journal, journal.roster
        self._dispatch = Dispatch(settings, journal)
        self._budget, self._lock = self._dispatch.budget, journal.lock
        # One for each role, so that a thousand waiting actors do not wake for every round.
        self._credit, self._batch, self._due = (threading.Condition(self._lock) for _ in range(3))
        self._latest_call: dict[Member, object] = {}
        self.is_open = self.begun = self.stopping = False
        self._term, self._fruitless, self._learned_version = 1, 0, 0
        self._evaluated_steps = self._learned_steps = journal.ledger.produced
        self._save_every = settings.checkpoint_every

    def open(self) -> None:
        """The shards are ready for new rounds."""
        with self._lock:
            self.is_open = True
            self._wake()

    def resize(self, actors: int) -> None:
        with self._lock:
            self._dispatch.resize(actors)
            self._wake()

    def dismiss(self, member: Member, lost: bool) -> None:
        """A process has finished, or is `lost`. Learners are lost all together."""
        with self._lock:
            self._roster.remove(member)
            self._latest_call.pop(member, None)
            if lost:
                self._dispatch.write_off(member, cast(Reason, member.role))
                self.stopping |= self._budget.spent
            if lost and member.role == "learner" and not self._roster.of("learner"):
                self._term, self.begun = self._term + 1, False
                self._save_every = min(self._save_every, _SAVE_SECONDS_AFTER_A_LOSS)
                self._journal.return_to_checkpoint()
            self._wake()

    def stop(self) -> None:
        """Have the learner save, and every role end its loop."""
        with self._lock:
            self.stopping = True
            self._wake()

    def close(self) -> None:
        with self._lock:
            self._dispatch.close()

    @property
    def out_of_time(self) -> bool:
        return self._journal.training_seconds >= (self._journal.pace.time_limit or math.inf)

    @property
    def evaluation_due(self) -> bool:
        every = self._settings.eval_every
        return bool(every and self._learned_steps // every > self._evaluated_steps // every)

    def Beat(self, request: pb.Vitals, context: Context) -> pb.Empty:
        with self._lock:
            member = self._caller(context)
            self._roster.hear(member, request)
            self._journal.complain(member, request.trouble)
            self._wake()
        return pb.Empty()

    def Exchange(self, request: pb.Turn, context: Context) -> pb.Credit:
        with self._lock:
            actor, loans = self._caller(context), self._dispatch.loans
            self._latest_call[actor] = context
            if request.HasField("played"):
                self._journal.complain(actor, request.played.trouble)
                self._dispatch.deliver(actor, request.played)
            if actor in loans:  # it never got the answer
                return loans[actor].credit
            try:
                if not request.wants_credit:
                    return pb.Credit()
                self._wake(actors=False)
                rpc.wait_for(lambda: self.stopping or self._can_lend(), self._credit, context)
                if self.stopping or self._latest_call.get(actor) is not context:
                    return pb.Credit(stop=True)
                version = request.version if request.HasField("version") else self._budget.version
                return self._dispatch.lend(actor, version)
            finally:
                self._wake()

    def Join(self, request: pb.Empty, context: Context) -> pb.Enrolment:
        with self._lock:
            self._caller(context)
            saved = self._journal.checkpoint
            snapshot = pb.Snapshot(policy=saved.policy, training=saved.training)
            return pb.Enrolment(snapshot=snapshot, term=self._term, version=self._budget.version)

    def Begin(self, request: pb.Hardware, context: Context) -> pb.Empty:
        with self._lock:
            self._caller(context)
            self._journal.about["hardware"].update(json.loads(request.json))
            self.begun = True
            self._wake()
        return pb.Empty()

    def AwaitBatch(self, request: pb.Version, context: Context) -> pb.Claim:
        claims = self._dispatch.claims

        def ready() -> bool:
            return request.version in claims or self.stopping or self._budget.can_claim()

        with self._lock:
            rpc.wait_for(ready, self._batch, context)
            self._caller(context)
            if request.version not in claims and not self.stopping:
                self._dispatch.claim()
            return claims.get(request.version, pb.Claim(stop=True))

    def Advance(self, request: pb.Lesson, context: Context) -> pb.Orders:
        with self._lock:
            learner = self._caller(context)
            if request.version == self._budget.version:
                self._settle(learner, request)
            if self._fruitless > _FRUITLESS_BATCHES + 2 * self._budget.max_lag:
                why = self._journal.last_complaint
                context.abort(grpc.StatusCode.ABORTED, f"no batch reaches the learner; {why}")
            overdue = time.monotonic() - self._journal.saved_at >= self._save_every
            return pb.Orders(stop=self.stopping, save=overdue and not self.stopping)

    def Save(self, request: pb.Snapshot, context: Context) -> pb.Empty:
        with self._lock:
            self._caller(context).worked = True
            self._save_every = min(2 * self._save_every, self._settings.checkpoint_every)
            self._journal.take_checkpoint(request.policy, request.training)
        try:
            self._journal.write("running")
        except OSError as error:
            context.abort(grpc.StatusCode.ABORTED, f"cannot write a checkpoint: {error}")
        return pb.Empty()

    def AwaitEvaluation(self, request: pb.Empty, context: Context) -> pb.Evaluation:
        with self._lock:
            rpc.wait_for(lambda: self.stopping or self.evaluation_due, self._due, context)
            self._caller(context)
            if not self.evaluation_due:
                return pb.Evaluation(stop=True)
            self._evaluated_steps = self._learned_steps
            return pb.Evaluation(step=self._evaluated_steps, version=self._learned_version)

    def RecordEvaluation(self, request: pb.Evaluation, context: Context) -> pb.Empty:
        self._journal.add_evaluation(request)
        return pb.Empty()

    def _settle(self, learner: Member, lesson: pb.Lesson) -> None:
        self._journal.complain(learner, lesson.trouble)
        self._fruitless = 0 if lesson.steps else self._fruitless + 1
        self._learned_steps = self._dispatch.claims[lesson.version].first_step + lesson.steps
        self._learned_version = lesson.version + 1
        self._dispatch.settle(lesson.steps, otherwise="shard")
        self._journal.add_lesson(lesson)
        self.stopping |= self._budget.spent or self.out_of_time
        self._wake()

    def _can_lend(self) -> bool:
        return (
            bool(self.is_open and self.begun and self._roster.shards) and self._budget.can_issue()
        )

    def _wake(self, actors: bool = True) -> None:
        if self.stopping:
            self._credit.notify_all()
        elif actors and self._can_lend():
            self._credit.notify()  # and that one wakes the next
        if self.stopping or self._budget.can_claim():
            self._batch.notify_all()
        if self.stopping or self.evaluation_due:
            self._due.notify_all()

    def _caller(self, context: Context) -> Member:
        number = int(dict(context.invocation_metadata())[MEMBER_KEY])
        if number not in self._roster.members:
            context.abort(DISMISSED, "this process has been replaced")
        return self._roster.members[number]
