"""Keeping every role filled: hiring, noticing the dead and the hung, and when to give up."""

import itertools
import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Protocol

from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.host import Failure
from pacecar.cluster.journal import Journal
from pacecar.cluster.placement import Placement
from pacecar.cluster.roster import Member
from pacecar.cluster.site import Machine, Site
from pacecar.cluster.strikes import Strikes
from pacecar.core.errors import RunError
from pacecar.core.settings import Settings

_START_STALLS = 5  # a start may take this many times `stall_timeout`
_SUSPECT_SECONDS = 60
_WAITING_SECONDS = 15  # before it says what it waits for


class Launcher(Protocol):
    def machines(self) -> list[Machine]: ...

    def start(self, member: Member, avoiding: Collection[str]) -> None:
        """On its `machine`, or, if it needs a CPU or a GPU, wherever else one is free."""

    def stop(self, member: Member) -> None: ...

    def ended(self, seconds: float) -> list[tuple[Member, Failure | None]]:
        """Wait up to that long for processes to end."""


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        site: Site,
        max_actors: int,
        launcher: Launcher,
        coordinator: Coordinator,
        journal: Journal,
    ) -> None:
        self._settings, self._site, self._launcher = settings, site, launcher
        self._max_actors = max_actors
        self._coordinator, self._journal, self._roster = coordinator, journal, journal.roster
        self._strikes = Strikes()
        self._suspected: dict[str | None, float] = {}
        self._checked = self._complete = time.monotonic()

    def work(self, seconds: float) -> set[str]:
        """Let about that long pass. Returns the roles at work, or raises what will never heal."""
        if not self._coordinator.stopping:
            self._staff()
        elif not self._coordinator.begun:  # they have nothing to save
            for learner in self._roster.of("learner"):
                self._release(learner)
        ended = self._launcher.ended(seconds)
        self._strikes.observe(list(self._roster.members.values()))
        for member, failure in itertools.chain(ended, self._hung()):
            if member.number in self._roster.members:
                self._lose(member, failure) if failure else self._release(member)
        working = {member.role for member in self._roster.members.values()}
        return working if self._coordinator.stopping else working | {"learner"}

    def _staff(self) -> None:
        settings, roster, wanted = self._settings, self._roster, self._roster.wanted
        self._survey()
        now = time.monotonic()
        suspects = [m for m, at in self._suspected.items() if m and now - at < _SUSPECT_SECONDS]
        on_gpu, members = self._site.on_gpu(settings), roster.members.values()
        placement = Placement(settings, on_gpu, roster.machines, members, suspects)

        wanted["learner"], wanted["shard"] = settings.learners, settings.shards
        if placement.room_for_learners() >= settings.learners:
            self._fill("learner", placement)
        self._fill("shard", placement)
        if settings.eval_every:
            wanted["evaluator"] = 1
            self._fill("evaluator", placement)
        wanted["actor"] = settings.actors
        if settings.elastic and self._site.spreads:
            wanted["actor"] = max(1, min(placement.room_for_actors(), self._max_actors))
            self._coordinator.resize(max(wanted["actor"], len(roster.of("actor"))))
        self._fill("actor", placement)
        if self._site.redis:
            self._fill_relays()
        self._say_what_is_missing()

    def _survey(self) -> None:
        now = [each for each in self._launcher.machines() if each.id not in self._strikes.banned]
        before, self._roster.machines = self._roster.machines, now
        for verb, machines in (("joined", {*now} - {*before}), ("left", {*before} - {*now})):
            for machine in machines:
                self._journal.note(verb, f"the machine at {machine.address} has {verb}")

    def _fill(self, role: str, placement: Placement) -> None:
        missing = max(0, self._roster.wanted[role] - len(self._roster.of(role)))
        for rank in itertools.islice(self._roster.vacant_ranks(role), missing):
            machine = placement.choose(role)
            if machine or role == "actor":
                self._hire(role, rank, machine.id if machine else None)

    def _fill_relays(self) -> None:
        roster = self._roster
        in_need = {each.machine for each in roster.of("actor", "evaluator")}
        in_need &= {machine.id for machine in roster.machines}
        roster.wanted["relay"], relays = len(in_need), roster.of("relay")
        vacant = roster.vacant_ranks("relay")
        for machine, rank in zip(in_need - {each.machine for each in relays}, vacant, strict=False):
            self._hire("relay", rank, machine)

    def _hire(self, role: str, rank: int, machine: str | None) -> None:
        self._launcher.start(self._roster.enrol(role, rank, machine), self._strikes.banned)

    def _say_what_is_missing(self) -> None:
        roster, now = self._roster, time.monotonic()
        present = Counter(member.role for member in roster.members.values() if member.vitals)
        if not (missing := roster.wanted - present):
            self._complete = now
        elif now - self._complete > _WAITING_SECONDS:
            needs = {"actor": "CPU", "learner": "GPU" * self._site.on_gpu(self._settings)}
            parts = [
                f"{count} {needs.get(role) or 'place'}{'s' * (count > 1)} for {role}s"
                for role, count in missing.items()
            ]
            self._journal.complain(None, f"waiting for {', '.join(parts)}")
            self._complete = now

    def _hung(self) -> Iterator[tuple[Member, Failure]]:
        settings, now = self._settings, time.monotonic()
        # If the driver itself has been suspended, no one could have been heard.
        passed, self._checked = min(1, now - self._checked), now
        for member in self._roster.members.values():
            if not member.vitals and member.role in ("actor", "learner"):
                continue  # it may be waiting for a CPU or a GPU
            member.age += passed
            member.silence += passed
            if not member.vitals and member.age > settings.stall_timeout:
                self._journal.complain(member, "has not called the driver; is a port blocked?")
            if not member.ready:
                if member.age > _START_STALLS * settings.stall_timeout:
                    yield member, Failure("died", "took too long to start (stall_timeout)")
            elif member.silence > settings.silence_timeout:
                self._suspected[member.machine] = now
                yield member, Failure("died", "fell silent (silence_timeout)")
            elif member.vitals and member.vitals.stuck > settings.stall_timeout:
                yield member, Failure("died", "hung in its work (stall_timeout)")

    def _release(self, member: Member, lost: bool = False) -> None:
        self._launcher.stop(member)
        self._coordinator.dismiss(member, lost)

    def _lose(self, member: Member, failure: Failure) -> None:
        journal, what = self._journal, f"{member.name} {failure.cause}"
        group = self._roster.of("learner") if member.role == "learner" else [member]
        verdict, undone = self._strikes.judge(member, group, failure), journal.ledger.undone
        if verdict != "give up" and failure.kind != "unplaced":
            self._roster.restarts[member.role] += 1
            journal.note("lost", what)
        if verdict == "ban":
            journal.note("trouble", f"{member.name} keeps failing on its machine; leaving that out")
        for each in group:
            self._release(each, lost=True)
        if verdict == "give up":
            raise RunError(what if failure.kind == "fatal" else f"again and again, {what}")
        if self._coordinator.stopping and journal.ledger.undone > undone:
            raise RunError(f"{what} before the last save; `pacecar resume` makes up for it")
