"""How fast a sitting goes, and which stage limits it."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass

from pacecar.core.settings import Settings

_RECENT_SECONDS = 15

Times = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Progress:
    steps: int
    steps_per_second: float | None
    score: float | None
    fraction: float
    seconds_left: float | None
    limited_by: str | None


class Pace:
    def __init__(self, settings: Settings, time_limit: float | None) -> None:
        self.settings = settings
        """With the present number of actors."""
        self.limited_by: str | None = None
        """Of late."""
        self.time_limit = time_limit
        """The run's training seconds at which this sitting ends."""
        self.times: Times = defaultdict(float)
        """Seconds by role and activity, summed over the role's processes."""
        self._first: tuple[float, int] | None = None
        self._last = (0.0, 0)
        self._history: deque[tuple[float, int, Times]] = deque()

    def add_time(self, role: str, seconds: Mapping[str, float]) -> None:
        for activity, spent in seconds.items():
            self.times[role, activity] += spent

    def add_update(self, steps: int) -> None:
        """An update has just been made, and `steps` have been learned from."""
        self._last = (time.monotonic(), steps)
        self._first = self._first or self._last

    def overall_rate(self) -> float:
        """Steps a second from the first update to the last; 0 until there are two batches."""
        return self._rate_since(*self._first or self._last) or 0

    def time_spent(self) -> dict[str, float]:
        return {".".join(key): round(spent, 3) for key, spent in sorted(self.times.items())}

    def limiting_stage(self, since: Times | None = None) -> str | None:
        """The busiest stage. The others wait for it."""

        def spent(role: str, *activities: str) -> float:
            keys = [(role, activity) for activity in activities]
            total = sum(self.times.get(key, 0) - (since or {}).get(key, 0) for key in keys)
            parallel = role == "actor" and not self.settings.serial
            return total / (self.settings.actors if parallel else 1)

        busy = {
            "actors": spent("actor", "acting"),
            "replay": max(spent("actor", "inserting"), spent("learner", "fetching")),
            "learner": spent("learner", "learning", "saving"),
        }
        return max(busy, key=busy.__getitem__) if any(busy.values()) else None

    def progress(self, steps: int, training_seconds: float, score: float | None) -> Progress:
        """Call it regularly: the rate and the limiting stage are those of the latest calls."""
        history, settings = self._history, self.settings
        if self._first and not (history and history[-1][:2] == self._last):
            history.append((*self._last, dict(self.times)))
        while len(history) > 2 and history[-1][0] - history[1][0] > _RECENT_SECONDS:
            history.popleft()
        rate = self._rate_since(*history[0][:2]) if history else None

        fractions, left = [0.0], []
        if settings.steps:
            fractions.append(steps / settings.steps)
            left += [(settings.steps - steps) / rate] if rate else []
        if self.time_limit:
            fractions.append(training_seconds / self.time_limit)
            left.append(self.time_limit - training_seconds)
        self.limited_by = self.limiting_stage(history[0][2] if rate else None)
        seconds_left = max(0, min(left)) if left else None
        return Progress(steps, rate, score, min(1, max(fractions)), seconds_left, self.limited_by)

    def _rate_since(self, then: float, steps: int) -> float | None:
        now, steps_now = self._last
        return (steps_now - steps) / (now - then) if now > then else None
