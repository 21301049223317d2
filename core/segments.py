"""A run's saved replay contents: files of chunks that are only ever added or deleted."""

import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from pacecar.core.files import replace_file

log = logging.getLogger(__name__)


class Segments:
    """A file is named NUMBER-CHUNKS-CHECKSUM, and belongs to no shard in particular."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, chunks: Sequence[bytes]) -> None:
        joined = np.frombuffer(b"".join(chunks), np.uint8)
        ends = np.cumsum([len(each) for each in chunks])
        contents = safetensors.numpy.save({"chunks": joined, "ends": ends})
        number = max((_numbers(path)[0] for path in self._oldest_first()), default=0) + 1
        self._folder.mkdir(exist_ok=True)
        name = f"{number:08}-{len(chunks)}-{_checksum(contents)}.safetensors"
        replace_file(self._folder / name, contents)

    def trim(self, chunks: int, size: int) -> None:
        """Delete all but the newest segments that make up this many chunks, or bytes."""
        for path in reversed(self._oldest_first()):
            if chunks <= 0 or size <= 0:
                path.unlink()
            else:
                chunks, size = chunks - _numbers(path)[1], size - path.stat().st_size
        for partial in self._folder.glob(".*.partial"):
            partial.unlink()

    def __iter__(self) -> Iterator[list[bytes]]:
        """The chunks of each intact segment, oldest first."""
        for path in self._oldest_first():
            contents = path.read_bytes()
            if not path.stem.endswith(_checksum(contents)):
                log.warning("replay segment %s is damaged; going on without it", path)
                continue
            arrays = safetensors.numpy.load(contents)
            bounds = itertools.pairwise([0, *arrays["ends"].tolist()])
            yield [arrays["chunks"][begin:end].tobytes() for begin, end in bounds]

    def _oldest_first(self) -> list[Path]:
        return sorted(self._folder.glob(f"{'[0-9]' * 8}-[0-9]*-*.safetensors"))


def _numbers(path: Path) -> tuple[int, int]:
    number, chunks, *_ = path.name.split("-")
    return int(number), int(chunks)


def _checksum(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]
