"""Tables: which chunk is served next, which one leaves, and when a caller has to wait."""

import itertools
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pacecar.replay.sum_tree import SumTree


@dataclass(frozen=True)
class TableSpec:
    name: str
    kind: Literal["queue", "uniform", "prioritized"]
    capacity: int
    """In chunks. When full, a queue makes writers wait, and the others evict their oldest."""
    exponent: float = 0.6
    """A prioritized chunk's mass is its priority to this power."""


@dataclass(slots=True)
class Stored:
    """A chunk, held once however many tables list it."""

    chunk: bytes
    listings: int


class Draw(NamedTuple):
    stored: list[Stored]
    keys: list[int]
    masses: list[float]
    removed: Sequence[Stored] = ()


class Table(ABC):
    """Keys count the chunks inserted. Methods return what left, for the shard to release."""

    def __init__(self, spec: TableSpec) -> None:
        self.spec = spec
        self.inserted = self.sampled = self.evicted = 0

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def can_sample(self, count: int) -> bool: ...

    @abstractmethod
    def insert(self, stored: Sequence[Stored], ticket: int | None) -> list[Stored]: ...

    @abstractmethod
    def sample(self, count: int) -> Draw: ...

    def can_insert(self, count: int) -> bool:
        return True

    @property
    def mass(self) -> float:
        return len(self)


class Queue(Table):
    """Serves each chunk once: the oldest, or those that were inserted under some ticket."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec)
        self._by_ticket: OrderedDict[int, dict[int, Stored]] = OrderedDict()

    def __len__(self) -> int:
        return self.inserted - self.sampled - self.evicted

    def can_insert(self, count: int) -> bool:
        return len(self) + count <= self.spec.capacity

    def can_sample(self, count: int) -> bool:
        return count <= len(self)

    def insert(self, stored: Sequence[Stored], ticket: int | None) -> list[Stored]:
        name = -1 - self.inserted if ticket is None else ticket
        self._by_ticket.setdefault(name, {}).update(enumerate(stored, self.inserted))
        self.inserted += len(stored)
        return []

    def sample(self, count: int) -> Draw:
        places = ((ticket, key) for ticket, keys in self._by_ticket.items() for key in keys)
        return self._serve(list(itertools.islice(places, count)))

    def take(self, tickets: Iterable[int], part: int, parts: int) -> Draw:
        """Raises KeyError, and takes nothing, if a ticket has no such share."""
        places = []
        for ticket in dict.fromkeys(tickets):
            if not (share := [key for key in self._by_ticket[ticket] if key % parts == part]):
                raise KeyError(ticket)
            places += [(ticket, key) for key in share]
        return self._serve(places)

    def evict_below(self, floor: int) -> list[Stored]:
        stale = [ticket for ticket in self._by_ticket if 0 <= ticket < floor]
        evicted = [each for ticket in stale for each in self._by_ticket.pop(ticket).values()]
        self.evicted += len(evicted)
        return evicted

    def _serve(self, places: list[tuple[int, int]]) -> Draw:
        stored = []
        for ticket, key in places:
            stored.append(self._by_ticket[ticket].pop(key))
            if not self._by_ticket[ticket]:
                del self._by_ticket[ticket]
        self.sampled += len(stored)
        return Draw(stored, [key for _, key in places], [1.0] * len(stored), removed=stored)


class Uniform(Table):
    """Draws with replacement from the keys `evicted` to `inserted - 1`."""

    def __init__(self, spec: TableSpec, rng: np.random.Generator) -> None:
        super().__init__(spec)
        self._rng = rng
        self._stored: dict[int, Stored] = {}

    def __len__(self) -> int:
        return len(self._stored)

    def can_sample(self, count: int) -> bool:
        return len(self) > 0

    def insert(self, stored: Sequence[Stored], ticket: int | None) -> list[Stored]:
        self._stored.update(enumerate(stored, self.inserted))
        self.inserted += len(stored)
        return self.evict(len(self) - self.spec.capacity)

    def evict(self, count: int) -> list[Stored]:
        oldest = [self._stored.pop(key) for key in range(self.evicted, self.evicted + count)]
        self.evicted += len(oldest)
        return oldest

    def sample(self, count: int) -> Draw:
        keys, masses = self._choose(count)
        self.sampled += count
        return Draw([self._stored[key] for key in keys], keys, masses)

    def since(self, first_key: int) -> Iterator[tuple[int, Stored]]:
        return (
            (key, self._stored[key]) for key in range(max(first_key, self.evicted), self.inserted)
        )

    def _choose(self, count: int) -> tuple[list[int], list[float]]:
        return self._rng.integers(self.evicted, self.inserted, count).tolist(), [1.0] * count


class Prioritized(Uniform):
    """Draws in proportion to mass. A new chunk gets the highest mass seen so far."""

    def __init__(self, spec: TableSpec, rng: np.random.Generator) -> None:
        super().__init__(spec, rng)
        self._tree = SumTree(spec.capacity)  # a key's leaf is key % capacity
        self._highest = 1.0

    @property
    def mass(self) -> float:
        return self._tree.total

    def insert(self, stored: Sequence[Stored], ticket: int | None) -> list[Stored]:
        first = self.inserted
        evicted = super().insert(stored, ticket)
        self._set(np.arange(first, self.inserted), self._highest)
        return evicted

    def evict(self, count: int) -> list[Stored]:
        self._set(np.arange(self.evicted, self.evicted + count), 0.0)
        return super().evict(count)

    def prioritize(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        held = (self.evicted <= keys) & (keys < self.inserted)
        masses = priorities[held] ** self.spec.exponent
        self._set(keys[held].astype(np.int64), masses)
        self._highest = masses.max(initial=self._highest)

    def _set(self, keys: np.ndarray, masses: np.ndarray | float) -> None:
        self._tree.set(keys % self.spec.capacity, masses)

    def _choose(self, count: int) -> tuple[list[int], list[float]]:
        leaves, masses = self._tree.find(self._rng.random(count) * self.mass)
        keys = self.evicted + (leaves - self.evicted) % self.spec.capacity
        return keys.tolist(), masses.tolist()


def make_table(spec: TableSpec, rng: np.random.Generator) -> Table:
    if spec.kind == "queue":
        return Queue(spec)
    return {"uniform": Uniform, "prioritized": Prioritized}[spec.kind](spec, rng)
