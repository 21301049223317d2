"""One replay shard: tables behind a gRPC service, within a bound on memory."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NoReturn, TypeVar

import grpc
import numpy as np

from pacecar.core import rpc
from pacecar.core.access import Access
from pacecar.core.errors import unknown
from pacecar.replay import replay_pb2 as pb
from pacecar.replay.replay_pb2_grpc import ReplayServicer, add_ReplayServicer_to_server
from pacecar.replay.tables import (
    Draw,
    Prioritized,
    Queue,
    Stored,
    Table,
    TableSpec,
    Uniform,
    make_table,
)

MAX_SAMPLE_CHUNKS = 2**16
MAX_PRIORITY = 1e30

BOOKKEEPING_BYTES = 256
"""What a chunk costs beyond its own bytes."""

_REMEMBERED_TICKETS = 2**16
_PAGE_BYTES = 2**26

Context = grpc.ServicerContext
T = TypeVar("T", bound=Table)


def serve(
    tables: Sequence[TableSpec],
    max_bytes: int,
    access: Access,
    seed: int | Sequence[int] | None = None,
    host: str = rpc.LOOPBACK,
    port: int = 0,
) -> rpc.Server:
    """Start a shard, in threads of this process."""
    shard = _Shard(tables, max_bytes, np.random.default_rng(seed))
    return rpc.Server(add_ReplayServicer_to_server, shard, access, host, port)


class _Shard(ReplayServicer):
    def __init__(self, specs: Sequence[TableSpec], max_bytes: int, rng: np.random.Generator):
        self._tables = {spec.name: make_table(spec, rng) for spec in specs}
        self._queues = [table for table in self._tables.values() if isinstance(table, Queue)]
        self._evictable = [table for table in self._tables.values() if isinstance(table, Uniform)]
        self._max_bytes = max_bytes
        self._changed = threading.Condition()
        self._floor = 0
        self._spent: OrderedDict[int, None] = OrderedDict()  # tickets from the floor up
        self._stored_bytes = self._queued_bytes = self._received_bytes = self._sent_bytes = 0

    def Insert(self, request: pb.InsertRequest, context: Context) -> pb.Empty:
        tables = [self._table(name, context) for name in dict.fromkeys(request.tables)]
        stored = [Stored(chunk, listings=len(tables)) for chunk in request.chunks]
        cost, ticket = _cost(stored), request.ticket if request.HasField("ticket") else None
        if not (tables and stored):
            _refuse(context, "an insert must name a table, and hold a chunk")
        if cost > self._max_bytes:
            _refuse(context, f"{cost} bytes can never fit in this shard's {self._max_bytes}")
        for table in tables:
            _require_capacity(table, len(stored), context)

        def has_room() -> bool:  # queued chunks cannot be evicted; all others can
            fits = self._queued_bytes + cost <= self._max_bytes
            return fits and all(table.can_insert(len(stored)) for table in tables)

        with self._changed:
            self._raise_floor(request.floor)
            rpc.wait_for(lambda: self._is_spent(ticket) or has_room(), self._changed, context)
            if self._is_spent(ticket):
                return pb.Empty()
            self._spend(ticket)
            self._evict_down_to(self._max_bytes - cost)
            self._stored_bytes += cost
            self._received_bytes += sum(len(each.chunk) for each in stored)
            for table in tables:
                self._queued_bytes += cost * isinstance(table, Queue)
                self._release(table.insert(stored, ticket))
            self._changed.notify_all()
        return pb.Empty()

    def Sample(self, request: pb.SampleRequest, context: Context) -> pb.Chunks:
        table = self._table(request.table, context)
        if request.count > MAX_SAMPLE_CHUNKS:
            _refuse(context, f"a sample holds at most {MAX_SAMPLE_CHUNKS} chunks")
        _require_capacity(table, request.count, context)
        with self._changed:
            rpc.wait_for(lambda: table.can_sample(request.count), self._changed, context)
            draw = table.sample(request.count)
            self._hand_out(draw, context)
        return _reply(draw)

    def Take(self, request: pb.TakeRequest, context: Context) -> pb.Chunks:
        queue = self._of_kind(Queue, request.table, context)
        with self._changed:
            try:
                draw = queue.take(request.tickets, request.part, request.parts or 1)
            except KeyError as missing:
                context.abort(grpc.StatusCode.NOT_FOUND, f"ticket {missing} is not in the queue")
            self._hand_out(draw, context)
        return _reply(draw)

    def Export(self, request: pb.ExportRequest, context: Context) -> pb.Chunks:
        table, page, size = self._of_kind(Uniform, request.table, context), {}, 0
        with self._changed:
            for key, each in table.since(request.first_key):
                page[key] = each.chunk
                if (size := size + _cost([each])) >= _PAGE_BYTES:
                    break
        return pb.Chunks(keys=page, chunks=page.values())

    def Prioritize(self, request: pb.PrioritizeRequest, context: Context) -> pb.Empty:
        table = self._of_kind(Prioritized, request.table, context)
        keys, priorities = np.array(request.keys, np.uint64), np.array(request.priorities)
        if (
            len(keys) != len(priorities)
            or not ((priorities > 0) & (priorities <= MAX_PRIORITY)).all()
        ):
            _refuse(context, f"each key needs one priority, above 0 and at most {MAX_PRIORITY}")
        with self._changed:
            table.prioritize(keys, priorities)
        return pb.Empty()

    def Describe(self, request: pb.Empty, context: Context) -> pb.ShardState:
        with self._changed:
            return pb.ShardState(
                tables={name: _describe(table) for name, table in self._tables.items()},
                stored_bytes=self._stored_bytes,
                received_bytes=self._received_bytes,
                sent_bytes=self._sent_bytes,
                limit_bytes=self._max_bytes,
            )

    def _table(self, name: str, context: Context) -> Table:
        if name not in self._tables:
            context.abort(grpc.StatusCode.NOT_FOUND, str(unknown("table", name[:99], self._tables)))
        return self._tables[name]

    def _of_kind(self, kind: type[T], name: str, context: Context) -> T:
        if not isinstance(table := self._table(name, context), kind):
            _refuse(context, f"this call is not for a {table.spec.kind} table, such as {name!r}")
        return table

    def _raise_floor(self, floor: int) -> None:
        if floor > self._floor:
            self._floor = floor
            self._spent = OrderedDict.fromkeys(each for each in self._spent if each >= floor)
            for queue in self._queues:
                self._dequeue(queue.evict_below(floor))

    def _is_spent(self, ticket: int | None) -> bool:
        return ticket is not None and (ticket < self._floor or ticket in self._spent)

    def _spend(self, ticket: int | None) -> None:
        if ticket is not None:
            self._spent[ticket] = None
        if len(self._spent) > _REMEMBERED_TICKETS:
            self._spent.popitem(last=False)

    def _hand_out(self, draw: Draw, context: Context) -> None:
        self._dequeue(draw.removed)
        if (size := sum(len(each.chunk) for each in draw.stored)) > rpc.MAX_MESSAGE_BYTES:
            _refuse(context, f"a sample holds at most {rpc.MAX_MESSAGE_BYTES} bytes")
        self._sent_bytes += size

    def _dequeue(self, removed: Sequence[Stored]) -> None:
        if removed:
            self._queued_bytes -= _cost(removed)
            self._release(removed)
            self._changed.notify_all()

    def _evict_down_to(self, size: int) -> None:
        while self._stored_bytes > size:
            self._release(max(self._evictable, key=len).evict(1))

    def _release(self, unlisted: Iterable[Stored]) -> None:
        for each in unlisted:
            each.listings -= 1
            if not each.listings:
                self._stored_bytes -= _cost([each])


def _reply(draw: Draw) -> pb.Chunks:
    """This copies the chunks, so it is not for under the lock."""
    chunks = [each.chunk for each in draw.stored]
    return pb.Chunks(chunks=chunks, keys=draw.keys, masses=draw.masses)


def _cost(stored: Iterable[Stored]) -> int:
    return sum(len(each.chunk) + BOOKKEEPING_BYTES for each in stored)


def _describe(table: Table) -> pb.TableState:
    return pb.TableState(
        size=len(table),
        mass=table.mass,
        inserted=table.inserted,
        sampled=table.sampled,
        evicted=table.evicted,
    )


def _require_capacity(table: Table, count: int, context: Context) -> None:
    """Refuse a call that would wait for ever."""
    if isinstance(table, Queue) and count > table.spec.capacity:
        _refuse(context, f"queue {table.spec.name!r} holds only {table.spec.capacity} chunks")


def _refuse(context: Context, reason: str) -> NoReturn:
    context.abort(grpc.StatusCode.INVALID_ARGUMENT, reason)
