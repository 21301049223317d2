"""Keeps what an actor's environments have shown and done, and cuts it into chunks."""

from collections import deque

import numpy as np

from pacecar.core.chunk import Chunks


class Recorder:
    """Frames go into one pool, and an observation is a stack of indices into it.

    A game's first stack repeats its first frame, so no stack reaches into another game.
    """

    def __init__(self, first: np.ndarray, stack: int, burn_in: int, state: np.ndarray) -> None:
        self._pool, self._used = first.copy(), len(first)
        self._stacks = np.arange(len(first)).repeat(stack).reshape(-1, stack)
        self.start = np.ones(len(first), bool)
        """Which environments are at the first step of a game."""
        self._steps: list[dict[str, np.ndarray]] = []
        # Before the first chunk there is nothing to burn in: steps that each start a game stand in.
        filler = {"stacks": self._stacks, "start": self.start, "state": np.zeros_like(state)}
        self._prefix = deque([filler] * burn_in, maxlen=burn_in)

    def observations(self) -> np.ndarray:
        return self._pool.take(self._stacks, axis=0)

    def record(self, frame: np.ndarray, **fields: np.ndarray) -> None:
        """Note a step in every environment, and the frame that it led to."""
        next_stacks = np.column_stack((self._stacks[:, 1:], self._store(frame)))
        step = {"stacks": self._stacks, "next_stacks": next_stacks, "start": self.start}
        self._steps.append(step | fields)
        self._stacks, self.start = next_stacks, np.zeros_like(self.start)

    def restart(self, which: np.ndarray, first: np.ndarray) -> None:
        """New games begin with these frames, wherever the mask says."""
        self._stacks, self.start = self._stacks.copy(), which
        self._stacks[which] = self._store(first)[:, None]

    def cut(self) -> Chunks:
        """The steps since the last cut, a row for each environment."""
        steps, prefix = self._steps, list(self._prefix)
        names = [name for name in steps[0] if name != "state"]
        fields = {name: np.stack([step[name] for step in steps], 1) for name in names}
        fields["state"] = (prefix or steps)[0]["state"]
        for name in ("stacks", "start"):
            columns = np.stack([step[name] for step in (*prefix, steps[0])], 1)
            fields[f"burn_in_{name}"] = columns[:, :-1]
        chunks = Chunks(fields, self._pool[: self._used])

        self._prefix.extend(steps)
        self._steps = []
        self._drop_unused_frames()
        return chunks

    def _store(self, frames: np.ndarray) -> np.ndarray:
        begin, self._used = self._used, self._used + len(frames)
        if self._used > len(self._pool):
            self._move(self._pool[:begin], capacity=2 * self._used)
        self._pool[begin : self._used] = frames
        return np.arange(begin, self._used)

    def _drop_unused_frames(self) -> None:
        stacks = np.stack([*(step["stacks"] for step in self._prefix), self._stacks])
        needed, renumbered = np.unique(stacks, return_inverse=True)
        self._move(self._pool[needed], capacity=len(self._pool))
        self._used, self._stacks = len(needed), renumbered[-1]
        self._prefix.extend(
            [step | {"stacks": new} for step, new in zip(self._prefix, renumbered, strict=False)]
        )

    def _move(self, frames: np.ndarray, capacity: int) -> None:
        self._pool = np.empty((capacity, *frames.shape[1:]), frames.dtype)
        self._pool[: len(frames)] = frames
