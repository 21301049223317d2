"""Weights from the learner to the actors of one machine, through a file in shared memory."""

import struct
from pathlib import Path

from torch import nn

from pacecar.algorithms import weights

_VERSION = struct.Struct("<Q")


def publish(path: Path, version: int, packed: bytes) -> None:
    """Replace the file whole, so that neither side ever waits for the other."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.writelines((_VERSION.pack(version), packed))
    partial.replace(path)


class Subscription:
    """Keeps a policy at the newest published weights."""

    def __init__(self, path: Path, policy: nn.Module) -> None:
        self._path, self._policy = path, policy
        self._version = -1

    def refresh(self) -> int:
        """Returns the version that the policy now has."""
        with self._path.open("rb", buffering=0) as file:
            (version,) = _VERSION.unpack(file.read(_VERSION.size))
            if version != self._version:
                self._policy.load_state_dict(weights.unpack(file.read()))
                self._version = version
        return self._version
