"""What run folders hold, read as data alone."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from pacecar.core.checkpoints import FORMAT_VERSION
from pacecar.core.errors import InputError
from pacecar.core.files import parse_yaml, replace_file
from pacecar.core.run_folder import EPISODES, RECENT_GAMES, Run
from pacecar.study.outputs import PathLike
from pacecar.study.statistics import recent_means

if TYPE_CHECKING:
    from pacecar.agent import Agent

_EVALUATION = "evaluation.json"

M = TypeVar("M", bound=BaseModel)


class Summary(BaseModel):
    """The part of summary.json that a report reads."""

    format_version: int
    algorithm: str
    env: str
    state: str = "finished"
    steps: int
    seconds: float
    steps_per_second: float | None = None
    time_spent: dict[str, float] = {}


class Played(BaseModel):
    """Evaluation games, and the steps that the run had when they were played."""

    steps: int
    scores: list[FiniteFloat] = Field(min_length=1)
    lengths: list[int]


@dataclass(frozen=True, eq=False)
class Record:
    run: Run
    name: str
    settings: dict[str, Any]
    summary: Summary
    games: dict[str, np.ndarray]
    """The training games' `step`, `seconds`, `score` and `length`."""
    returns: list[dict[str, Any]]
    """Where the run went back to an older checkpoint."""
    evaluation: Played | None

    @property
    def scores(self) -> np.ndarray:
        """What the run is judged by: its evaluation, or else its last training games."""
        if self.evaluation:
            return np.array(self.evaluation.scores)
        return self.games["score"][-RECENT_GAMES:]

    @cached_property
    def recent(self) -> np.ndarray:
        return recent_means(self.games["score"])


def read_all(paths: Iterable[PathLike]) -> list[Record]:
    """Each path is a run, or a folder of runs. A run that is named twice counts once."""
    runs: dict[Path, Run] = {}
    for path in paths:
        run = Run(path)
        inner = [Run(config.parent) for config in sorted(run.path.glob("*/config.yaml"))]
        for each in (
            inner if inner and not (run.path / "config.yaml").exists() else [Run.open(path)]
        ):
            runs.setdefault(each.path.resolve(), each)
    if not runs:
        raise InputError("give at least one run folder")
    return [read(run, name) for run, name in zip(runs.values(), _names(list(runs)), strict=True)]


def read(run: Run, name: str) -> Record:
    config = run.path / "config.yaml"
    settings = parse_yaml(config.read_bytes(), str(config))
    if not isinstance(settings, dict):
        raise InputError(f"{config} must hold lines of the form `setting: value`")
    summary = _parse(Summary, json.dumps(run.summary), run.path / "summary.json")
    if summary.format_version > FORMAT_VERSION:
        raise InputError(f"{run.path} has format version {summary.format_version}; upgrade pacecar")
    if summary.state == "running" and not run.is_locked():
        summary.state = "killed"
    returns = [event for event in run.events if event["event"] == "returned"]
    return Record(run, name, settings, summary, games(run), returns, stored_evaluation(run))


def games(run: Run) -> dict[str, np.ndarray]:
    columns = run.games
    if not all(np.isfinite(column).all() for column in columns.values()):
        raise InputError(f"cannot read {run.path / EPISODES}: it holds a number that is not finite")
    return columns


def stored_evaluation(run: Run) -> Played | None:
    """One from before the run was resumed is of another policy, and does not count."""
    path = run.path / _EVALUATION
    played = _parse(Played, path.read_bytes(), path) if path.exists() else None
    return played if played and played.steps == run.summary["steps"] else None


def evaluate_and_store(run: Run, agent: "Agent", games: int, cores: int | None = None) -> float:
    """Returns the mean score."""
    with run.locked():
        result = agent.evaluate(games, cores)
        played = Played(steps=run.summary["steps"], scores=result.scores, lengths=result.lengths)
        replace_file(run.path / _EVALUATION, played.model_dump_json().encode() + b"\n")
    return result.mean


def _parse(model: type[M], text: str | bytes, origin: Path) -> M:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{key}: " for key in problem["loc"][:1])
        raise InputError(f"cannot read {origin}: {where}{problem['msg'].lower()}") from None


def _names(paths: list[Path]) -> list[str]:
    """The folders' names, with as much of their paths as tells them apart."""
    depth = 1
    while len(names := dict.fromkeys(Path(*path.parts[-depth:]) for path in paths)) < len(paths):
        depth += 1
    return [str(name).encode(errors="replace").decode() for name in names]
