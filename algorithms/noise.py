"""Exploration for a deterministic policy with actions in [-1, 1]."""

import numpy as np

_MAX_HOLD = 200


class HeldNoise:
    """Gaussian noise on the policy's action, broken by random actions that are held for a while.

    Holding times follow a zeta distribution with exponent 2: most are a step, some are long
    enough to get somewhere (temporally extended ε-greedy, Dabney et al. 2021).
    """

    def __init__(self, intensity: np.ndarray, dimensions: int, rng: np.random.Generator) -> None:
        """`intensity` scales both kinds of noise, for each environment."""
        self._intensity, self._rng = intensity, rng
        self._held = np.zeros((len(intensity), dimensions), np.float32)
        self._remaining = np.zeros(len(intensity), np.int64)

    def __call__(
        self, action: np.ndarray, start: np.ndarray, sigma: float, hold_chance: float
    ) -> np.ndarray:
        rng, count = self._rng, len(action)
        self._remaining[start] = 0
        begins = (self._remaining <= 0) & (rng.random(count) < hold_chance * self._intensity)
        if begins.any():
            self._remaining[begins] = rng.zipf(2, count).clip(max=_MAX_HOLD)[begins]
            self._held[begins] = rng.uniform(-1, 1, action.shape)[begins]
        noisy = action + sigma * self._intensity[:, None] * rng.standard_normal(action.shape)
        played = np.where(self._remaining[:, None] > 0, self._held, noisy.clip(-1, 1))
        self._remaining -= 1
        return played.astype(np.float32)
