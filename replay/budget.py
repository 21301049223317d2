"""The run's rate limiter: actors need credit to play, and only learning creates credit."""

import math
from collections import Counter, OrderedDict, deque


class Budget:
    """Paces all actors and shards together, in rounds. It never blocks; its owner does.

    A credit is a numbered ticket for one round. A batch is the next `batch_rounds` rounds to be
    delivered, and each batch makes a new version of the weights. Tickets run at most `max_lag`
    batches ahead of the oldest version that is still playing. So no round is learned from more
    than `max_lag` versions late, and none has to be dropped.
    """

    def __init__(self, batch_rounds: int, max_lag: int, rounds: float = math.inf) -> None:
        """The first two may be changed at any time. `rounds` is rounded up to a whole batch."""
        self.batch_rounds, self.max_lag = batch_rounds, max_lag
        self.version = 0
        self.claims: dict[int, list[int]] = {}
        """The tickets of the batches that are being learned, by the version that learns them."""
        self._rounds, self._issued = rounds, 0
        self._sizes: deque[int] = deque()  # of the batches that are begun, and not yet claimed
        self._room = 0  # tickets left in the last of them
        self._unlearned: OrderedDict[int, int] = OrderedDict()  # ticket -> its actor's version
        self._playing: Counter[int] = Counter()  # by version
        self._delivered: deque[int] = deque()

    @property
    def spent(self) -> bool:
        """Whether the run's last batch has been learned."""
        return self._all_issued and not self._unlearned

    @property
    def floor(self) -> int:
        """No lower ticket is of use any more."""
        return next(iter(self._unlearned), self._issued)

    @property
    def needed_version(self) -> int:
        """The oldest weights that may play the next ticket."""
        batch = self.version + len(self.claims) + len(self._sizes) - bool(self._room)
        return max(0, batch - self.max_lag)

    def can_issue(self) -> bool:
        oldest = min(self._playing, default=self.version)
        return not self._all_issued and oldest >= self.needed_version

    def issue(self, version: int) -> int:
        """A ticket for an actor that has this version, which is at least the needed one."""
        if not self._room:
            self._room = self.batch_rounds
            self._sizes.append(self._room)
        ticket, self._issued, self._room = self._issued, self._issued + 1, self._room - 1
        self._unlearned[ticket] = version = min(version, self.version)
        self._playing[version] += 1
        return ticket

    def deliver(self, ticket: int) -> None:
        """This ticket's round is in a shard, or will never be."""
        self._playing -= {self._unlearned[ticket]: 1}
        self._delivered.append(ticket)

    def can_claim(self) -> bool:
        return bool(self._sizes) and len(self._delivered) >= self._sizes[0]

    def claim(self) -> list[int]:
        """The tickets of the next batch."""
        tickets = [self._delivered.popleft() for _ in range(self._sizes.popleft())]
        self.claims[self.version + len(self.claims)] = tickets
        return tickets

    def advance(self) -> list[int]:
        """The oldest claimed batch has been learned, or will never be. Returns its tickets."""
        tickets = self.claims.pop(self.version)
        for ticket in tickets:
            del self._unlearned[ticket]
        self.version += 1
        return tickets

    @property
    def _all_issued(self) -> bool:
        return self._issued >= self._rounds and not self._room
