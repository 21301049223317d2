"""The processes of a run, and how each one is doing."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.site import Machine


@dataclass(eq=False)
class Member:
    """One process. Its replacement has the same role and rank, and another number."""

    number: int
    role: str
    rank: int
    machine: str | None
    """Where it was sent, until it says where it is."""
    vitals: pb.Vitals | None = None
    worked: bool = False
    """Whether it has ever delivered a round, saved a checkpoint, or (any other role) started."""
    age: float = 0
    """Seconds since it could start."""
    silence: float = 0

    @property
    def name(self) -> str:
        return f"{self.role} {self.rank}"

    @property
    def ready(self) -> bool:
        return bool(self.vitals and self.vitals.ready)

    def hear(self, vitals: pb.Vitals) -> None:
        self.vitals, self.silence, self.machine = vitals, 0, vitals.machine
        self.worked |= vitals.ready and self.role not in ("actor", "learner")


class Roster:
    """Only the driver's main thread changes who is on it."""

    def __init__(self, machines: list[Machine]) -> None:
        self.machines = machines
        self.members: dict[int, Member] = {}
        self.wanted: Counter[str] = Counter()
        self.restarts: Counter[str] = Counter()
        self.shards: list[Member] = []
        """Those that are serving, by rank."""
        self._numbers = itertools.count()

    def enrol(self, role: str, rank: int, machine: str | None) -> Member:
        member = Member(next(self._numbers), role, rank, machine)
        self.members = self.members | {member.number: member}  # a copy, for readers in mid-loop
        return member

    def hear(self, member: Member, vitals: pb.Vitals) -> None:
        member.hear(vitals)
        if vitals.address and member not in self.shards:
            self.shards = sorted([*self.shards, member], key=lambda shard: shard.rank)

    def remove(self, member: Member) -> None:
        members = self.members.copy()
        members.pop(member.number, None)
        self.members = members
        self.shards = [each for each in self.shards if each != member]

    def of(self, *roles: str) -> list[Member]:
        return [member for member in self.members.values() if member.role in roles]

    def vacant_ranks(self, role: str) -> Iterator[int]:
        ranks = {member.rank for member in self.of(role)}
        return (rank for rank in itertools.count() if rank not in ranks)

    def addresses(self) -> list[str]:
        return [shard.vitals.address for shard in self.shards if shard.vitals]

    def describe(self) -> list[dict[str, object]]:
        hosts = {machine.id: machine.address for machine in self.machines}
        return [
            {
                "name": member.name,
                "host": hosts.get(member.vitals.machine),
                "pid": member.vitals.pid,
            }
            for member in self.members.values()
            if member.vitals and member.ready
        ]
