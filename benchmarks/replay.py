"""One shard beside one Reverb server, each in a process of its own, with real Enduro chunks.

Inserts include compressing, and samples decoding. The targets are 3 times Reverb's samples, with
inserts no slower, in half the memory.
"""

import itertools
import multiprocessing
import sys
import tempfile
from contextlib import closing
from statistics import median

import numpy as np
import psutil
from common import judge, peer
from peers.timing import rate

from pacecar.core import chunk, hardware
from pacecar.core.access import Access
from pacecar.replay.client import ReplayClient
from pacecar.replay.shard import serve
from pacecar.replay.tables import TableSpec

ROLLOUT, BATCH, SECONDS, REPEATS = 32, 64, 2, 3
COMPARED_SIZE, OTHER_SIZES = 200_000, (10_000, 1_000_000)
ACCESS, THREADS = Access("benchmark"), hardware.usable_cores()


def shard(pipe, table):
    server = serve([table], 4 * 10**9, ACCESS)
    pipe.send(server.address)
    server.wait()


def enduro_chunks():
    from pacecar import algorithms, config
    from pacecar.actors.actor import Actor

    given = {"seed": 0, "actors": 1, "envs": 8, "rollout": ROLLOUT}
    algorithm = algorithms.build(*config.resolve("ppo", None, None, given))
    algorithm.schedule(0)
    actor = Actor(algorithm, rank=0)
    rounds = [actor.play(lambda: 0).chunks for _ in range(3 * BATCH // 8)]
    return chunk.decode([each for chunks in rounds[2::3] for each in chunks])


def ours(played, kind, steps):
    table, context = TableSpec(kind, kind, steps // ROLLOUT), multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=shard, args=[there, table], daemon=True)
    process.start()
    with closing(ReplayClient([here.recv()], ACCESS)) as client:
        memory, encoded = psutil.Process(process.pid), chunk.encode(played)
        empty = memory.memory_info().rss
        for _ in range(table.capacity // BATCH):
            client.insert(0, [kind], encoded)
        result = {"bytes_a_step": round((memory.memory_info().rss - empty) / steps)}
        work = {
            "inserts": lambda: client.insert(0, [kind], chunk.encode(played)),
            "decoded_samples": lambda: chunk.decode(client.sample(kind, BATCH).chunks, THREADS),
        }
        result |= {name: rate(call, BATCH * ROLLOUT, SECONDS) for name, call in work.items()}
    process.kill()
    return result


def reverb(played):
    """It is given each step's one new frame, action and reward: less than a chunk holds."""
    steps = {name: played.fields[name] for name in ("action", "reward")}
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, frame=played.frames[played.fields["stacks"][..., -1]], **steps)
        return peer("reverb", file.name, COMPARED_SIZE, BATCH, SECONDS)


def main():
    hardware.keep_freed_memory()  # as a learner does
    played = enduro_chunks()
    rounds = [
        {"pacecar": ours(played, "uniform", COMPARED_SIZE), "reverb": reverb(played)}
        for _ in range(REPEATS)
    ]
    ratios = {
        name: round(median(each["pacecar"][name] / each["reverb"][name] for each in rounds), 2)
        for name in rounds[0]["pacecar"]
    }
    tables = itertools.product(("uniform", "prioritized"), OTHER_SIZES)
    others = {f"{kind} {steps}": ours(played, kind, steps) for kind, steps in tables}
    print(*rounds, ratios, *others.items(), sep="\n")
    met = ratios["decoded_samples"] >= 3 and ratios["inserts"] >= 1 >= 2 * ratios["bytes_a_step"]
    return judge("replay", {"rounds": rounds, "ratios": ratios, "others": others}, met)


if __name__ == "__main__":
    sys.exit(not main())
