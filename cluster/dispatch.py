"""Following each round from its credit to its batch, whoever dies on the way."""

import math
from typing import NamedTuple

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.journal import Journal
from pacecar.cluster.ledger import Reason
from pacecar.cluster.roster import Member
from pacecar.core.settings import Settings
from pacecar.replay.budget import Budget


class _Loan(NamedTuple):
    credit: pb.Credit
    shard: int


class Dispatch:
    """It never blocks, and needs the journal's lock held. A lost round leaves its batch short."""

    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal = settings, journal
        self._ledger, self._roster = journal.ledger, journal.roster
        self._claimed_steps = journal.ledger.produced
        rounds = ((settings.steps or math.inf) - self._claimed_steps) / settings.round_steps
        self.budget = Budget(settings.batch_rounds, settings.lag_bound, rounds)
        self.loans: dict[Member, _Loan] = {}
        self.claims: dict[int, pb.Claim] = {}
        """By version, until they are settled."""

    def resize(self, actors: int) -> None:
        sized = self._journal.pace.settings = self._settings.with_actors(actors)
        self.budget.batch_rounds, self.budget.max_lag = sized.batch_rounds, sized.lag_bound

    def lend(self, actor: Member, version: int) -> pb.Credit:
        """Credit for an actor whose weights have this version, unless they are too old."""
        budget, shards = self.budget, self._roster.shards
        if version < budget.needed_version:
            return pb.Credit(needed_version=budget.needed_version)
        self._journal.start_clock()
        ticket = budget.issue(version)
        credit = pb.Credit(
            ticket=ticket,
            shards=self._roster.addresses(),
            shard=ticket % len(shards),
            floor=budget.floor,
        )
        self.loans[actor] = _Loan(credit, shards[credit.shard].number)
        return credit

    def deliver(self, actor: Member, played: pb.Round) -> None:
        if actor not in self.loans or self.loans[actor].credit.ticket != played.ticket:
            return  # a repeated call
        actor.worked, loan = True, self.loans.pop(actor)
        self._journal.add_round(played)
        if played.trouble or loan.shard not in self._roster.members:
            self._ledger.lose_unstored("shard")
        else:
            self._ledger.store(played.ticket, loan.shard, played.steps)
        self.budget.deliver(played.ticket)

    def claim(self) -> None:
        """Make the next batch."""
        budget, settings = self.budget, self._settings
        version, tickets = budget.version + len(budget.claims), budget.claim()
        held: dict[int | None, list[int]] = {}
        for ticket in tickets:
            held.setdefault(self._ledger.shard_of.get(ticket), []).append(ticket)
        shards = zip(self._roster.shards, self._roster.addresses(), strict=True)
        holdings = [pb.Holding(shard=at, tickets=held.get(shard.number)) for shard, at in shards]
        # Schedules follow `steps` if it is set, and `time` otherwise.
        progress = min(1, self._journal.training_seconds / (settings.time or math.inf))
        if settings.steps:
            progress = self._claimed_steps / settings.steps
        self.claims[version] = pb.Claim(
            holdings=holdings, first_step=self._claimed_steps, progress=progress
        )
        self._claimed_steps += len(tickets) * settings.round_steps

    def settle(self, steps: int, otherwise: Reason) -> None:
        """The oldest claimed batch had this many `steps`; with none, it is lost."""
        del self.claims[self.budget.version]
        if steps:
            self._ledger.consume(self.budget.advance(), steps)
        else:
            self._ledger.lose(self.budget.advance(), otherwise)

    def write_off(self, member: Member, reason: Reason) -> None:
        """Whatever this process had is lost."""
        if loan := self.loans.pop(member, None):
            self._ledger.lose_unstored(reason)
            self.budget.deliver(loan.credit.ticket)
        elif member.role == "learner":
            while self.claims:
                self.settle(0, reason)
        elif member.role == "shard":  # what has been claimed may be safe in a learner by now
            held = {ticket for ticket, at in self._ledger.shard_of.items() if at == member.number}
            self._ledger.lose(held.difference(*self.budget.claims.values()), reason)

    def close(self) -> None:
        for actor in list(self.loans):
            self.write_off(actor, "stop")
        self._ledger.lose(self._ledger.shard_of, "stop")
