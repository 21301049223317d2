"""Training from Python. The command line calls these too."""

import itertools
import os
import re
import time as clock
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from pacecar import algorithms, limits, sittings
from pacecar import config as configuration
from pacecar.cluster.driver import drive
from pacecar.cluster.job import Start
from pacecar.cluster.site import Site, attach
from pacecar.core.checkpoints import Checkpoint, Manifest
from pacecar.core.errors import InputError
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings, vouches_for
from pacecar.core.spaces import Spaces
from pacecar.display import display
from pacecar.learners import devices
from pacecar.learners.learner import Learner, can_restore

PathLike = str | os.PathLike[str]


def train(
    algorithm: str,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    address: str | None = None,
    redis: str | None = None,
    machines: Collection[str] | None = None,
    or_resume: bool = False,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Train, and return the run. Any setting can be a keyword: `env=`, `steps="1M"`, `lr=3e-4`.

    `address` is a Ray cluster's, `redis` a URL, and `machines` the Ray node ids to keep to. With
    `or_resume`, a run that is already in `out` is continued. `started` is a `time.monotonic()` to
    count `seconds` from.

    Raises InputError before anything starts, RunError if the run fails, and KeyboardInterrupt
    once it has saved after Ctrl-C.
    """
    started = started or clock.monotonic()
    if isinstance(settings.get("init_from"), os.PathLike):
        settings["init_from"] = os.fspath(settings["init_from"])
    if or_resume and out is None:
        raise InputError("--or-resume needs --out")
    if or_resume and out is not None and (run := Run(out)).has_begun:
        chosen, _ = configuration.gather(algorithm, preset, config, settings)
        manifest = run.checkpoints.load().manifest
        if (given := sittings.repeated(run, manifest, chosen)) is None:
            return run
        trust = vouches_for(chosen, manifest.settings)
        where: dict[str, Any] = {"address": address, "redis": redis, "machines": machines}
        return resume(run, trust=trust, quiet=quiet, started=started, **where, **given)
    if out is not None:
        Run(out).require_vacant()
    with attach(address, redis, machines) as site:
        resolved, spaces = configuration.resolve(algorithm, preset, config, settings, site)
        source = Run.open(resolved.init_from).checkpoints.load() if resolved.init_from else None
        start = Start(
            _first_checkpoint(resolved, spaces, source), limits.most_actors(resolved, spaces)
        )
        run = Run(_new_folder(resolved) if out is None else out)
        return _sit(run, resolved, site, start, started, quiet)


def resume(
    path: PathLike,
    *,
    trust: bool = False,
    address: str | None = None,
    redis: str | None = None,
    machines: Collection[str] | None = None,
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
    if not can_restore(checkpoint.training):
        raise InputError(f"{run.path} holds weights alone; start a run from them with init_from")
    if not trust:
        run.require_trust(checkpoint.manifest.settings)
    sitting = sittings.Sitting(checkpoint.manifest, run.summary, settings)
    steps, time, time_limit = sitting.ends()
    with attach(address, redis, machines) as site:
        values = sitting.values(site) | {"steps": steps, "time": time}
        pixels = checkpoint.manifest.spaces.pixels
        resolved, spaces = configuration.complete(sitting.schema, values, pixels, site)
        _first_checkpoint(resolved, spaces, checkpoint)  # only to see that the weights fit
        start = Start(checkpoint, limits.most_actors(resolved, spaces), True, time_limit)
        return _sit(run, resolved, site, start, started, quiet)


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
        learner.adopt(source.policy, source.training)
    manifest = Manifest(spaces=spaces, settings=settings.model_dump(mode="json"))
    return Checkpoint(manifest, learner.policy_weights(), learner.training_state())


def _new_folder(settings: Settings) -> Path:
    words = re.sub(r"\W+", "-", f"{settings.algorithm} {settings.env}").lower()
    name = f"{words}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", name + (f"-{n}" if n else "")) for n in itertools.count())
    return next(path for path in candidates if not path.exists())
