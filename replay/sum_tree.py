"""Weighted choice among many leaves, in logarithmic time and a whole array at once."""

import numpy as np


class SumTree:
    """Node n holds the sum of nodes 2n and 2n + 1. Sums are recomputed, so they never drift."""

    def __init__(self, leaves: int) -> None:
        self._depth = (leaves - 1).bit_length()
        self._nodes = np.zeros(2 << self._depth)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def set(self, leaves: np.ndarray, masses: np.ndarray | float) -> None:
        nodes = leaves + (1 << self._depth)
        self._nodes[nodes] = masses
        for _ in range(self._depth if len(nodes) else 0):
            self._nodes[nodes >> 1] = self._nodes[nodes] + self._nodes[nodes ^ 1]
            nodes >>= 1

    def find(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The leaves that cover these points of [0, total), and their masses."""
        nodes = np.ones(len(points), np.int64)
        for _ in range(self._depth):
            left, right = self._nodes[2 * nodes], self._nodes[2 * nodes + 1]
            rightward = (points >= left) & (right > 0)  # rounding must not reach an empty leaf
            points = points - left * rightward
            nodes = 2 * nodes + rightward
        return nodes - (1 << self._depth), self._nodes[nodes]
