"""The run's rate limiter: actors need credit to play, and only learning creates credit."""

from collections import deque


class Budget:
    """Paces all actors and shards together, in rounds. It never blocks; its owner does.

    A credit is a numbered ticket for one round. A batch is `batch_rounds` delivered rounds, and
    each learned batch makes a new version of the weights. Tickets run at most `max_lag` batches
    ahead of the oldest version that is still playing, and queues serve the lowest ticket first.
    So no round is learned from more than `max_lag` versions late, and none has to be dropped.
    """

    def __init__(self, batch_rounds: int, max_lag: int, batches: int | None = None) -> None:
        self.version = 0
        self._batch_rounds = batch_rounds
        self._max_lag = max_lag
        self._batches = batches
        self._issued = 0
        self._playing: dict[int, int] = {}  # ticket -> the version when it was issued
        self._delivered: deque[int] = deque()

    @property
    def spent(self) -> bool:
        """Whether the run's last batch has been learned."""
        return self.version == self._batches

    def can_issue(self) -> bool:
        batch = self._issued // self._batch_rounds
        oldest = next(iter(self._playing.values()), self.version)
        return batch != self._batches and batch <= oldest + self._max_lag

    def issue(self) -> int:
        ticket, self._issued = self._issued, self._issued + 1
        self._playing[ticket] = self.version
        return ticket

    def deliver(self, ticket: int) -> None:
        """This ticket's round is in a shard."""
        del self._playing[ticket]
        self._delivered.append(ticket)

    def can_claim(self) -> bool:
        return len(self._delivered) >= self._batch_rounds

    def claim(self) -> list[int]:
        """The tickets of the next batch."""
        return [self._delivered.popleft() for _ in range(self._batch_rounds)]

    def advance(self) -> None:
        """A batch has been learned and its weights published."""
        self.version += 1
