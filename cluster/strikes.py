"""Telling bad luck from a fault that will never heal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from pacecar.cluster.host import Failure
from pacecar.cluster.roster import Member

# A rank is given up after five deaths with no work between them, or three exceptions with less
# than five minutes between them.
_WEIGHTS = {"unplaced": 0, "died": 1, "raised": 2}
_LIMIT = 5
_FORGIVEN_SECONDS = 300


class Strikes:
    def __init__(self) -> None:
        self.banned: set[str] = set()
        """Machines on which a role keeps failing that works elsewhere."""
        self._by_rank: Counter[str] = Counter()
        self._proven: dict[str, set[str | None]] = defaultdict(set)

    def observe(self, members: Sequence[Member]) -> None:
        for member in members:
            if member.worked:
                self._proven[member.role].add(member.machine)

    def judge(
        self, member: Member, group: Sequence[Member], failure: Failure
    ) -> Literal["replace", "ban", "give up"]:
        """`group` are all who fall with the member."""
        if failure.kind == "fatal":
            return "give up"
        rank, machine, proven = (
            min(e.name for e in group),
            member.machine,
            self._proven[member.role],
        )
        lasted = failure.kind == "died" or member.age > _FORGIVEN_SECONDS
        if lasted and any(each.worked for each in group):
            del self._by_rank[rank]
        self._by_rank[rank] += _WEIGHTS[failure.kind] * (machine not in self.banned)
        if self._by_rank[rank] < _LIMIT:
            return "replace"
        if machine and proven and machine not in proven and member.role != "learner":
            del self._by_rank[rank]
            self.banned.add(machine)
            return "ban"
        return "give up"
