"""A search on Ray Tune. Each trial is a serial run on one core, judged in stages."""

import io
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from pacecar.core.run_folder import RECENT_GAMES, Run
from pacecar.study import records
from pacecar.study.search_space import Distribution
from pacecar.study.worker import Errand, Worker

_STAGES = 4  # the worse half stops after the first, and again after the second
_POLL_SECONDS = 0.1

_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would take Ctrl-C for a normal end
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "60",
}


@dataclass(frozen=True)
class Search:
    errand: Errand
    """Takes `out` and the drawn settings, and leaves an evaluated run there."""
    space: Mapping[str, Distribution]
    draws: int
    seed: int
    steps: int | None
    time: float | None
    on_gpu: bool


def run(search: Search, heard: Callable[[str, dict[str, Any], dict[str, Any]], None]) -> None:
    """`heard` gets a trial's id, its drawn settings and its result, at each stage."""

    class Listener(tune.Callback):
        def on_trial_result(self, *, trial: Any, result: dict[str, Any], **_: Any) -> None:  # type: ignore[override]
            heard(trial.trial_id, trial.config, result)

        def on_trial_complete(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
            if trial.last_result["state"] == "training":
                heard(trial.trial_id, trial.config, {"state": "stopped"})

        def on_trial_error(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
            heard(trial.trial_id, trial.config, {"state": "failed", "cause": "its process died"})

    halving = ASHAScheduler(
        metric="score", mode="max", max_t=_STAGES, grace_period=1, reduction_factor=2
    )
    trainable = tune.with_parameters(Trial, search=search)
    banners = redirect_stdout(io.StringIO())  # they point to the storage, which will be gone
    with tempfile.TemporaryDirectory() as storage, patch.dict(os.environ, _TUNE), banners:
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": int(search.on_gpu)}),
            param_space={key: each.for_tune() for key, each in search.space.items()},
            tune_config=tune.TuneConfig(
                search_alg=BasicVariantGenerator(random_state=search.seed),
                scheduler=halving,
                num_samples=search.draws,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=storage,
                verbose=0,
                callbacks=[Listener()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class Trial(tune.Trainable):
    """It follows the run's folder, which is on its own machine and goes when the trial does."""

    def setup(self, config: dict[str, Any], search: Search) -> None:  # type: ignore[override]
        self._search = search
        self._begin(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._begin(new_config)
        return True

    def step(self) -> dict[str, Any]:
        share = (self.iteration + 1) / _STAGES
        while self._worker.running and (share == 1 or self._progress() < share):
            time.sleep(_POLL_SECONDS)
        if not self._worker.running and (cause := self._worker.close()):
            return {"state": "failed", "score": math.nan, "cause": cause, "done": True}
        summary = self._run.summary
        steps = summary["steps"]
        if share == 1 and (played := records.stored_evaluation(self._run)):
            mean = sum(played.scores) / len(played.scores)
            return {"state": "finished", "score": mean, "steps": steps, "done": True}

        steps = min(steps, round(share * self._search.steps)) if self._search.steps else steps
        games = records.games(self._run)
        while len(games["step"]) < summary["games"] and self._worker.running:
            time.sleep(_POLL_SECONDS)  # the games are written after the summary that counts them
            games = records.games(self._run)
        recent = games["score"][games["step"] <= steps][-RECENT_GAMES:]
        score = float(recent.mean()) if len(recent) else math.nan
        return {"state": "training", "score": score, "steps": steps}

    def cleanup(self) -> None:
        self._worker.close()
        shutil.rmtree(self._run.path, ignore_errors=True)

    def _begin(self, config: dict[str, Any]) -> None:
        self._run = Run(Path(tempfile.mkdtemp(dir=self.logdir)))
        self._worker = Worker(self._search.errand, out=self._run.path, **config)

    def _progress(self) -> float:
        if not (self._run.path / "summary.json").exists():
            return 0
        summary, search = self._run.summary, self._search
        by_steps = summary["steps"] / (search.steps or math.inf)
        return max(by_steps, summary["training_seconds"] / (search.time or math.inf))
