"""Weights for the actors of one machine, through a file in shared memory."""

import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STAMP = struct.Struct("<QQ")
_POLL_SECONDS = 0.002


class Stamp(NamedTuple):
    """A learner that returns to a checkpoint begins a new term, so it is still the newest."""

    term: int = 0
    version: int = -1


def publish(path: Path, stamp: Stamp, packed: bytes) -> None:
    """Replace the file whole, so that neither side ever waits for the other."""
    partial = path.with_suffix(f".{stamp.term}")
    with partial.open("wb") as file:
        file.writelines((_STAMP.pack(*stamp), packed))
    partial.replace(path)


def stamp_of(path: Path) -> Stamp:
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        return Stamp(*_STAMP.unpack(file.read(_STAMP.size)))
    return Stamp()


class Subscription:
    """Calls `load` with any weights that are newer than the last."""

    def __init__(self, path: Path, load: Callable[[bytes], object]) -> None:
        self._path, self._load = path, load
        self._stamp = Stamp()

    def refresh(self) -> int:
        """Returns the version that is loaded now, or -1 before the first."""
        with suppress(FileNotFoundError), self._path.open("rb", buffering=0) as file:
            if (stamp := Stamp(*_STAMP.unpack(file.read(_STAMP.size)))) > self._stamp:
                self._load(file.read())
                self._stamp = stamp
        return self._stamp.version

    def await_version(self, version: int, seconds: float) -> None:
        """Through Redis, weights may arrive after the news of them."""
        until = time.monotonic() + seconds
        while self.refresh() < version and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)
