"""Algorithms over several seeds on equal budgets: train, evaluate, report."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pacecar import api
from pacecar.agent import load, require_games
from pacecar.cluster.site import attach
from pacecar.core.errors import InputError, RunError, tell
from pacecar.core.files import replace_file
from pacecar.core.run_folder import Run
from pacecar.core.settings import MAX_SEED, vouches_for
from pacecar.study import lanes, records
from pacecar.study.outputs import PathLike, destination
from pacecar.study.plan import make_plan
from pacecar.study.report import report, require_replaceable, require_targets

MAX_SEEDS = 100

_TERMS = "comparison.json"


def compare(
    *algorithms: str,
    seeds: int = 3,
    games: int | None = None,
    out: PathLike | None = None,
    targets: Sequence[float] = (),
    preset: str | None = None,
    config: PathLike | None = None,
    address: str | None = None,
    redis: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Returns the report's page. Called again, it does only what is left to do.

    Without `algorithms`, it takes all that suit the environment and the preset. A setting goes to
    those that have it, and `seed` is the first seed. A run that fails does not stop the others:
    RunError is raised once they are reported.
    """
    games = (1000 if preset == "paper" else 30) if games is None else games
    require_games(games)
    require_targets(targets)
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"seeds must be from 1 to {MAX_SEEDS}, not {seeds}")
    if settings.get("init_from"):
        settings["init_from"] = str(Run.open(settings["init_from"]).path)
    plan, terms = make_plan(algorithms, preset, config, settings)
    first = plan.draft.seed
    if first + seeds - 1 > MAX_SEED:
        raise InputError(f"{seeds} seeds from {first} on would pass the highest, {MAX_SEED}")
    folder = destination(_usual_folder(terms) if out is None else out)
    _require_own(folder, terms)
    page = require_replaceable(folder / "report.html")

    # Seed by seed, so that a comparison that is cut short has something of every algorithm.
    shared = {"preset": preset, "address": address, "redis": redis, "or_resume": True}
    runs = {
        (name := f"{_slug(algorithm)}-seed{seed}"): (
            own | shared | {"algorithm": algorithm, "seed": seed, "out": folder / name}
        )
        for seed in range(first, first + seeds)
        for algorithm, own in plan.settings.items()
    }
    with attach(address, redis) as site:
        plan.resolve(site)
        shares = lanes.divide(site, len(runs), lambda lane: plan.fits(lane, site))
    _begin(folder, terms)

    try:
        if len(shares) > 1:
            failures = dict(lanes.train_side_by_side(runs, shares, plan.draft.env, quiet))
        else:
            failures = dict(_train_in_turn(runs, quiet))
        # Only now, since an evaluation takes all of this machine's cores.
        unharmed = {name: run for name, run in runs.items() if name not in failures}
        failures |= _evaluate(unharmed, games, quiet)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"the same command continues the comparison in {folder}") from None
    if begun := [folder / name for name in runs if Run(folder / name).has_begun]:
        report(*begun, out=page, targets=targets)
    if failures:
        rest = f"\nthe report is {page}" if begun else ""
        raise RunError(f"{', '.join(failures)} failed: {next(iter(failures.values()))}{rest}")
    return page


def _train_in_turn(runs: Mapping[str, dict[str, Any]], quiet: bool) -> Iterator[tuple[str, str]]:
    for number, (name, arguments) in enumerate(runs.items(), 1):
        if not quiet:
            tell(f"run {number} of {len(runs)}: {name}")
        try:
            api.train(**arguments, quiet=quiet)
        except RunError as error:
            yield name, str(error)


def _evaluate(runs: Mapping[str, dict[str, Any]], games: int, quiet: bool) -> dict[str, str]:
    """Runs with the same seed play the same games. Returns the failures."""
    failures = {}
    for name, arguments in runs.items():
        run = Run(arguments["out"])
        if (stored := records.stored_evaluation(run)) and len(stored.scores) == games:
            continue
        trust = vouches_for(arguments, run.checkpoints.load().manifest.settings)
        agent = load(run, seed=arguments["seed"], trust=trust)
        try:
            mean = records.evaluate_and_store(run, agent, games)
        except RunError as error:
            failures[name] = str(error)
        else:
            if not quiet:
                tell(f"{name}: mean {mean:,.1f} over {games:,} games")
    return failures


def _usual_folder(terms: dict[str, Any]) -> Path:
    """The same command finds it again."""
    digest = hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()
    return Path("runs", f"compare-{_slug(terms['env'])}-{digest[:6]}")


def _require_own(folder: Path, terms: dict[str, Any]) -> None:
    """A folder is empty, or holds this very comparison."""
    if not (folder / _TERMS).is_file():
        if folder.is_file() or any(folder.glob("[!.]*")):
            raise InputError(
                f"{folder} holds something other than a comparison; choose another --out"
            )
        return
    try:
        before = dict(json.loads((folder / _TERMS).read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot read {folder / _TERMS}: {error}") from error
    for key in before | terms:
        if before.get(key) != terms.get(key):
            raise InputError(
                f"{folder} holds a comparison with {key} {before.get(key)}, not {terms.get(key)}; "
                "give the same options to continue it, or choose another --out"
            )


def _begin(folder: Path, terms: dict[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / _TERMS, json.dumps(terms, indent=2).encode() + b"\n")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name).lower()
