"""A search for an algorithm's settings, which ends in a config file."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from pacecar import algorithms, api
from pacecar import config as configuration
from pacecar.agent import load, require_games
from pacecar.core import hardware
from pacecar.core.errors import InputError, RunError, tell
from pacecar.core.files import dump_yaml, replace_file
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings
from pacecar.study import records, search_space
from pacecar.study.outputs import PathLike, destination
from pacecar.study.search_space import Distribution
from pacecar.study.tables import to_csv
from pacecar.study.worker import Errand

MAX_TRIALS = 10_000

_ENVS = 16


def sweep(
    algorithm: str,
    *,
    config: PathLike | None = None,
    trials: int | None = None,
    games: int = 30,
    out: PathLike | None = None,
    preset: str | None = None,
    address: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Returns the best config's file. A setting to search is like `lr={"loguniform": [a, b]}`.

    `trials` are drawn for each point of any grid: 16 by default, or 1 if all is grid. Those that
    are not stopped early play `games` games, and the best mean wins.
    """
    require_games(games)
    chosen, origins = configuration.gather(algorithm, preset, config, settings)
    fixed, space = search_space.split(chosen)
    if fixed.get("init_from"):
        fixed["init_from"] = str(Run.open(fixed["init_from"]).path)
    if not chosen.keys() & {"envs", "actors"}:
        fixed["envs"] = _ENVS  # or the batch would depend on the machine
    of_a_trial = {"seed": 0, "actors": 1} | fixed | {"serial": True}
    of_a_trial["device"] = "cpu" if fixed.get("device", "auto") == "auto" else fixed["device"]
    example = _check(of_a_trial, space, origins, clustered=address is not None)

    grids = [len(each.values) for each in space.values() if each.kind == "grid"]
    draws = (1 if len(grids) == len(space) else 16) if trials is None else trials
    if not 1 <= (total := draws * math.prod(grids)) <= MAX_TRIALS:
        raise InputError(f"a sweep takes from 1 to {MAX_TRIALS:,} trials, not {total:,}")
    name = re.sub(r"\W+", "-", f"sweep {example.algorithm} {datetime.now():%Y%m%d %H%M%S}").lower()
    folder = destination(Path("runs", name) if out is None else out)
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not an empty folder; choose another --out")

    from pacecar.study import trials as tuning  # Ray Tune is slow to import

    errand = Errand.of(partial(_train_and_evaluate, games, **of_a_trial), example.env)
    on_gpu = of_a_trial["device"] == "cuda"
    search = tuning.Search(errand, space, draws, example.seed, example.steps, example.time, on_gpu)
    results = _Results(folder, fixed, list(space), total, quiet)
    with _ray(address, total, on_gpu):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            tuning.run(search, results.hear)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"the results so far are in {folder}") from None
    if not (folder / "best.yaml").exists():
        causes = [row["cause"] for row in results.rows.values() if row.get("cause")]
        raise RunError(f"no trial finished: {causes[0] if causes else 'Ray Tune ran none'}")
    return folder / "best.yaml"


@dataclass
class _Results:
    """Written anew at each report, so that an interrupted sweep leaves what it had found."""

    folder: Path
    fixed: dict[str, Any]
    searched: list[str]
    total: int
    quiet: bool
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)

    def hear(self, trial: str, drawn: dict[str, Any], result: dict[str, Any]) -> None:
        row = self.rows.setdefault(trial, {"trial": len(self.rows) + 1, "drawn": drawn})
        row |= {key: result[key] for key in ("state", "score", "steps", "cause") if key in result}
        if not self.quiet and row["state"] != "training":
            self._announce(row)
        self._write()

    def _announce(self, row: dict[str, Any]) -> None:
        drawn = ", ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in row["drawn"].items()
        )
        if row["state"] == "failed":
            outcome = f"failed: {row['cause'].splitlines()[0]}"
        else:
            outcome = f"{row['state']} at {row['steps']:,} steps with {row['score']:,.1f}"
        tell(f"trial {row['trial']} of {self.total} ({drawn}) {outcome}")

    def _write(self) -> None:
        def rank(row: dict[str, Any]) -> tuple[bool, float]:
            return (False, -row["score"]) if row["state"] == "finished" else (True, row["trial"])

        rows = sorted(self.rows.values(), key=rank)
        keys = ["trial", "state", "score", "steps", *self.searched, "cause"]
        plain = [row | {k: _cell(v) for k, v in row["drawn"].items()} for row in rows]
        replace_file(self.folder / "trials.csv", to_csv(keys, plain))
        if rows[0]["state"] == "finished":
            replace_file(self.folder / "best.yaml", dump_yaml(self.fixed | rows[0]["drawn"]))


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float) else str(value)


def _check(
    fixed: dict[str, Any], space: dict[str, Distribution], origins: dict[str, str], clustered: bool
) -> Settings:
    """Try every choice and both ends of every range. Returns the settings of one trial."""
    schema = algorithms.find(fixed["algorithm"]).settings_type
    example = fixed | {key: each.values[0] for key, each in space.items()}
    for key, each in space.items():
        middle = [sum(each.values) / 2 + 1e-9] if each.kind.endswith("uniform") else []
        for value in each.values + middle:  # no whole number, as a count would need
            draft = configuration.validate(schema, example | {key: value}, origins)
    if not (draft.steps or draft.time):
        raise InputError("give each trial a budget, with --steps or --time")
    here = {"device": "cpu"} if clustered else {}  # the GPUs may be on other machines
    return configuration.resolve(fixed["algorithm"], None, None, example | here)[0]


@contextmanager
def _ray(address: str | None, trials: int, on_gpu: bool) -> Iterator[None]:
    import ray
    import torch

    from pacecar.cluster import remote_ray
    from pacecar.cluster.local_ray import local_ray

    cores, gpus = min(trials, hardware.usable_cores()), torch.cuda.device_count() * on_gpu
    with local_ray(cores, gpus) if address is None else remote_ray.joined(address):
        if on_gpu and not ray.cluster_resources().get("GPU"):
            raise InputError("device is cuda, but Ray has no GPU")
        yield


def _train_and_evaluate(games: int, /, **arguments: Any) -> None:
    run = api.train(**arguments, quiet=True)
    records.evaluate_and_store(run, load(run, trust=True), games, cores=1)
