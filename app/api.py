"""Training from Python. The command line calls these too."""

import itertools
import math
import os
import re
import time as clock
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from pacecar import algorithms, sizing
from pacecar import config as configuration
from pacecar.cluster.driver import drive
from pacecar.cluster.job import Start
from pacecar.core.errors import InputError
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces
from pacecar.display import display
from pacecar.learners import devices
from pacecar.learners.learner import Learner

PathLike = str | os.PathLike[str]

_RESUMABLE = (
    "steps",
    "time",
    "serial",
    "device",
    "precision",
    "metrics_port",
    "envs",
    *sizing.SIZED,
)


def train(
    algorithm: str,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Train, and return the run. Any setting can be a keyword: `env=`, `steps="1M"`, `lr=3e-4`.

    Raises InputError before anything starts, RunError if the run fails, and KeyboardInterrupt
    once it has saved after Ctrl-C. `started` is a `time.monotonic()` to count `seconds` from.
    """
    started = started or clock.monotonic()
    if out is not None:
        Run(out).require_vacant()
    if isinstance(settings.get("init_from"), os.PathLike):
        settings["init_from"] = os.fspath(settings["init_from"])
    resolved, spaces = configuration.resolve(algorithm, preset, config, settings)
    start = None
    if resolved.init_from:
        start = Start(Run.open(resolved.init_from).checkpoints.load(), resumes=False)
    run = Run(_new_folder(resolved) if out is None else out)
    return _sit(run, resolved, spaces, start, started, quiet)


def resume(
    path: PathLike,
    *,
    trust: bool = False,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Go on from a run's newest checkpoint. `steps` is the new total; `time` is this sitting's.

    The numbers of actors, shards and environments, the device and `serial` may change too.
    """
    started = started or clock.monotonic()
    run = Run.open(path)
    checkpoint = run.checkpoints.load()
    saved = checkpoint.manifest.settings
    if not trust:
        run.require_trust(saved)
    if fixed := [key for key in settings if key not in _RESUMABLE]:
        raise InputError(f"{fixed[0]} cannot change on resume; only {', '.join(_RESUMABLE)} can")

    schema = algorithms.find(saved["algorithm"]).settings_type
    summary, kept = run.summary, saved | {"metrics_port": None}
    if "device" in settings or not sizing.is_this_machine(summary["hardware"]):
        kept = {key: value for key, value in kept.items() if key not in sizing.SIZED}
    asked = configuration.validate(schema, kept | settings)
    if "actors" in settings and asked.envs % asked.actors:
        settings.setdefault("envs", math.ceil(asked.envs / asked.actors) * asked.actors)

    # The run's ends are totals, and one that has been reached is lifted.
    done, trained = summary["steps"], summary["training_seconds"]
    steps = asked.steps if asked.steps and asked.steps > done else None
    if "steps" in settings and not steps:
        raise InputError(f"the run already has {done:,} steps; --steps is the new total")
    time_limit = trained + asked.time if asked.time and "time" in settings else None
    ends = {"steps": steps, "time": None if steps else _time_horizon(saved, trained, time_limit)}

    values = kept | settings | ends
    resolved, spaces = configuration.complete(schema, values, checkpoint.manifest.spaces.pixels)
    return _sit(run, resolved, spaces, Start(checkpoint, True, time_limit), started, quiet)


def _time_horizon(saved: dict[str, Any], trained: float, time_limit: float | None) -> float:
    """For a run with no steps left to reach. A short sitting does not bring its end forward."""
    horizon = max(0 if saved["steps"] else saved["time"], time_limit or 0)
    if horizon <= trained:
        raise InputError("the run has finished; give --steps or --time to extend it")
    return horizon


def _sit(
    run: Run, settings: Settings, spaces: Spaces, start: Start | None, started: float, quiet: bool
) -> Run:
    _rehearse(settings, spaces, start)
    with display(run, settings, quiet) as show:
        drive(run, settings, spaces, start, started, show)
    return run


def _rehearse(settings: Settings, spaces: Spaces, start: Start | None) -> None:
    """Find out now whether the network can be built and sent, and whether the weights fit it."""
    with torch.random.fork_rng(devices=[]):
        algorithm = algorithms.build(settings, spaces)
    sizing.check_weights(settings, sum(each.nbytes for each in algorithm.parameters()))
    if start:
        try:
            Learner(algorithm, devices.CPU).adopt(
                start.checkpoint.policy, start.checkpoint.training
            )
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise InputError(f"the saved weights do not fit this run's network: {reason}") from None


def _new_folder(settings: Settings) -> Path:
    words = re.sub(r"\W+", "-", f"{settings.algorithm} {settings.env}").lower()
    name = f"{words}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", name + (f"-{n}" if n else "")) for n in itertools.count())
    return next(path for path in candidates if not path.exists())
