"""The replay service, through real gRPC shards."""

import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import grpc
import numpy as np
import pytest
from helpers import eventually
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from pacecar.core import rpc
from pacecar.core.access import Access
from pacecar.replay import shard
from pacecar.replay.client import ReplayClient, Sample
from pacecar.replay.prefetch import prefetch
from pacecar.replay.shard import BOOKKEEPING_BYTES
from pacecar.replay.tables import Prioritized, Stored, TableSpec

TABLES = [
    TableSpec("queue", "queue", 8),
    TableSpec("uniform", "uniform", 30),
    TableSpec("prioritized", "prioritized", 30, exponent=0.5),
]


@pytest.fixture
def service():
    with ExitStack() as stack:

        def start(shards=1, max_bytes=10**8, token="secret"):
            servers = [
                shard.serve(TABLES, max_bytes, Access("secret"), seed) for seed in range(shards)
            ]
            for server in servers:
                stack.callback(server.close)
            client = ReplayClient([server.address for server in servers], Access(token), seed=0)
            return stack.enter_context(closing(client))

        yield start


@contextmanager
def status(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == getattr(grpc.StatusCode, code)
    assert text in caught.value.details()


def numbered(numbers, size=4):
    return [number.to_bytes(size) for number in numbers]


def numbers(chunks):
    return [int.from_bytes(each) for each in chunks]


def follows(sample, probabilities):
    drawn = numbers(sample.chunks)
    np.testing.assert_allclose(sample.probabilities, probabilities[drawn])
    counts = np.bincount(drawn, minlength=len(probabilities))
    assert chisquare(counts, probabilities * len(drawn)).pvalue > 0.001


def test_readers_take_their_shares_of_a_ticket_and_a_retried_insert_is_stored_once(service):
    replay = service()
    for ticket, items in ((1, [10, 11]), (0, [0, 1]), (1, [10, 11]), (2, [20, 21])):
        replay.insert(0, ["queue", "uniform"], numbered(items), ticket)
    with status("NOT_FOUND", "ticket 7"):
        replay.take("queue", [[0, 7]])
    shares = [numbers(replay.take("queue", [[0, 1]], part, parts=2)) for part in (0, 1)]
    assert shares == [[0, 10], [1, 11]]
    replay.insert(0, ["queue", "uniform"], numbered([0, 1]), ticket=0)  # a very late retry
    tables = replay.describe()[0].tables
    assert (tables["queue"].size, tables["uniform"].size) == (2, 6)


def test_what_no_one_will_take_is_evicted_and_makes_room(service):
    replay = service()
    replay.insert(0, ["queue"], numbered(range(6)), ticket=3)
    replay.insert(0, ["queue"], numbered([6, 7]), ticket=4)
    replay.insert(0, ["queue"], numbered([8]), ticket=5, floor=4, timeout=30)
    replay.insert(0, ["queue"], numbered([99]), ticket=2)
    assert numbers(replay.pop(0, "queue", 3)) == [6, 7, 8]
    (state,) = replay.describe()
    assert (state.tables["queue"].evicted, state.stored_bytes) == (6, 0)


def test_export_gives_what_is_still_held_from_a_key_on(service):
    replay = service()
    replay.insert(0, ["uniform"], numbered(range(40)))
    for first, expected in ((0, range(10, 40)), (37, range(37, 40)), (40, ())):
        page = replay.export(0, "uniform", first)
        assert numbers(page.chunks) == list(page.keys) == list(expected)


def test_every_chunk_of_a_queue_is_delivered_once_under_concurrency(service):
    replay = service(shards=2)

    def write(writer):
        for first in range(writer * 300, (writer + 1) * 300, 3):
            replay.insert(first % 2, ["queue"], numbered(range(first, first + 3)), timeout=60)

    def read(reader):
        return [each for _ in range(150) for each in replay.pop(reader % 2, "queue", 2, 60)]

    with ThreadPoolExecutor(12) as pool:
        writes, reads = pool.map(write, range(6)), pool.map(read, range(6))
        assert sorted(numbers(each for taken in reads for each in taken)) == list(range(1800))
        list(writes)
    assert [state.stored_bytes for state in replay.describe()] == [0, 0]


def test_a_full_queue_holds_writers_back_and_a_call_that_gave_up_leaves_no_trace(service):
    replay = service()
    with status("DEADLINE_EXCEEDED"):
        replay.pop(0, "queue", 1, timeout=0.2)
    time.sleep(0.2)
    replay.insert(0, ["queue"], numbered(range(8)))
    with status("DEADLINE_EXCEEDED"):
        replay.insert(0, ["uniform", "queue"], numbered([99]), timeout=0.2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(replay.insert, 0, ["queue"], numbered([8]))
        time.sleep(0.2)
        assert not waiting.done()
        assert numbers(replay.pop(0, "queue", 1)) == [0]
    assert numbers(replay.pop(0, "queue", 8)) == list(range(1, 9))
    assert replay.describe()[0].tables["uniform"].size == 0


def test_uniform_sampling_is_uniform_across_shards_of_unequal_size(service):
    replay = service(shards=3)
    replay.insert(0, ["uniform"], numbered(range(2)))
    replay.insert(2, ["uniform"], numbered([99] * 7 + list(range(2, 32))))  # evicts the seven
    follows(replay.sample("uniform", 20_000), np.full(32, 1 / 32))


def test_prioritized_sampling_follows_priorities_across_shards_of_unequal_size(service):
    replay = service(shards=2)
    replay.insert(0, ["prioritized"], numbered(range(3)))
    replay.insert(1, ["prioritized"], numbered([99] * 7 + list(range(3, 33))))
    priorities = np.random.default_rng(0).uniform(0.5, 20, 33) * np.repeat([9, 1], [3, 30])
    sample = replay.sample("prioritized", 2000)
    replay.prioritize("prioritized", sample, priorities[numbers(sample.chunks)])
    follows(replay.sample("prioritized", 20_000), priorities**0.5 / (priorities**0.5).sum())


@given(
    st.integers(1, 9),
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 40), st.floats(1e-6, 1e6))),
)
def test_a_prioritized_table_matches_a_plain_model(capacity, operations):
    table = Prioritized(TableSpec("t", "prioritized", capacity, 1), np.random.default_rng(0))
    model, highest, inserted = {}, 1.0, 0
    for count, key, priority in operations:
        keys = range(inserted, inserted := inserted + count)
        table.insert([Stored(each.to_bytes(4), 1) for each in keys], ticket=None)
        model = dict([*model.items(), *((each, highest) for each in keys)][-capacity:])
        table.prioritize(np.array([key], np.uint64), np.array([priority]))
        if key in model:
            model[key], highest = priority, max(highest, priority)
        assert table.mass == pytest.approx(sum(model.values()))
        if model:
            draw = table.sample(20)
            assert numbers(each.chunk for each in draw.stored) == draw.keys
            assert draw.masses == [model[each] for each in draw.keys]


