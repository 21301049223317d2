"""Many shards, seen as one replay service."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pacecar.core import rpc
from pacecar.replay import replay_pb2 as pb
from pacecar.replay.replay_pb2_grpc import ReplayStub


class Sample(NamedTuple):
    """Independent draws from a table, as if all its shards were one."""

    chunks: list[bytes]
    probabilities: np.ndarray
    shards: np.ndarray
    keys: np.ndarray


class ReplayClient:
    """Safe to share among threads. Closing it ends the calls that are waiting."""

    def __init__(
        self, addresses: Sequence[str], token: str, seed: int | Sequence[int] | None = None
    ) -> None:
        self._channels = [rpc.connect(address) for address in addresses]
        self._shards = [ReplayStub(channel) for channel in self._channels]
        self._token = rpc.credentials(token)
        self._rng = np.random.default_rng(seed)

    def insert(
        self,
        shard: int,
        tables: Sequence[str],
        chunks: Sequence[bytes],
        rank: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Store chunks on one shard, waiting until it has room."""
        request = pb.InsertRequest(chunks=chunks, tables=tables, rank=rank)
        self._shards[shard].Insert(request, timeout, self._token)

    def take(self, shard: int, table: str, count: int, timeout: float | None = None) -> list[bytes]:
        """The first `count` chunks of one shard's queue, waiting until it has them."""
        request = pb.SampleRequest(table=table, count=count)
        return list(self._shards[shard].Sample(request, timeout, self._token).chunks)

    def sample(self, table: str, count: int, timeout: float | None = None) -> Sample:
        """Draw from a uniform or prioritized table. Each shard serves in proportion to its mass."""
        masses = np.array([state.tables[table].mass for state in self.describe(timeout)])
        if not masses.any():
            raise LookupError(f"no shard has anything in table {table!r}")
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
        return Sample(list(chunks), np.array(drawn) / masses.sum(), shards, np.array(keys))

    def prioritize(self, table: str, sample: Sample, priorities: np.ndarray) -> None:
        """Give each chunk of a sample its new priority."""
        for shard in np.unique(sample.shards).tolist():
            own = sample.shards == shard
            request = pb.PrioritizeRequest(
                table=table, keys=sample.keys[own].tolist(), priorities=priorities[own].tolist()
            )
            self._shards[shard].Prioritize(request, metadata=self._token)

    def describe(self, timeout: float | None = None) -> list[pb.ShardState]:
        return [shard.Describe(pb.Empty(), timeout, self._token) for shard in self._shards]

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
