"""Tables: which chunk is served next, which one leaves, and when a caller has to wait."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Sequence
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
    def insert(self, stored: Sequence[Stored], rank: int) -> list[Stored]: ...

    @abstractmethod
    def sample(self, count: int) -> Draw: ...

    def can_insert(self, count: int) -> bool:
        return True

    @property
    def mass(self) -> float:
        return len(self)


class Queue(Table):
    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec)
        self._heap: list[tuple[int, int, Stored]] = []

    def __len__(self) -> int:
        return len(self._heap)

    def can_insert(self, count: int) -> bool:
        return len(self) + count <= self.spec.capacity

    def can_sample(self, count: int) -> bool:
        return count <= len(self)

    def insert(self, stored: Sequence[Stored], rank: int) -> list[Stored]:
        for key, each in enumerate(stored, self.inserted):
            heapq.heappush(self._heap, (rank, key, each))
        self.inserted += len(stored)
        return []

    def sample(self, count: int) -> Draw:
        taken = [heapq.heappop(self._heap) for _ in range(count)]
        self.sampled += count
        stored = [each for _, _, each in taken]
        return Draw(stored, [key for _, key, _ in taken], [1.0] * count, removed=stored)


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

    def insert(self, stored: Sequence[Stored], rank: int) -> list[Stored]:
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

    def insert(self, stored: Sequence[Stored], rank: int) -> list[Stored]:
        first = self.inserted
        evicted = super().insert(stored, rank)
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
