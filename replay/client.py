"""Many shards, seen as one replay service."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import grpc
import numpy as np

from pacecar.core import rpc
from pacecar.core.access import Access
from pacecar.replay import replay_pb2 as pb
from pacecar.replay.replay_pb2_grpc import ReplayStub

_RETRY_PAUSES = (0.3, 0.7)


class Sample(NamedTuple):
    """Independent draws from a table, as if all its shards were one."""

    chunks: list[bytes]
    probabilities: np.ndarray
    addresses: np.ndarray
    keys: np.ndarray


class ReplayClient:
    """Safe to share among threads. Closing it ends the calls that are waiting."""

    def __init__(
        self, addresses: Sequence[str], access: Access, seed: int | Sequence[int] | None = None
    ) -> None:
        self._access, self._token = access, access.metadata
        self._rng = np.random.default_rng(seed)
        self._links: dict[str, tuple[grpc.Channel, ReplayStub]] = {}
        self.use(addresses)

    def use(self, addresses: Sequence[str]) -> None:
        """From now on, these are the shards."""
        self._links = {each: self._links.get(each) or self._link(each) for each in addresses}
        self._shards = [stub for _, stub in self._links.values()]

    def insert(
        self,
        shard: int,
        tables: Sequence[str],
        chunks: Sequence[bytes],
        ticket: int | None = None,
        floor: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Store chunks on one shard, waiting until it has room. With a ticket, it is retried."""
        request = pb.InsertRequest(chunks=chunks, tables=tables, ticket=ticket, floor=floor)
        for pause in () if ticket is None else _RETRY_PAUSES:
            try:
                self._shards[shard].Insert(request, timeout, self._token)
                return
            except grpc.RpcError as error:
                if not rpc.is_unreachable(error):
                    raise
            time.sleep(pause)
        self._shards[shard].Insert(request, timeout, self._token)

    def pop(self, shard: int, table: str, count: int, timeout: float | None = None) -> list[bytes]:
        """The oldest `count` chunks of one shard's queue, waiting until it has them."""
        request = pb.SampleRequest(table=table, count=count)
        return list(self._shards[shard].Sample(request, timeout, self._token).chunks)

    def take(
        self, table: str, tickets: Sequence[Sequence[int]], part: int = 0, parts: int = 1
    ) -> list[bytes]:
        """From each shard's queue, one of `parts` shares of the chunks of its own `tickets`."""
        calls = [
            shard.Take.future(
                pb.TakeRequest(table=table, tickets=own, part=part, parts=parts), None, self._token
            )
            for shard, own in zip(self._shards, tickets, strict=True)
            if own
        ]
        return [chunk for call in calls for chunk in call.result().chunks]

    def sample(
        self, table: str, count: int, timeout: float | None = None, after: int = 1
    ) -> Sample:
        """Draw from a uniform or prioritized table. Each shard serves in proportion to its mass.

        Raises LookupError until the table has received `after` chunks.
        """
        states = [state.tables[table] for state in self.describe(timeout)]
        masses = np.array([state.mass for state in states])
        if sum(state.inserted for state in states) < after or not masses.any():
            raise LookupError(f"the shards have too little in table {table!r}")
        shards = self._rng.choice(len(masses), count, p=masses / masses.sum())
        calls = {
            shard: self._shards[shard].Sample.future(
                pb.SampleRequest(table=table, count=share), timeout, self._token
            )
            for shard, share in enumerate(np.bincount(shards).tolist())
            if share
        }
        replies = {shard: call.result() for shard, call in calls.items()}
        draws = {
            shard: zip(reply.chunks, reply.masses, reply.keys, strict=True)
            for shard, reply in replies.items()
        }
        chunks, drawn, keys = zip(*(next(draws[shard]) for shard in shards.tolist()), strict=True)
        addresses = np.array(list(self._links))[shards]
        return Sample(list(chunks), np.array(drawn) / masses.sum(), addresses, np.array(keys))

    def prioritize(self, table: str, sample: Sample, priorities: np.ndarray) -> None:
        """Give each chunk of a sample its new priority."""
        for address, (_, shard) in self._links.items():
            if (own := sample.addresses == address).any():
                request = pb.PrioritizeRequest(
                    table=table, keys=sample.keys[own].tolist(), priorities=priorities[own].tolist()
                )
                shard.Prioritize(request, metadata=self._token)

    def export(self, shard: int, table: str, first_key: int) -> pb.Chunks:
        """A page of one shard's chunks, from this key on. It is empty if there are none."""
        request = pb.ExportRequest(table=table, first_key=first_key)
        return self._shards[shard].Export(request, metadata=self._token)

    def describe(self, timeout: float | None = None) -> list[pb.ShardState]:
        return [self.describe_one(shard, timeout) for shard in range(len(self._shards))]

    def describe_one(self, shard: int, timeout: float | None = None) -> pb.ShardState:
        return self._shards[shard].Describe(pb.Empty(), timeout, self._token)

    def close(self) -> None:
        for channel, _ in self._links.values():
            channel.close()

    def _link(self, address: str) -> tuple[grpc.Channel, ReplayStub]:
        channel = rpc.connect(address, self._access)
        return channel, ReplayStub(channel)
