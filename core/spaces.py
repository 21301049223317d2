"""What a policy sees and does, after preprocessing."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

ActionKind = Literal["Discrete", "MultiDiscrete", "Box", "unbounded Box"]


@dataclass(frozen=True)
class Spaces:
    """An observation is `stack` frames: uint8 [H, W] or [H, W, C] images, or float32 vectors.

    Discrete actions count from 0, and `action_sizes` has the number of choices for each part.
    Box actions are flat, of length `action_sizes[0]`, and bounded ones lie in [-1, 1].
    """

    frame_shape: tuple[int, ...]
    stack: int
    action_kind: ActionKind
    action_sizes: tuple[int, ...]

    @property
    def pixels(self) -> bool:
        return len(self.frame_shape) > 1

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * (1 if self.pixels else 4)

    def no_action(self, count: int) -> np.ndarray:
        """What stands for the previous action at the start of `count` games."""
        if self.action_kind == "Discrete":
            return np.full(count, -1, np.int64)
        if self.action_kind == "MultiDiscrete":
            return np.full((count, len(self.action_sizes)), -1, np.int64)
        return np.zeros((count, *self.action_sizes), np.float32)
