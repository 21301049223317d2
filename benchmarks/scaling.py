"""What a chunk costs the shards, the driver and Redis, from 32 to 256 actors. Needs redis-server.

First each actor plays at one pace, slow enough for two cores to carry 256 of them. The targets: no
cost per chunk grows by more than half, and each machine fetches a version once. Then the smallest
and the largest run go flat out, which shows what a busy shard or driver can take.
"""

import math
import resource
import sys
import time
from contextlib import closing

import rig
from common import TESTS, judge

SECONDS = 8
PACE = 256  # steps a second
SIZES = [(32, 1, 1), (32, 1, 4), (64, 2, 4), (128, 4, 4), (256, 8, 4), (256, 8, 8)]


def measure(server, actors, shards, machines, rate):
    def counters():
        return run.cpu_seconds() | {
            "chunks": run.journal.ledger.produced / 32,
            "versions": server.client.info("commandstats")["cmdstat_xadd"]["calls"],
            "sent": server.client.info("stats")["total_net_output_bytes"],
            "redis": sum(server.client.info("cpu")[f"used_cpu_{kind}"] for kind in ("sys", "user")),
        }

    sizes = {"actors": actors, "shards": shards}
    with rig.running("ppo", sizes, machines, server.url, rate=rate) as run:
        before = counters()
        time.sleep(SECONDS)
        spent = {name: value - before[name] for name, value in counters().items()}
        weights = len(run.journal.checkpoint.policy)
    row = {
        "actors": actors,
        "shards": shards,
        "machines": machines,
        "steps_per_second": round(32 * spent["chunks"] / SECONDS),
        "microseconds_a_chunk": {
            kind: round(1e6 * spent[kind] / spent["chunks"]) for kind in ("shards", "driver")
        },
        "weights_bytes": weights,
        "copies_a_version": round(spent["sent"] / spent["versions"] / weights, 2),
        "redis_milliseconds_a_version": round(1e3 * spent["redis"] / spent["versions"], 1),
    }
    print(row, flush=True)
    return row


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    from live import RedisServer

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with closing(RedisServer()) as server:
        rows = [measure(server, *size, PACE) for size in SIZES]
        flat_out = [measure(server, *size, math.inf) for size in (SIZES[0], SIZES[-2])]
    smallest = rows[0]["microseconds_a_chunk"]
    flat = all(row["microseconds_a_chunk"][k] < 1.5 * smallest[k] for row in rows for k in smallest)
    # A version that is on its way when the count starts or stops may add one to either side.
    once = all(row["copies_a_version"] < 1.2 * row["machines"] for row in rows + flat_out)
    sys.exit(not judge("scaling", {"paced": rows, "flat_out": flat_out}, flat and once))
