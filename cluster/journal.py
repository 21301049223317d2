"""The driver's account of a run. The folder, the display and Prometheus all read this one."""

import dataclasses
import threading
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.pace import Pace, Progress
from pacecar.core.checkpoints import FORMAT_VERSION, Checkpoint, Manifest
from pacecar.core.run_folder import EPISODES, EVALUATIONS, Run
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces

RECENT_GAMES = 20

_EPISODE_COLUMNS = ("step", "seconds", "score", "length")
_EVALUATION_COLUMNS = ("step", "seconds", "games", "mean", "std", "min", "max")


@dataclass
class Totals:
    """Over all of a run's sittings."""

    steps: int = 0
    steps_learned: int = 0
    steps_replayed: int = 0
    updates: int = 0
    games: int = 0
    seconds: float = 0
    training_seconds: float = 0

    @classmethod
    def of(cls, summary: dict[str, Any]) -> "Totals":
        return cls(**{field.name: summary[field.name] for field in dataclasses.fields(cls)})


class Journal:
    """Safe to call from any thread. Hold `lock` to read several figures as one."""

    def __init__(
        self,
        run: Run,
        settings: Settings,
        spaces: Spaces,
        totals: Totals,
        pace: Pace,
        started: float,
        machine: dict[str, Any],
    ) -> None:
        """`started` is when the command began, on the monotonic clock."""
        self._run, self._settings, self._spaces, self._machine = run, settings, spaces, machine
        self.lock = threading.RLock()
        self.totals, self._before, self._started = totals, dataclasses.replace(totals), started
        self.pace = pace
        self.lags: Counter[int] = Counter()
        self.metrics: dict[str, float] = {}
        self.evaluation: dict[str, float] = {}
        earlier = [game["score"] for game in run.episodes] if totals.games else []
        self._recent: deque[float] = deque(earlier, maxlen=RECENT_GAMES)
        self._began: float | None = None
        self._ended: float | None = None
        self._first_update: float | None = None
        self._episodes: list[dict[str, float]] = []
        self._evaluations: list[dict[str, float]] = []
        self._unwritten: dict[str, list[float]] = defaultdict(list)

    @property
    def seconds(self) -> float:
        return self._before.seconds + time.monotonic() - self._started

    @property
    def training_seconds(self) -> float:
        sitting = (self._ended or time.monotonic()) - self._began if self._began else 0
        return self._before.training_seconds + sitting

    @property
    def score(self) -> float | None:
        """The mean of the most recent games."""
        with self.lock:
            return fmean(self._recent) if self._recent else None

    def begin(self, standing: pb.Standing) -> None:
        self.totals.updates, self.totals.steps_learned = standing.updates, standing.steps

    def start_clock(self) -> None:
        """Training time runs from the first call."""
        self._began = self._began or time.monotonic()

    def stop_clock(self) -> None:
        self._ended = self._ended or time.monotonic()

    def add_round(self, report: pb.Round) -> None:
        with self.lock:
            for game in report.games:
                row = (
                    self.totals.steps + game.offset,
                    round(self.seconds, 3),
                    game.score,
                    game.length,
                )
                self._episodes.append(dict(zip(_EPISODE_COLUMNS, row, strict=True)))
                self._recent.append(game.score)
            self.totals.games += len(report.games)
            self.totals.steps += self._settings.round_steps
            self.pace.add_time("actor", report.seconds)

    def add_lesson(self, lesson: pb.Lesson) -> None:
        with self.lock:
            self.totals.steps_learned += self._settings.batch_steps
            self.totals.steps_replayed += lesson.replayed_steps
            if lesson.updates > self.totals.updates:
                self.totals.updates = lesson.updates
                self._first_update = self._first_update or self.seconds - self._before.seconds
                self.pace.add_update(self.totals.steps_learned)
            self.pace.add_time("learner", lesson.seconds)
            self.lags.update(lesson.lags)
            self.metrics.update(lesson.metrics)
            for name, value in {**lesson.metrics, "lag": fmean(lesson.lags)}.items():
                self._unwritten[name].append(value)

    def add_evaluation(self, report: pb.Evaluation) -> None:
        with self.lock:
            when = {"step": report.step, "seconds": round(self.seconds, 3)}
            self.evaluation = {**report.results, **when, "games": int(report.results["games"])}
            self._evaluations.append(self.evaluation)

    def save(self, policy: bytes, training: bytes) -> None:
        manifest = Manifest(
            steps=self.totals.steps,
            updates=self.totals.updates,
            training_seconds=self.training_seconds,
            score=self.score,
            spaces=self._spaces,
            settings=self._settings.model_dump(mode="json"),
        )
        self._run.checkpoints.save(
            Checkpoint(manifest, policy, training), self._settings.keep_checkpoints
        )

    def progress(self) -> Progress:
        with self.lock:
            return self.pace.progress(self.totals.steps, self.training_seconds, self.score)

    def write(self, state: str) -> None:
        """Bring the run folder up to date. Only the driver's main loop calls this."""
        with self.lock:
            summary = self._summary(state)
            episodes, self._episodes = self._episodes, []
            evaluations, self._evaluations = self._evaluations, []
            metrics = {name: fmean(values) for name, values in sorted(self._unwritten.items())}
            self._unwritten.clear()
        self._run.write_summary(summary)  # first, so that a resumed run starts beyond every row
        self._run.append(EPISODES, _EPISODE_COLUMNS, episodes)
        if evaluations:
            self._run.append(EVALUATIONS, _EVALUATION_COLUMNS, evaluations)
        if metrics:
            when = {"step": summary["steps"], "seconds": summary["seconds"]}
            self._run.append_metrics(when | {"updates": summary["updates"]} | metrics)

    def _summary(self, state: str) -> dict[str, Any]:
        self.totals.seconds = round(self.seconds, 3)
        self.totals.training_seconds = round(self.training_seconds, 3)
        lags = self.lags
        return {
            "format_version": FORMAT_VERSION,
            "algorithm": self._settings.algorithm,
            "env": self._settings.env,
            "state": state,
            **dataclasses.asdict(self.totals),
            "steps_per_second": self.pace.overall_rate(),
            "first_update_seconds": self._first_update,
            "score": self.score,
            "mean_lag": fmean(lags.keys(), lags.values()) if lags else None,
            "max_lag": max(lags, default=None),
            "limited_by": self.pace.limiting_stage(),
            "time_spent": self.pace.time_spent(),
            **self._machine,
        }
