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

from pacecar import algorithms, limits, sizing
from pacecar import config as configuration
from pacecar.cluster.driver import drive
from pacecar.cluster.job import Start
from pacecar.cluster.site import Site, attach
from pacecar.core.checkpoints import Checkpoint, Manifest
from pacecar.core.errors import InputError
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings, import_paths
from pacecar.core.spaces import Spaces
from pacecar.display import display
from pacecar.learners import devices
from pacecar.learners.learner import Learner

PathLike = str | os.PathLike[str]

_OF_ONE_SITTING = ("metrics_port", "metrics_host", "wait_for_machines")
_RESIZING = ("device", "learners", "serial")
_RESUMABLE = (
    *("steps", "time", "envs", "device", "precision", "tls", "silence_timeout", "stall_timeout"),
    *("checkpoint_every", "keep_checkpoints", "eval_every", "eval_games", "serial"),
    *_OF_ONE_SITTING,
    *sizing.SIZED,
)


def train(
    algorithm: str,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    address: str | None = None,
    redis: str | None = None,
    or_resume: bool = False,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Train, and return the run. Any setting can be a keyword: `env=`, `steps="1M"`, `lr=3e-4`.

    `address` is a Ray cluster's, and `redis` a URL. With `or_resume`, a run that is already in
    `out` is continued. `started` is a `time.monotonic()` to count `seconds` from.

    Raises InputError before anything starts, RunError if the run fails, and KeyboardInterrupt
    once it has saved after Ctrl-C.
    """
    started = started or clock.monotonic()
    if isinstance(settings.get("init_from"), os.PathLike):
        settings["init_from"] = os.fspath(settings["init_from"])
    if or_resume and out is None:
        raise InputError("--or-resume needs --out")
    if out is not None:
        if or_resume and Run(out).has_begun:
            chosen, _ = configuration.gather(algorithm, preset, config, settings)
            sitting = {"address": address, "redis": redis, "quiet": quiet, "started": started}
            return _take_up(Run(out), chosen, sitting)
        Run(out).require_vacant()
    with attach(address, redis) as site:
        resolved, spaces = configuration.resolve(algorithm, preset, config, settings, site)
        source = Run.open(resolved.init_from).checkpoints.load() if resolved.init_from else None
        start = Start(_first_checkpoint(resolved, spaces, source))
        run = Run(_new_folder(resolved) if out is None else out)
        return _sit(run, resolved, site, start, started, quiet)


def resume(
    path: PathLike,
    *,
    trust: bool = False,
    address: str | None = None,
    redis: str | None = None,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Go on from a run's newest checkpoint. `steps` is the new total; `time` is this sitting's.

    Whatever says where and how it runs may change too, but nothing that says what it learns.
    """
    started = started or clock.monotonic()
    run = Run.open(path)
    run.require_unlocked()
    checkpoint = run.checkpoints.load()
    saved, spaces = checkpoint.manifest.settings, checkpoint.manifest.spaces
    if not trust:
        run.require_trust(saved)
    if fixed := [key for key in settings if key not in _RESUMABLE]:
        raise InputError(f"{fixed[0]} cannot change on resume; only {', '.join(_RESUMABLE)} can")
    schema, summary = algorithms.find(saved["algorithm"]).settings_type, run.summary
    asked = configuration.validate(schema, saved | settings)

    # The run's ends are totals, and one that has been reached is lifted.
    done, trained = summary["steps"], summary["training_seconds"]
    steps = asked.steps if asked.steps and asked.steps > done else None
    if "steps" in settings and not steps:
        raise InputError(f"the run already has {done:,} steps; --steps is the new total")
    time_limit = trained + asked.time if asked.time and "time" in settings else None
    ends = {"steps": steps, "time": None if steps else _time_horizon(saved, trained, time_limit)}

    with attach(address, redis) as site:
        resized = any(settings.get(key, saved[key]) != saved[key] for key in _RESIZING)
        kept = _kept(saved, resized or not sizing.suits(summary["hardware"], site))
        values = kept | settings | ends
        if "actors" in settings:
            values["max_actors"] = settings.get("max_actors", 0)
        if "envs" in kept and "envs" not in settings:
            unit = asked.actors if "actors" in values else 1
            unit *= asked.learners if "learners" in values else 1
            values["envs"] = math.ceil(asked.envs / unit) * unit
        resolved, spaces = configuration.complete(schema, values, spaces.pixels, site)
        _first_checkpoint(resolved, spaces, checkpoint)  # only to see that the weights fit
        return _sit(run, resolved, site, Start(checkpoint, True, time_limit), started, quiet)


def _kept(saved: dict[str, Any], resized: bool) -> dict[str, Any]:
    """A batch keeps its size on other machines, unless it was following them anyway."""
    dropped = {*_OF_ONE_SITTING}
    if saved["max_actors"] > saved["actors"]:
        dropped |= {"actors", "max_actors", "envs"}
    if resized:
        dropped |= {*sizing.SIZED}
    return {key: value for key, value in saved.items() if key not in dropped}


def _take_up(run: Run, chosen: dict[str, Any], sitting: dict[str, Any]) -> Run:
    """The same command has been given again. Its `time`, unlike `resume`'s, is the run's total."""
    saved, summary = run.checkpoints.load().manifest.settings, run.summary
    if chosen["algorithm"] != saved["algorithm"]:
        raise InputError(f"{run.path} holds a run of {saved['algorithm']}; choose another --out")
    schema = algorithms.find(saved["algorithm"]).settings_type
    asked = configuration.validate(schema, saved | chosen).model_dump(mode="json")
    if changed := [key for key in chosen if key not in _RESUMABLE and asked[key] != saved[key]]:
        key = changed[0]
        raise InputError(f"{run.path} holds a run with {key} {saved[key]!r}; choose another --out")

    time_left = (asked["time"] or math.inf) - summary["training_seconds"]
    if summary["steps"] >= (asked["steps"] or math.inf) or time_left <= 0:
        return run
    settings = {key: asked[key] for key in chosen if key in _RESUMABLE}
    if asked["time"]:
        settings["time"] = time_left
    return resume(
        run, trust={*import_paths(saved)} <= {*import_paths(chosen)}, **sitting, **settings
    )


def _time_horizon(saved: dict[str, Any], trained: float, time_limit: float | None) -> float:
    """For a run with no steps left to reach. A short sitting does not bring its end forward."""
    horizon = max(0 if saved["steps"] else saved["time"], time_limit or 0)
    if horizon <= trained:
        raise InputError("the run has finished; give --steps or --time to extend it")
    return horizon


def _sit(
    run: Run, settings: Settings, site: Site, start: Start, started: float, quiet: bool
) -> Run:
    with display(run, settings, site, quiet) as show:
        drive(run, settings, site, start, started, show)
    return run


def _first_checkpoint(settings: Settings, spaces: Spaces, source: Checkpoint | None) -> Checkpoint:
    """Untrained networks, or those of `source`. Whatever cannot be built is found out here."""
    with torch.random.fork_rng(devices=[]), devices.torch_threads(1):
        torch.manual_seed(settings.seed)
        algorithm = algorithms.build(settings, spaces)
    limits.check_weights(settings, sum(each.nbytes for each in algorithm.parameters()))
    learner = Learner(algorithm, devices.CPU)
    if source:
        try:
            learner.adopt(source.policy, source.training)
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise InputError(f"the saved weights do not fit this run's network: {reason}") from None
    manifest = Manifest(spaces=spaces, settings=settings.model_dump(mode="json"))
    return Checkpoint(manifest, learner.policy_weights(), learner.training_state())


def _new_folder(settings: Settings) -> Path:
    words = re.sub(r"\W+", "-", f"{settings.algorithm} {settings.env}").lower()
    name = f"{words}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", name + (f"-{n}" if n else "")) for n in itertools.count())
    return next(path for path in candidates if not path.exists())
