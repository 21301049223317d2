"""Where a role's time goes, and whether its work has hung."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_OWN_WORK = ("acting", "fetching", "learning", "evaluating")  # all else waits for someone


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._activity, self._progressed = "", 0.0

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        began = self._progressed = time.perf_counter()
        self._activity = activity
        yield
        self._activity = ""
        self._seconds[activity] += time.perf_counter() - began

    def tick(self, *_: object) -> None:
        """The work has moved on."""
        self._progressed = time.perf_counter()

    @property
    def stuck(self) -> float:
        return time.perf_counter() - self._progressed if self._activity in _OWN_WORK else 0

    def lap(self) -> dict[str, float]:
        seconds = dict(self._seconds)
        self._seconds.clear()
        return seconds