def test_tables_share_one_stored_chunk(service):
    replay = service()
    replay.insert(0, ["queue", "uniform", "prioritized"], [bytes(1000)])
    assert replay.pop(0, "queue", 1) == replay.sample("uniform", 1).chunks == [bytes(1000)]
    assert replay.describe()[0].stored_bytes == 1000 + BOOKKEEPING_BYTES


def test_the_memory_bound_evicts_replay_and_never_a_queued_chunk(service):
    bound = 5 * (1000 + BOOKKEEPING_BYTES)
    replay = service(max_bytes=bound)
    replay.insert(0, ["queue"], numbered([0, 1], 1000))
    for number in range(2, 20):
        replay.insert(0, ["uniform", "prioritized"], numbered([number], 1000))
        assert replay.describe()[0].stored_bytes <= bound
    assert Counter(numbers(replay.sample("prioritized", 100).chunks)).keys() == {17, 18, 19}
    replay.insert(0, ["queue"], numbered([2, 3, 4], 1000))
    with status("DEADLINE_EXCEEDED"):
        replay.insert(0, ["queue"], numbered([5], 1000), timeout=0.2)
    assert numbers(replay.pop(0, "queue", 5)) == [0, 1, 2, 3, 4]


def test_bad_requests_are_refused_and_the_shard_keeps_serving(service):
    replay = service(max_bytes=10_000)
    one = Sample([b""], np.ones(1), np.array(list(replay._links)), np.zeros(1, int))
    with status("NOT_FOUND", "did you mean 'queue'"):
        replay.insert(0, ["qeue"], [b"x"])
    for reason, call in {
        "must name a table": lambda: replay.insert(0, [], [b"x"]),
        "can never fit": lambda: replay.insert(0, ["uniform"], [bytes(10_000)]),
        "holds only 8": lambda: replay.pop(0, "queue", 9),
        "at most 65536": lambda: replay.pop(0, "uniform", 10**6),
        "not for a uniform table": lambda: replay.prioritize("uniform", one, np.ones(1)),
        "above 0": lambda: replay.prioritize("prioritized", one, np.array([np.nan])),
    }.items():
        with status("INVALID_ARGUMENT", reason):
            call()
    replay.insert(0, ["queue"], [b"x"])
    assert replay.pop(0, "queue", 1) == [b"x"]


def test_a_shard_wants_its_token(service):
    with status("UNAUTHENTICATED"):
        service(token="guess").describe()


def test_a_malformed_or_oversized_message_is_refused_and_the_shard_keeps_serving(monkeypatch):
    access = Access.generate()
    monkeypatch.setattr(rpc, "_SERVER_OPTIONS", [("grpc.max_receive_message_length", 1000)])
    with (
        closing(shard.serve(TABLES, 10**6, access)) as server,
        rpc.connect(server.address, access) as channel,
    ):
        insert = channel.unary_unary("/pacecar.replay.Replay/Insert")
        with status("INTERNAL", "deserializing"):
            insert(b"\xff\xff\xff", metadata=access.metadata)
        with status("RESOURCE_EXHAUSTED"):
            insert(bytes(2000), metadata=access.metadata)
        with status("UNAUTHENTICATED"):
            insert(bytes(500))
        assert ReplayClient([server.address], access).describe()[0].stored_bytes == 0


def test_with_tls_a_shard_talks_only_to_those_who_have_its_certificate():
    access = Access.generate(tls=True)
    with closing(shard.serve(TABLES, 10**6, access)) as server:
        for certificate in (b"", Access.generate(tls=True).certificate):
            with status("UNAVAILABLE"):
                ReplayClient([server.address], Access(access.token, certificate)).describe()
        client = ReplayClient([server.address], Access(access.token, access.certificate))
        client.insert(0, ["queue"], [b"x"])
        assert client.pop(0, "queue", 1) == [b"x"]


def test_a_shard_imports_neither_torch_nor_ray():
    code = "import sys, pacecar.cluster.host; sys.exit(bool({'torch', 'ray'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_prefetch_works_one_item_ahead_and_passes_errors_on():
    fetched = []

    def source():
        for item in (1, 2, 3):
            fetched.append(item)
            yield item
        raise KeyError

    items = prefetch(source())
    assert next(items) == 1
    eventually(lambda: len(fetched) > 1)
    assert fetched == [1, 2]
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(KeyError):
        next(items)
