"""The driver's dealings with the shards: how full they are, and saving and restoring replay."""

import itertools
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import grpc

from pacecar.cluster.journal import Journal
from pacecar.cluster.roster import Member
from pacecar.core.access import Access
from pacecar.core.segments import Segments
from pacecar.core.settings import ReplaySettings, Settings
from pacecar.replay.client import ReplayClient
from pacecar.replay.layout import REPLAY, table_specs

_DESCRIBE_SECONDS = 2
_INSERT_SECONDS = 60


class Archivist:
    """A shard that does not answer is passed over; replacing it is the supervisor's job."""

    def __init__(
        self, segments: Segments, settings: Settings, journal: Journal, access: Access
    ) -> None:
        self._segments, self._settings, self._journal = segments, settings, journal
        self._replay = ReplayClient((), access)
        self._unsaved: Counter[Member] = Counter()  # each shard's first key that is in no segment
        self._saved_with = journal.checkpoint
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="archivist")
        self._visit: Future[None] = self._thread.submit(lambda: None)
        self._unrestored, self._turns = iter(segments), itertools.count()
        self.restored = False

    def restore_some(self) -> None:
        """Deal the next saved segment out to the shards. Call this until it is `restored`."""
        if (chunks := next(self._unrestored, None)) is None:
            self.restored = True
            return
        shards, size = self._shards(), self._settings.round_chunks
        for begin in range(0, len(chunks), size):
            index, piece = next(self._turns) % len(shards), chunks[begin : begin + size]
            try:
                self._replay.insert(index, [REPLAY], piece, timeout=_INSERT_SECONDS)
            except grpc.RpcError as error:
                self._journal.complain(shards[index], f"missed some replay: {error.details()}")
                return
            self._unsaved[shards[index]] += len(piece)

    def tend(self) -> None:
        """Call it regularly. It works in the background, and saves after each new checkpoint."""
        if self._visit.done():
            self._visit.result()
            saves = self._journal.checkpoint is not self._saved_with
            self._saved_with = self._journal.checkpoint
            self._visit = self._thread.submit(self._visit_shards, saves)

    def finish(self) -> None:
        self._visit.result()
        self._visit_shards(saves=True)

    def close(self) -> None:
        self._replay.close()
        self._thread.shutdown()

    def _shards(self) -> list[Member]:
        with self._journal.lock:
            self._replay.use(self._journal.roster.addresses())
            return self._journal.roster.shards

    def _visit_shards(self, saves: bool) -> None:
        settings, journal = self._settings, self._journal
        saves &= self.restored and isinstance(settings, ReplaySettings)
        for index, shard in enumerate(self._shards()):
            with suppress(grpc.RpcError):
                state = self._replay.describe_one(index, _DESCRIBE_SECONDS)
                with journal.lock:
                    journal.shards[shard] = state
                if saves:
                    self._save(index, shard, until=state.tables[REPLAY].inserted)
        if saves:
            capacity = settings.shards * table_specs(settings)[-1].capacity
            self._segments.trim(capacity, settings.replay_memory)

    def _save(self, index: int, shard: Member, until: int) -> None:
        while (first := self._unsaved[shard]) < until:
            if not (page := self._replay.export(index, REPLAY, first)).keys:
                return
            self._segments.add(page.chunks)
            self._unsaved[shard] = page.keys[-1] + 1
