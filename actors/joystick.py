"""Atari's joystick as a continuous action: (x, y, button) in [-1, 1]³."""

import itertools
from collections.abc import Sequence

import numpy as np
from ale_py import Action, AtariEnv

_THRESHOLD = 1 / 3


class Joystick:
    """Gives indices into `legal`, a game's full set of actions. A few games have no button."""

    def __init__(self, legal: Sequence[Action]) -> None:
        self._indices = np.zeros((3, 3, 2), np.int64)
        for x, y, pressed in itertools.product((-1, 0, 1), (-1, 0, 1), (False, True)):
            wanted = (AtariEnv.map_action_idx(x, y, fire) for fire in (pressed, False))
            nearest = next((action for action in wanted if action in legal), Action.NOOP)
            self._indices[x + 1, y + 1, int(pressed)] = legal.index(nearest)

    def __call__(self, action: np.ndarray) -> np.ndarray:
        x, y = np.digitize(action[..., :2], (-_THRESHOLD, _THRESHOLD)).T
        return self._indices[x, y, (action[..., 2] > 0).astype(int)]
