"""Seconds from the command until PPO's last 20 training games average a score.

pacecar has its defaults, and Stable-Baselines3 its zoo's settings. The peer is stopped once it has
taken PATIENCE times as long, so its time may be only a lower bound.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import NamedTuple

from common import PACECAR, judge, peer, seconds_to


class Race(NamedTuple):
    options: str
    score: float
    seeds: tuple[int, ...]
    target: float
    """How many times as long the peer should take."""


PATIENCE = 5
RACES = {
    "enduro": Race("--steps 10M", 200, (201,), 5),
    "cartpole": Race("--env CartPole-v1 --steps 100k", 475, (101, 102, 103, 104, 105), 1),
}


def ours(race, seed):
    with tempfile.TemporaryDirectory() as out:
        options = *race.options.split(), "--device", "cpu", "--seed", str(seed), "--out", out
        with subprocess.Popen([*PACECAR, "train", "ppo", *options], stdout=sys.stderr) as command:
            while command.poll() is None and not seconds_to(out, race.score):
                time.sleep(2)
            command.terminate()
        return seconds_to(out, race.score) or sys.exit(f"seed {seed} never reached {race.score}")


def measure(name):
    race, runs = RACES[name], []
    for seed in race.seeds:
        seconds = ours(race, seed)
        theirs = peer("sb3", "race", name, race.score, seed, PATIENCE * seconds, time.time())
        runs.append({"seed": seed, "seconds": seconds, "sb3": theirs})
        print(runs[-1], flush=True)
    ratio = median(run["sb3"]["seconds"] / run["seconds"] for run in runs)
    return judge(f"race-{name}", {"runs": runs, "ratio": round(ratio, 2)}, ratio >= race.target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="+", choices=RACES)
    met = [measure(name) for name in parser.parse_args().races]
    sys.exit(not all(met))
