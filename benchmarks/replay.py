"""Steps a second through one shard in another process, with real Enduro chunks of 32 steps."""

import multiprocessing
import time

from common import record

from pacecar.core import chunk, hardware
from pacecar.core.access import Access
from pacecar.replay.client import ReplayClient
from pacecar.replay.shard import serve
from pacecar.replay.tables import TableSpec

ROLLOUT, PER_MESSAGE, SECONDS = 32, 16, 2
ACCESS = Access("benchmark")
SIZES = (10_000, 1_000_000)
TABLES = [
    TableSpec(f"{kind} {steps}", kind, steps // ROLLOUT)
    for kind in ("uniform", "prioritized")
    for steps in SIZES
]


def shard(pipe):
    server = serve(TABLES, 4 * 10**9, ACCESS)
    pipe.send(server.address)
    server.wait()


def enduro_chunks():
    from pacecar import algorithms, config
    from pacecar.actors.actor import Actor

    given = {"seed": 0, "actors": 1, "envs": PER_MESSAGE, "rollout": ROLLOUT}
    algorithm = algorithms.build(*config.resolve("ppo", None, None, given))
    algorithm.schedule(0)
    actor = Actor(algorithm, rank=0)
    return [actor.play(lambda: 0) for _ in range(6)][-1].chunks


def rate(message):
    began, messages = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        message()
        messages += 1
    return round(messages * PER_MESSAGE * ROLLOUT / (time.perf_counter() - began))


def measure(client, table, chunks):
    for _ in range(table.capacity // PER_MESSAGE):
        client.insert(0, [table.name], chunks)
    return {
        "inserts": rate(lambda: client.insert(0, [table.name], chunks)),
        "decoded_samples": rate(
            lambda: chunk.decode(client.sample(table.name, PER_MESSAGE).chunks)
        ),
    }


if __name__ == "__main__":
    hardware.keep_freed_memory()  # as a learner does
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=shard, args=[theirs], daemon=True).start()
    chunks, client = enduro_chunks(), ReplayClient([ours.recv()], ACCESS)
    result = {table.name: measure(client, table, chunks) for table in TABLES}
    result["bytes_a_step"] = round(sum(map(len, chunks)) / (PER_MESSAGE * ROLLOUT))
    print(result)
    record("replay", result)
