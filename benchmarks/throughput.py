"""Steps a second beside the fastest peer's, on equal work, from the first update to the last.

Each peer first runs once in each of its arrangements. The fastest then alternates with pacecar,
and a ratio is the median over those rounds, since a shared machine's speed drifts.
"""

import argparse
import os
import sys
from statistics import median
from typing import NamedTuple

from common import judge, peer, summary, trained


class Workload(NamedTuple):
    options: str
    settings: str
    target: float
    peers: dict[str, tuple[str, ...]]
    """Each one's arrangements. The scripts under peers/ hold their side of the work."""


WORKLOADS = {
    "ppo": Workload(
        "ppo --preset sb3",
        "",
        2.5,
        {
            "sb3": ("one process", "subprocesses"),
            "sample_factory": ("serial", "asynchronous", "batched"),
            "rllib": ("two runners",),
        },
    ),
    "a3c": Workload(
        "a3c",
        "channels=[32,64,64] hidden=[512] envs=32 rollout=32 minibatch=256",
        2,
        {
            "sb3": ("subprocesses",),
            "sample_factory": ("asynchronous", "batched"),
            "rllib": ("one process",),
        },
    ),
    "lstm": Workload("ppo --preset sb3 --lstm", "", 2.5, {"sb3": ("one process", "subprocesses")}),
    "dpg": Workload(
        "dpg --env Pendulum-v1",
        "head_hidden=[400,300] minibatch=256 replay_ratio=256 replay_start=256 n_step=1 envs=1",
        2,
        {"sb3": ("one process", "one thread")},
    ),
}
PIPELINE_TARGET = 0.9


def ours(options, settings, seconds):
    assignments = [word for each in settings.split() for word in ("--set", each)]
    with trained(*options.split(), *assignments, "--device", "cpu", "--time", seconds) as run:
        return summary(run)


def rate(run):
    return round(run["steps_per_second"], 1)


def beside_peers(name, seconds, repeats):
    options, settings, target, peers = WORKLOADS[name]
    entrants = [(each, variant) for each, variants in peers.items() for variant in variants]
    trials = {entrant: peer(entrant[0], name, entrant[1], seconds) for entrant in entrants}
    fastest = max(trials, key=lambda entrant: rate(trials[entrant]))

    rounds = []
    for _ in range(repeats):
        default = ours(options, settings, seconds)
        rates = {
            "pacecar": rate(default),
            "peer": rate(peer(fastest[0], name, fastest[1], seconds)),
        }
        if "--env" not in options:  # only images are ever in bfloat16
            rates["float32"] = rate(ours(options, f"{settings} precision=float32", seconds))
        rounds.append(rates)
    ratios = {
        key: round(median(each[key] / each["peer"] for each in rounds), 2)
        for key in rates
        if key != "peer"
    }
    result = {
        "trials": {", ".join(entrant): rate(run) for entrant, run in trials.items()},
        "fastest": ", ".join(fastest),
        "rounds": rounds,
        "ratios": ratios,
    }
    print(result)
    result |= {key: default[key] for key in ("hardware", "versions")}
    result["peer_versions"] = {each: run["versions"] for (each, _), run in trials.items()}
    return judge(f"throughput-{name}", result, ratios["pacecar"] >= target)


def beside_serial(seconds, repeats):
    """A3C's defaults on two cores, beside twice what `--serial` does on one."""
    cores = sorted(os.sched_getaffinity(0))

    def on(count, options, precision):
        os.sched_setaffinity(0, cores[:count])
        try:
            return rate(ours(options, f"precision={precision}", seconds))
        finally:
            os.sched_setaffinity(0, cores)

    rounds = {
        precision: [
            {"pipeline": on(2, "a3c", precision), "serial": on(1, "a3c --serial", precision)}
            for _ in range(repeats)
        ]
        for precision in ("auto", "float32")
    }
    shares = {
        precision: round(median(each["pipeline"] / (2 * each["serial"]) for each in own), 2)
        for precision, own in rounds.items()
    }
    print(result := {"rounds": rounds, "shares": shares})
    return judge("throughput-pipeline", result, shares["auto"] >= PIPELINE_TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*WORKLOADS, "pipeline"])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    size = given.seconds, given.repeats
    met = [
        beside_serial(*size) if part == "pipeline" else beside_peers(part, *size)
        for part in given.parts
    ]
    sys.exit(not all(met))
