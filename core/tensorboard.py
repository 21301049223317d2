"""Scalars for TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter


class EventFile:
    """Each sitting has its own. Unlike `SummaryWriter` it has no thread to hide a full disk."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, None

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        if not scalars:
            return
        if not self._writer:
            self._folder.mkdir(exist_ok=True)
            self._writer = RecordWriter(f"{self._folder}/events.out.tfevents.{time.time():.6f}")
            self._write(Event(file_version="brain.Event:2"))
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, event: Event) -> None:
        assert self._writer
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()
