"""The chunk: a fixed run of steps from one environment, compressed once by its actor.

A chunk is one zstd frame around

    uint32 header length | JSON header | one packed record | frames

The header lists the record's fields and the frames' shape. It is the same for all chunks of a run,
so a batch of them decodes with one `frombuffer`. Each frame is stored once, and fields whose
names end in `stacks` refer to frames by index. docs/architecture.md lists the fields.
"""

import json
import math
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import zstandard

MAX_CHUNK_BYTES = 2**28
"""No chunk unpacks to more than this."""

_LENGTH = struct.Struct("<I")
_MAX_HEADER_BYTES = 2**16
_HASTIEST = -1000  # zstd's level for a gradient, which level 1 takes ten times as long to halve


class ChunkError(ValueError):
    """The bytes are not a chunk."""


class Chunks(NamedTuple):
    """Chunks side by side: each field has a row a chunk, and stacks index the joined `frames`."""

    fields: dict[str, np.ndarray]
    frames: np.ndarray


def encode(chunks: Chunks) -> list[bytes]:
    """One chunk for each row, holding the frames that its stacks use (all, if it has no stacks)."""
    fields, frames = chunks
    stacked = [name for name in fields if name.endswith("stacks")]
    layout = [
        (name, "<i4" if name in stacked else rows.dtype.str, rows.shape[1:])
        for name, rows in fields.items()
    ]
    header = json.dumps({"record": layout, "frame": (frames.dtype.str, frames.shape[1:])}).encode()
    records = np.empty(len(next(iter(fields.values()))), _layout(header)[0])
    for name, rows in fields.items():
        records[name] = rows

    compressor = zstandard.ZstdCompressor(1 if stacked else _HASTIEST, write_checksum=True)
    prefix, encoded = _LENGTH.pack(len(header)) + header, []
    for record in records:
        own = frames
        if stacked:
            used = np.unique(np.concatenate([record[name].ravel() for name in stacked]))
            own = frames.take(used, axis=0)
            for name in stacked:
                record[name] = used.searchsorted(record[name])
        encoded.append(compressor.compress(b"".join((prefix, record.tobytes(), own.tobytes()))))
    return encoded


def decode(chunks: Sequence[bytes], threads: int = 1) -> Chunks:
    """Join chunks that share one layout."""
    try:
        return _join(*_unpack(chunks, threads))
    except (
        ValueError,
        TypeError,
        KeyError,
        RecursionError,
        struct.error,
        zstandard.ZstdError,
    ) as error:
        raise ChunkError(f"malformed chunk: {error}") from error


def _unpack(chunks: Sequence[bytes], threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The records, the frames, and how many of those each chunk has. Frames are never copied."""
    sizes = np.array([zstandard.frame_content_size(chunk) for chunk in chunks])
    if sizes.min() < 0 or sizes.max() > MAX_CHUNK_BYTES:
        raise ValueError(f"it must state a size of at most {MAX_CHUNK_BYTES} bytes")
    first = zstandard.ZstdDecompressor().stream_reader(chunks[0])
    length = first.read(_LENGTH.size)
    prefix = length + first.read(min(_LENGTH.unpack(length)[0], _MAX_HEADER_BYTES))
    record, frame_dtype, frame_shape = _layout(prefix[_LENGTH.size :])

    frames_start = len(prefix) + record.itemsize
    frame_bytes = sizes - frames_start
    counts, spare = np.divmod(frame_bytes, max(1, math.prod(frame_shape) * frame_dtype.itemsize))
    if spare.any() or counts.min() < 0:
        raise ValueError("its size does not match the header")
    frames = np.empty(frame_bytes.sum(), np.uint8)
    places = [*zip(chunks, np.split(frames, frame_bytes.cumsum()[:-1]), strict=True)]

    def unpack_share(thread: int) -> bytes:
        decompressor, records = zstandard.ZstdDecompressor(), []
        begin, end = (len(places) * each // threads for each in (thread, thread + 1))
        for chunk, place in places[begin:end]:
            reader = decompressor.stream_reader(chunk)
            head = reader.read(frames_start)
            size = len(head) + (reader.readinto(place) if len(place) else 0)
            # Reading past the end is what checks the checksum.
            if not head.startswith(prefix) or size < frames_start + len(place) or reader.read(1):
                raise ValueError("its contents do not match the header")
            records.append(memoryview(head)[len(prefix) :])
        return b"".join(records)

    others = [_helpers().submit(unpack_share, thread) for thread in range(1, threads)]
    records = b"".join([unpack_share(0), *(share.result() for share in others)])
    joined = frames.view(frame_dtype).reshape(-1, *frame_shape)
    return np.frombuffer(records, record), joined, counts


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="decode")


def _join(records: np.ndarray, frames: np.ndarray, counts: np.ndarray) -> Chunks:
    fields = {name: records[name].copy() for name in records.dtype.names or ()}
    for name, stacks in fields.items():
        if name.endswith("stacks"):
            per_chunk = counts.reshape(-1, *[1] * (stacks.ndim - 1))
            if ((stacks < 0) | (stacks >= per_chunk)).any():
                raise ValueError(f"{name} refers to a frame that it does not hold")
            fields[name] = stacks + (per_chunk.cumsum(0) - per_chunk)
    return Chunks(fields, frames)


@lru_cache(maxsize=16)
def _layout(header: bytes) -> tuple[np.dtype[np.void], np.dtype[np.generic], tuple[int, ...]]:
    layout = json.loads(header)
    record = np.dtype([(name, dtype, tuple(shape)) for name, dtype, shape in layout["record"]])
    frame_dtype, frame_shape = layout["frame"]
    return record, np.dtype(frame_dtype), tuple(frame_shape)
