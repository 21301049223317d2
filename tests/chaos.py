"""A run on three hosts, harmed again and again in an order that a seed decides."""

import json
import time
from random import Random

from clusters import Cluster
from helpers import eventually
from hosts import Network

ROLES = ("actor", "shard", "learner", "relay")
FAULTS = (
    *(f"{harm} {role}" for harm in ("kill", "freeze") for role in ROLES),
    "restart Redis",
    "short partition",
    "long partition",  # longer than silence_timeout, so whatever is on the host gets replaced
)
_PARTITION_SECONDS = {"short": 4, "long": 13}


def schedule(count, seed):
    """Every kind of fault comes once before any comes again."""
    random = Random(seed)
    return [fault for _ in range(count) for fault in random.sample(FAULTS, len(FAULTS))][:count]


def endure(options, faults, seed, games):
    """Train with these options through these faults. Returns what came of it."""
    random, recoveries = Random(seed), []
    with Network() as network:
        cluster = Cluster(network)
        workers = [cluster.join(name) for name in ("first", "second")]
        cluster.train(*options, "--actors", 2, "--seed", seed, "--set", "checkpoint_every=5")
        cluster.await_learning()
        for fault in faults:
            began = _inflict(cluster, fault, random, workers)
            cluster.await_learning()
            recoveries.append((fault, round(time.monotonic() - began, 1)))
        status = cluster.command.wait()
        evaluation = cluster.head.run("pacecar", "eval", "run", "--games", games, "--json")
        eventually(lambda: not [*leftovers(workers)], seconds=30)
        return {
            "status": status,
            "log": cluster.log,
            "summary": cluster.run.summary,
            "episodes": cluster.run.episodes,
            "mean": json.loads(evaluation.stdout)["mean"],
            "recoveries": recoveries,
        }


def _inflict(cluster, fault, random, workers):
    """Returns the time from which the run is free to recover."""
    how, what = fault.split()
    if what == "Redis":
        cluster.kill_redis()
        time.sleep(random.uniform(0, 3))
        cluster.start_redis()
    elif what == "partition":
        host = random.choice(workers)
        host.cut()
        time.sleep(_PARTITION_SECONDS[how])
        host.heal()
    else:
        processes = eventually(
            lambda: [each for each in cluster.summary()["processes"] if what in each["name"]]
        )
        victim = random.choice(sorted(processes, key=lambda each: each["name"]))
        signal = {"kill": "KILL", "freeze": "STOP"}[how]
        cluster.host_at(victim["host"]).run("sh", "-c", f"kill -{signal} {victim['pid']}")
        began = time.monotonic()
        eventually(lambda: victim not in cluster.summary()["processes"])
        return began
    return time.monotonic()


def leftovers(hosts):
    for host in hosts:
        yield from (line for line in host.processes().values() if ".play" in line)
        yield from host.path("/dev/shm").glob("pacecar-*")
