"""The driver's gRPC service: it spends the budget, and decides when to save, evaluate and stop."""

import math
import threading
import time

import grpc

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.control_pb2_grpc import ControlServicer
from pacecar.cluster.journal import Journal
from pacecar.core import rpc
from pacecar.core.settings import Settings
from pacecar.replay.budget import Budget

Context = grpc.ServicerContext


class Coordinator(ControlServicer):
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal = settings, journal
        self._claimed_steps = self._evaluated_steps = self._first_step = journal.totals.steps
        batches = None
        if settings.steps:
            batches = math.ceil((settings.steps - self._first_step) / settings.batch_steps)
        self._budget = Budget(settings.batch_rounds, settings.lag_bound, batches)
        self._changed = threading.Condition()
        self._begun = self._stopping = False
        self._saved_at = time.monotonic()

    def stop(self) -> None:
        """Have the learner save, and every role end its loop."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    @property
    def out_of_time(self) -> bool:
        return self._journal.training_seconds >= (self._journal.pace.time_limit or math.inf)

    @property
    def evaluation_due(self) -> bool:
        every = self._settings.eval_every
        return bool(every and self._learned_steps // every > self._evaluated_steps // every)

    @property
    def _learned_steps(self) -> int:
        return self._first_step + self._budget.version * self._settings.batch_steps

    def Begin(self, request: pb.Standing, context: Context) -> pb.Empty:
        with self._changed:
            self._journal.begin(request)
            self._begun = True
            self._changed.notify_all()
        return pb.Empty()

    def AwaitCredit(self, request: pb.Empty, context: Context) -> pb.Credit:
        def ready() -> bool:
            return self._stopping or (self._begun and self._budget.can_issue())

        with self._changed:
            rpc.wait_for(ready, self._changed, context)
            if self._stopping:
                return pb.Credit(stop=True)
            self._journal.start_clock()
            return pb.Credit(ticket=self._budget.issue())

    def Deliver(self, request: pb.Round, context: Context) -> pb.Empty:
        with self._changed:
            self._journal.add_round(request)
            self._budget.deliver(request.ticket)
            self._changed.notify_all()
        return pb.Empty()

    def AwaitBatch(self, request: pb.Empty, context: Context) -> pb.Claim:
        with self._changed:
            rpc.wait_for(lambda: self._stopping or self._budget.can_claim(), self._changed, context)
            if self._stopping:
                return pb.Claim(stop=True)
            progress = self._progress()
            self._claimed_steps += self._settings.batch_steps
            return pb.Claim(tickets=self._budget.claim(), progress=progress)

    def Advance(self, request: pb.Lesson, context: Context) -> pb.Orders:
        with self._changed:
            self._journal.add_lesson(request)
            self._budget.advance()
            self._stopping |= self._budget.spent or self.out_of_time
            self._changed.notify_all()
            overdue = time.monotonic() - self._saved_at >= self._settings.checkpoint_every
            return pb.Orders(stop=self._stopping, save=overdue)

    def Save(self, request: pb.Snapshot, context: Context) -> pb.Empty:
        self._saved_at = time.monotonic()
        try:
            self._journal.save(request.policy, request.training)
        except OSError as error:
            context.abort(grpc.StatusCode.ABORTED, f"cannot write a checkpoint: {error}")
        return pb.Empty()

    def AwaitEvaluation(self, request: pb.Empty, context: Context) -> pb.Evaluation:
        with self._changed:
            rpc.wait_for(lambda: self._stopping or self.evaluation_due, self._changed, context)
            if not self.evaluation_due:
                return pb.Evaluation(stop=True)
            self._evaluated_steps = self._learned_steps
            return pb.Evaluation(step=self._evaluated_steps)

    def RecordEvaluation(self, request: pb.Evaluation, context: Context) -> pb.Empty:
        self._journal.add_evaluation(request)
        return pb.Empty()

    def _progress(self) -> float:
        """Schedules follow `steps` if it is set, and `time` otherwise."""
        if self._settings.steps:
            return self._claimed_steps / self._settings.steps
        return min(1, self._journal.training_seconds / (self._settings.time or math.inf))
