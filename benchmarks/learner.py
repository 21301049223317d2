"""Steps a second that one A3C learner consumes, fed real Enduro frames by real shards.

It trains the paper's CNN, in one pass. The target, for a GPU, is 100,000. With `--device cpu` the
command only shows that it works.
"""

import argparse
import sys
import time

import rig
from common import judge

from pacecar.core.settings import NATURE_CNN

TARGET, SECONDS = 100_000, 20

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--actors", type=int, default=64, help="a batch is 256 steps for each")
    parser.add_argument("--minibatch", type=int, default=4096)
    given = vars(parser.parse_args()) | NATURE_CNN | {"shards": 4, "rollout": 32}
    with rig.running("a3c", given, machines=min(4, given["actors"]), learns=True) as run:
        before = run.journal.ledger.consumed
        time.sleep(SECONDS)
        rate = (run.journal.ledger.consumed - before) / SECONDS
        result = {"steps_per_second": rate, "time_spent": run.journal.pace.time_spent()}
        result |= {"settings": given, **run.journal.about}
    print(result)
    sys.exit(given["device"] == "cuda" and not judge("learner", result, rate >= TARGET))
