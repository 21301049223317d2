"""What the peers' scripts share. Each runs in its peer's environment, and prints a line of JSON."""

import argparse
import json
import time
from importlib.metadata import version


def arguments(workloads, variants):
    parser = argparse.ArgumentParser()
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("variant", choices=variants)
    parser.add_argument("seconds", type=float)
    return parser.parse_args()


def report(result, *packages):
    print(json.dumps(result | {"versions": {name: version(name) for name in packages}}))


class Updates:
    """The rate from the first update to the last, which is how pacecar counts its own."""

    def __init__(self, seconds):
        self._seconds, self._marks = seconds, []

    def note(self, steps):
        """Call after each batch's updates. Returns whether there has been time enough."""
        self._marks.append((time.monotonic(), steps))
        return self._marks[-1][0] - self._marks[0][0] >= self._seconds

    def report(self, *packages):
        (began, first), (ended, last) = self._marks[0], self._marks[-1]
        report({"steps_per_second": (last - first) / (ended - began)}, *packages, "torch")


def rate(work, steps, seconds):
    """Steps a second, if each call of `work` is so many."""
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        work()
        calls += 1
    return round(calls * steps / (time.perf_counter() - began))
