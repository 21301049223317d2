"""What became of every step. Each figure is counted where it happens; none is a remainder."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from pacecar.replay.replay_pb2 import ShardState

Reason = Literal["actor", "shard", "learner", "stop"]
"""The process that had the steps was lost, or the sitting ended before they were learned."""


class Ledger:
    """produced = consumed + buffered + lost, over all of a run's sittings."""

    def __init__(self, round_steps: int, earlier: dict[str, Any] | None = None) -> None:
        earlier = earlier or {}
        self.produced: int = earlier.get("produced", 0)
        """As actors report them. A round that was cut short counts whole."""
        self.consumed: int = earlier.get("consumed", 0)
        """As learners find them in their batches."""
        self.undone: int = earlier.get("undone", 0)
        """Consumed, but by a learner that then returned to an older checkpoint."""
        self.lost: dict[str, int] = dict.fromkeys(get_args(Reason), 0) | earlier.get("lost", {})
        self.lost["stop"] += earlier.get("buffered", 0)  # that sitting was killed
        self.shard_of: dict[int, int] = {}
        """The buffered rounds by ticket, each with the number of the member that holds it."""
        self._round_steps = round_steps

    @property
    def buffered(self) -> int:
        return len(self.shard_of) * self._round_steps

    @property
    def kept(self) -> int:
        """The steps that the present weights have learned from."""
        return self.consumed - self.undone

    def store(self, ticket: int, shard: int, steps: int) -> None:
        self.produced += steps
        self.shard_of[ticket] = shard

    def consume(self, tickets: Iterable[int], steps: int) -> None:
        self.consumed += steps
        self._remove(tickets)

    def lose(self, tickets: Iterable[int], reason: Reason) -> None:
        self.lost[reason] += self._remove(tickets) * self._round_steps

    def lose_unstored(self, reason: Reason) -> None:
        """A round never reached its shard."""
        self.produced += self._round_steps
        self.lost[reason] += self._round_steps

    def as_dict(self) -> dict[str, Any]:
        return {
            "produced": self.produced,
            "consumed": self.consumed,
            "buffered": self.buffered,
            "lost": dict(self.lost),
            "balanced": self.produced == self.consumed + self.buffered + sum(self.lost.values()),
            "undone": self.undone,
        }

    def _remove(self, tickets: Iterable[int]) -> int:
        return sum(self.shard_of.pop(ticket, None) is not None for ticket in list(tickets))


def replay_account(
    live: Iterable[ShardState], dead: Iterable[ShardState], table: str, rollout: int
) -> dict[str, int]:
    """The second life of steps, in one sitting: stored = held + evicted + lost with a shard."""
    alive, gone = ([shard.tables[table] for shard in shards] for shards in (live, dead))
    return {
        "stored": rollout * sum(each.inserted for each in alive + gone),
        "held": rollout * sum(each.size for each in alive),
        "evicted": rollout * sum(each.evicted for each in alive + gone),
        "lost": rollout * sum(each.size for each in gone),
    }
