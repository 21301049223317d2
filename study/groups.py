"""Which runs are seeds of one another, and which can be compared at all."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pacecar.study.records import Record

INCIDENTAL = {
    "seed",
    "shards",
    "replay_memory",
    "learner_threads",
    "metrics_port",
    "metrics_host",
    "wait_for_machines",
    "silence_timeout",
    "stall_timeout",
    "checkpoint_every",
    "keep_checkpoints",
    "eval_every",
    "eval_games",
}
"""Settings in which two seeds of one experiment may differ."""

_MAX_NAMED_SETTINGS = 2


@dataclass(frozen=True)
class Group:
    """Runs of one algorithm with the same settings."""

    label: str
    records: list[Record]

    @property
    def scores(self) -> list[np.ndarray]:
        """Of each seed that has any."""
        return [scores for record in self.records if len(scores := record.scores)]

    @property
    def means(self) -> list[float]:
        return [float(scores.mean()) for scores in self.scores]


def by_task(records: Sequence[Record]) -> dict[str, list[Group]]:
    """Scores compare only within one environment, with the same arguments."""

    def task(record: Record) -> str:
        kwargs = record.settings.get("env_kwargs")
        return record.summary.env + (f" {_text(kwargs)}" if kwargs else "")

    tasks = {}
    for name, own in _split(records, task).items():
        algorithms = _split(own, lambda record: record.summary.algorithm)
        tasks[name] = [group for item in algorithms.items() for group in _variants(*item)]
    return tasks


def _variants(algorithm: str, records: list[Record]) -> list[Group]:
    """Labelled by the settings that differ, or where those are many, by their first run's name."""
    name = algorithm if ":" in algorithm else algorithm.upper()
    differing = [
        key
        for key in records[0].settings
        if key not in INCIDENTAL
        and all(key in record.settings for record in records)  # an older run may lack it
        and len({_text(record.settings[key]) for record in records}) > 1
    ]

    def variant(record: Record) -> str:
        return ", ".join(f"{key}={_text(record.settings[key])}" for key in differing)

    brief = len(differing) <= _MAX_NAMED_SETTINGS
    return [
        Group(f"{name} {settings}".strip() if brief else f"{name} ({own[0].name})", own)
        for settings, own in _split(records, variant).items()
    ]


def _split(records: Sequence[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    parts = defaultdict(list)
    for record in records:
        parts[key(record)].append(record)
    return parts


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
