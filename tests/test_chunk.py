from contextlib import suppress

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from pacecar.core import chunk
from pacecar.core.chunk import ChunkError, Chunks


@st.composite
def batches(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, steps, stack, pool = (draw(st.integers(1, top)) for top in (4, 6, 4, 30))
    dtype = draw(st.sampled_from([np.uint8, np.float32]))
    frames = rng.integers(255, size=(pool, *draw(array_shapes(max_side=4)))).astype(dtype)
    fields = {
        "stacks": rng.integers(pool, size=(rows, steps, stack)),
        "burn_in_stacks": rng.integers(pool, size=(rows, draw(st.integers(0, 2)), stack)),
        "reward": rng.normal(size=(rows, steps)).astype(np.float32),
        "terminated": rng.random((rows, steps)) < 0.5,
        "a user's: field": rng.normal(size=(rows, 2)).astype(np.float16),
        "version": rng.integers(2**40, size=rows),
    }
    return Chunks(fields, frames)


@given(batches(), st.data())
def test_any_selection_of_chunks_decodes_to_what_was_encoded(original, data):
    encoded = chunk.encode(original)
    rows = data.draw(st.lists(st.integers(0, len(encoded) - 1), min_size=1, max_size=6))
    decoded = chunk.decode([encoded[row] for row in rows], threads=data.draw(st.integers(1, 4)))
    for name, field in original.fields.items():
        expected, actual = field[rows], decoded.fields[name]
        if name.endswith("stacks"):
            expected, actual = original.frames[expected], decoded.frames[actual]
        np.testing.assert_array_equal(actual, expected, strict=True)


@given(batches(), st.data())
def test_damage_in_transit_never_gives_other_contents(original, data):
    intact = chunk.encode(original)[0]
    damaged = bytearray(intact)
    damaged[data.draw(st.integers(0, len(intact) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        decoded = chunk.decode([bytes(damaged)])
    except ChunkError:
        return
    np.testing.assert_equal(decoded, chunk.decode([intact]))


@given(batches(), st.integers(0, 3))
def test_damage_is_noticed_in_every_threads_share(original, place):
    chunks = chunk.encode(original)[:1] * 4
    chunks[place] = chunks[place][:-1] + bytes([chunks[place][-1] ^ 1])
    with pytest.raises(ChunkError):
        chunk.decode(chunks, threads=3)


@given(batches(), st.data())
def test_a_chunk_that_lacks_its_end_is_refused(original, data):
    body = zstandard.decompress(chunk.encode(original)[0])
    with pytest.raises(ChunkError):
        chunk.decode([zstandard.compress(body[: data.draw(st.integers(0, len(body) - 1))])])


@given(batches(), st.data())
def test_a_chunk_that_is_cut_short_never_gives_other_contents(original, data):
    intact = chunk.encode(original)[0]
    with suppress(ChunkError):
        decoded = chunk.decode([intact, intact[: data.draw(st.integers(0, len(intact) - 1))]])
        np.testing.assert_equal(decoded, chunk.decode([intact, intact]))


@given(st.binary(max_size=60), st.booleans())
def test_arbitrary_bytes_are_refused(garbage, compressed):
    with pytest.raises(ChunkError):
        chunk.decode([zstandard.compress(garbage) if compressed else garbage])


def test_a_chunk_cannot_unpack_beyond_the_limit(monkeypatch):
    (encoded,) = chunk.encode(Chunks({"x": np.zeros((1, 5000))}, np.zeros((1, 1))))
    monkeypatch.setattr(chunk, "MAX_CHUNK_BYTES", 10_000)
    with pytest.raises(ChunkError, match="at most 10000 bytes"):
        chunk.decode([encoded])
