"""A run's checkpoints: one folder each, which appears whole or not at all."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pacecar.core.errors import InputError
from pacecar.core.files import write_durably
from pacecar.core.spaces import Spaces

FORMAT_VERSION = 1

_MANIFEST = "checkpoint.json"
_POLICY = "policy.safetensors"
_TRAINING = "training.safetensors"

log = logging.getLogger(__name__)


class Manifest(BaseModel):
    """All that a checkpoint holds beside its tensors."""

    format_version: int = FORMAT_VERSION
    steps: int = 0
    """Played, when it was saved."""
    steps_learned: int = 0
    """That these weights have learned from."""
    training_seconds: float = 0
    score: float | None = None
    """The mean of the most recent training games."""
    spaces: Spaces
    settings: dict[str, Any]
    sha256: dict[str, str] = {}


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    policy: bytes
    """What acting needs."""
    training: bytes
    """The rest: optimizer, target and average networks, counters."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Add a checkpoint, then drop all but the best and the newest `keep`."""
        files = {_POLICY: checkpoint.policy, _TRAINING: checkpoint.training}
        digests = {name: _digest(contents) for name, contents in files.items()}
        manifest = checkpoint.manifest.model_copy(update={"sha256": digests})
        files[_MANIFEST] = manifest.model_dump_json(indent=2).encode()

        partial = self._folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            for name, contents in files.items():
                write_durably(partial / name, contents)
        except OSError:
            shutil.rmtree(partial)  # on a full disk, this leaves room to say so
            raise
        existing = self._newest_first()
        partial.rename(self._folder / f"{int(existing[0].name) + 1 if existing else 1:06}")

        best = next(self._best_first(), None)
        for old in self._newest_first()[keep:]:
            if old != best:
                old.rename(partial)
                shutil.rmtree(partial)

    def load(self, best: bool = False) -> Checkpoint:
        """The newest checkpoint that is intact, or the one with the best training score."""
        for path in self._best_first() if best else self._newest_first():
            try:
                return _read(path)
            except InputError:
                raise
            except (OSError, ValueError) as error:
                log.warning("checkpoint %s is damaged (%s); trying the next", path, error)
        raise InputError(f"{self._folder.parent} holds no intact checkpoint")

    def __len__(self) -> int:
        return len(self._newest_first())

    def _newest_first(self) -> list[Path]:
        numbered = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: -int(path.name))

    def _best_first(self) -> Iterator[Path]:
        def rank(path: Path) -> tuple[bool, float]:
            try:
                score = _read_manifest(path).score
            except (OSError, ValueError):
                score = None
            return score is None, -(score or 0)

        return iter(sorted(self._newest_first(), key=rank))


class _Versioned(BaseModel):
    format_version: int


def _read_manifest(path: Path) -> Manifest:
    text = (path / _MANIFEST).read_bytes()
    if (version := _Versioned.model_validate_json(text).format_version) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade pacecar to open it")
    return Manifest.model_validate_json(text)


def _read(path: Path) -> Checkpoint:
    manifest = _read_manifest(path)
    files = {name: (path / name).read_bytes() for name in (_POLICY, _TRAINING)}
    for name, contents in files.items():
        if _digest(contents) != manifest.sha256.get(name):
            raise ValueError(f"{name} does not match its checksum")
    return Checkpoint(manifest, files[_POLICY], files[_TRAINING])


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
