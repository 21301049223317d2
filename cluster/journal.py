"""The driver's account of a run. The folder, the display and Prometheus all read this one."""

import dataclasses
import math
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.ledger import Ledger, replay_account
from pacecar.cluster.pace import Pace, Progress
from pacecar.cluster.roster import Member, Roster
from pacecar.cluster.scribe import Page, Scribe
from pacecar.core.checkpoints import FORMAT_VERSION, Checkpoint
from pacecar.core.errors import tell
from pacecar.core.run_folder import RECENT_GAMES, Run
from pacecar.core.settings import ReplaySettings, Settings
from pacecar.replay.layout import REPLAY
from pacecar.replay.replay_pb2 import ShardState

_REPEAT_SECONDS = 60  # before the same complaint is passed on again


@dataclass
class Totals:
    """Over all of a run's sittings."""

    steps_replayed: int = 0
    updates: int = 0
    games: int = 0
    seconds: float = 0
    training_seconds: float = 0


class Journal:
    """Safe to call from any thread. Hold `lock` to read several figures as one."""

    def __init__(
        self,
        run: Run,
        settings: Settings,
        checkpoint: Checkpoint,
        earlier: dict[str, Any],
        pace: Pace,
        roster: Roster,
        started: float,
        about: dict[str, Any],
    ) -> None:
        """`earlier` is the summary so far. `started` is the command's `time.monotonic()`."""
        self._settings, self._scribe, self._started = settings, Scribe(run, settings), started
        self.pace, self.roster, self.about = pace, roster, about
        self.lock, self._writing = threading.RLock(), threading.Lock()
        self._before = Totals(**{k: earlier[k] for k in vars(Totals()) if k in earlier})
        self.totals = dataclasses.replace(self._before)
        self.ledger = Ledger(settings.round_steps, earlier.get("ledger"))
        self.checkpoint, self.saved_at = checkpoint, time.monotonic()
        """What a learner starts from."""
        self.shards: dict[Member, ShardState] = {}
        """As each last described itself, the lost ones too."""
        self.lags: Counter[int] = Counter()
        self.metrics: dict[str, float] = {}
        self.evaluation: dict[str, float] = {}
        self.last_complaint = ""
        self._recent = deque(run.games["score"][-RECENT_GAMES:].tolist(), RECENT_GAMES)
        self._began: float | None = None
        self._ended: float | None = None
        self._first_update: float | None = None
        self._page = Page(checkpoint=None if earlier else checkpoint)
        self._unwritten: dict[str, list[float]] = defaultdict(list)
        self._said: dict[str, float] = {}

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

    def start_clock(self) -> None:
        """Training time runs from the first call."""
        self._began = self._began or time.monotonic()

    def stop_clock(self) -> None:
        self._ended = self._ended or time.monotonic()

    def add_round(self, report: pb.Round) -> None:
        """Call this before the ledger has it."""
        with self.lock:
            for game in report.games:
                outcome = {"score": game.score, "length": game.length}
                self._page.episodes.append(self._now(self.ledger.produced + game.offset) | outcome)
                self._recent.append(game.score)
            self.totals.games += len(report.games)
            self.pace.add_time("actor", report.seconds)

    def add_lesson(self, lesson: pb.Lesson) -> None:
        """Call this once the ledger has it."""
        with self.lock:
            self.totals.steps_replayed += lesson.replayed_steps
            if lesson.updates:
                self.totals.updates += lesson.updates
                self._first_update = self._first_update or self.seconds - self._before.seconds
                self.pace.add_update(self.ledger.consumed)
            self.pace.add_time("learner", lesson.seconds)
            if lesson.steps:
                self.lags.update(lesson.lags)
                self.metrics.update(lesson.metrics)
                for name, value in {**lesson.metrics, "lag": fmean(lesson.lags)}.items():
                    self._unwritten[name].append(value)

    def add_evaluation(self, report: pb.Evaluation) -> None:
        with self.lock:
            games = {"games": int(report.results["games"])}
            self.evaluation = {**report.results, **self._now(report.step), **games}
            self._page.evaluations.append(self.evaluation)

    def note(self, event: str, text: str, aloud: bool = True) -> None:
        with self.lock:
            self._page.events.append(
                self._now(self.ledger.produced) | {"event": event, "text": text}
            )
        if aloud:
            tell(f"pacecar: {text.splitlines()[0]}")

    def complain(self, who: Member | None, trouble: str) -> None:
        """Note a trouble that lasts, and that many processes may share, now and then."""
        if not trouble:
            return
        with self.lock:
            now, self.last_complaint = time.monotonic(), f"{who.name} {trouble}" if who else trouble
            if now - self._said.get(trouble, -math.inf) > _REPEAT_SECONDS:
                recent = {k: at for k, at in self._said.items() if now - at < _REPEAT_SECONDS}
                self._said = recent | {trouble: now}
                self.note("trouble", self.last_complaint)

    def take_checkpoint(self, policy: bytes, training: bytes) -> None:
        """The next `write` saves it."""
        with self.lock:
            standing = {
                "steps": self.ledger.produced,
                "steps_learned": self.ledger.kept,
                "training_seconds": self.training_seconds,
                "score": self.score,
                "settings": self._settings.model_dump(mode="json"),
            }
            manifest = self.checkpoint.manifest.model_copy(update=standing)
            self.checkpoint = self._page.checkpoint = Checkpoint(manifest, policy, training)
            self.saved_at = time.monotonic()

    def return_to_checkpoint(self) -> None:
        with self.lock:
            ledger, manifest = self.ledger, self.checkpoint.manifest
            if undone := ledger.kept - manifest.steps_learned:
                ledger.undone += undone
                text = f"back to the checkpoint of step {manifest.steps:,}"
                self.note("returned", f"{text}, which undoes {undone:,} steps of learning")

    def progress(self) -> Progress:
        with self.lock:
            return self.pace.progress(self.ledger.produced, self.training_seconds, self.score)

    def write(self, state: str) -> None:
        """Bring the run folder up to date."""
        with self._writing:
            with self.lock:
                page, self._page = self._page, Page()
                page.summary = self._summary(state)
                page.metrics = {name: fmean(each) for name, each in sorted(self._unwritten.items())}
                self._unwritten.clear()
            self._scribe.write(page)

    def close(self, state: str) -> None:
        with closing(self._scribe):
            self.write(state)

    def _now(self, step: int) -> dict[str, Any]:
        return {"step": step, "seconds": round(self.seconds, 3)}

    def _summary(self, state: str) -> dict[str, Any]:
        self.totals.seconds = round(self.seconds, 3)
        self.totals.training_seconds = round(self.training_seconds, 3)
        settings, lags, ledger = self._settings, self.lags, self.ledger.as_dict()
        if isinstance(settings, ReplaySettings):
            live = [each for shard, each in self.shards.items() if shard in self.roster.shards]
            dead = [each for shard, each in self.shards.items() if shard not in self.roster.shards]
            ledger["replay"] = replay_account(live, dead, REPLAY, settings.rollout)
        return {
            "format_version": FORMAT_VERSION,
            "algorithm": settings.algorithm,
            "env": settings.env,
            "state": state,
            "steps": self.ledger.produced,
            "steps_learned": self.ledger.kept,
            **dataclasses.asdict(self.totals),
            "ledger": ledger,
            "score": self.score,
            "steps_per_second": self.pace.overall_rate(),
            "first_update_seconds": self._first_update,
            "mean_lag": fmean(lags.keys(), lags.values()) if lags else None,
            "max_lag": max(lags, default=None),
            "limited_by": self.pace.limiting_stage(),
            "time_spent": self.pace.time_spent(),
            "restarts": dict(self.roster.restarts),
            "processes": self.roster.describe() if state == "running" else [],
            **self.about,
        }
