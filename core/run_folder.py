"""The run folder. Only the driver writes it; docs/run-folder.md gives the format."""

import fcntl
import hashlib
import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pacecar.core import logs
from pacecar.core.checkpoints import Checkpoints
from pacecar.core.errors import InputError
from pacecar.core.files import dump_yaml, replace_file
from pacecar.core.segments import Segments
from pacecar.core.settings import Settings, import_paths

EPISODES = "episodes.csv"
EPISODE_COLUMNS = ("step", "seconds", "score", "length")
METRICS = "metrics.jsonl"
EVALUATIONS = "evaluations.csv"
EVENTS = "events.jsonl"
TENSORBOARD = "tensorboard"

RECENT_GAMES = 20
"""A training score is the mean of this many."""

_CONFIG = "config.yaml"
_SUMMARY = "summary.json"
_LOCK = ".lock"
_ORIGIN = ".origin"
_LOGS = (EPISODES, METRICS, EVALUATIONS, EVENTS)


class Run:
    """A run, live or finished, as its folder records it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.replay = Segments(self.path / "replay")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Run":
        run = cls(path)
        if not (run.path / _CONFIG).is_file():
            raise InputError(f"{os.fspath(path)} is not a run folder: it has no {_CONFIG}")
        return run

    @property
    def has_begun(self) -> bool:
        """Whether it got as far as its first checkpoint, which comes before any step."""
        return len(self.checkpoints) > 0 or (self.path / EPISODES).exists()

    @property
    def summary(self) -> dict[str, Any]:
        try:
            return json.loads((self.path / _SUMMARY).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {self.path / _SUMMARY}: {error}") from error

    @property
    def games(self) -> dict[str, np.ndarray]:
        """The finished training games, as a column for each of `EPISODE_COLUMNS`."""
        return logs.read_columns(self.path / EPISODES, EPISODE_COLUMNS)

    @property
    def episodes(self) -> list[dict[str, float]]:
        """The same, as a row for each game."""
        rows = np.column_stack([*self.games.values()]).tolist()
        return [dict(zip(EPISODE_COLUMNS, row, strict=True)) for row in rows]

    @property
    def events(self) -> list[dict[str, Any]]:
        """What befell the run: replaced processes, returns to a checkpoint, new sittings."""
        return [event.model_dump() for event in logs.read_events(self.path / EVENTS)]

    def require_trust(self, settings: dict[str, Any]) -> None:
        """Refuse settings that import code, unless this user made this very folder here."""
        origin = self.path / _ORIGIN
        own = origin.is_file() and origin.read_bytes() == self._fingerprint()
        if not own and (paths := import_paths(settings)):
            raise InputError(
                f"{self.path} was made elsewhere, and opening it would import "
                f"{', '.join(map(repr, paths))}; pass --trust (trust=True) to allow that"
            )

    def require_vacant(self) -> None:
        """Refuse a place where a new run would overwrite something."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; choose another --out")
        ours = (_SUMMARY, "checkpoints", _CONFIG, *_LOGS)
        if (self.path / _ORIGIN).exists() and not self.has_begun:
            return  # a command was killed while it made the folder
        if taken := [name for name in ours if (self.path / name).exists()]:
            hint = ", or continue it with `pacecar resume`" if "checkpoints" in taken else ""
            raise InputError(
                f"{self.path} already holds a run ({taken[0]}); choose another --out{hint}"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The lock goes when the process does."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / _LOCK).open("w")
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another command is writing {self.path}") from None
            yield

    def require_unlocked(self) -> None:
        if self.is_locked():
            raise InputError(f"another command is writing {self.path}")

    def is_locked(self) -> bool:
        """Whether a command is writing the folder."""
        try:
            with (self.path / _LOCK).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def write_config(self, settings: Settings) -> None:
        replace_file(self.path / _ORIGIN, self._fingerprint())
        replace_file(self.path / _CONFIG, dump_yaml(settings.model_dump(mode="json")))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        replace_file(self.path / _SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")

    def mend(self) -> None:
        """Cut off the half lines that a crash may have left."""
        for path in filter(Path.exists, (self.path / log for log in _LOGS)):
            logs.cut_half_line(path)

    def _fingerprint(self) -> bytes:
        """Differs for a copy of the folder, and cannot be worked out on another machine."""
        place = self.path.stat()
        identity = f"{socket.gethostname()} {os.getuid()} {place.st_ino}"
        return hashlib.sha256(identity.encode()).hexdigest().encode()
