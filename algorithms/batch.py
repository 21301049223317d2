"""Decoded chunks on the learner's device."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pacecar.algorithms import peers
from pacecar.core.chunk import Chunks

PER_CHUNK = frozenset({"version", "state", "burn_in_stacks", "burn_in_start"})
"""The fields that are not [B, T, ...]."""


@dataclass(frozen=True)
class Batch:
    """B chunks of T steps. Minibatches share `frames`, so taking one copies no image."""

    fields: dict[str, Tensor]
    frames: Tensor

    @classmethod
    def of(cls, chunks: Chunks) -> "Batch":
        fields = {name: torch.from_numpy(rows) for name, rows in chunks.fields.items()}
        return cls(fields, torch.from_numpy(chunks.frames))

    def __getitem__(self, name: str) -> Tensor:
        return self.fields[name]

    def __len__(self) -> int:
        return len(self["reward"])

    def adding(self, **fields: Tensor) -> "Batch":
        return Batch(self.fields | fields, self.frames)

    def rows(self, rows: Tensor) -> "Batch":
        fields = {name: field.index_select(0, rows) for name, field in self.fields.items()}
        return Batch(fields, self.frames)

    def as_steps(self) -> "Batch":
        """B·T chunks of one step, for a network without memory to shuffle freely."""
        per_step = {name: field for name, field in self.fields.items() if name not in PER_CHUNK}
        fields = {name: field.flatten(0, 1)[:, None] for name, field in per_step.items()}
        return Batch(fields, self.frames)

    def minibatches(self, steps: int) -> Iterator["Batch"]:
        """Every chunk once, in random order, in equal parts of about `steps` over all learners."""
        parts = min(len(self), max(1, round(peers.count() * self["reward"].numel() / steps)))
        order = torch.randperm(len(self), device=self.frames.device)
        return map(self.rows, order.tensor_split(parts))

    def observe(self, stacks: Tensor) -> Tensor:
        """The observations [N, K, ...] that `stacks` [..., K] stand for."""
        frames = self.frames.index_select(0, stacks.flatten())
        return frames.unflatten(0, (-1, stacks.shape[-1]))

    def discounts(self, gamma: float) -> Tensor:
        """The weight of the next state's value. A time limit does not cut it; a game's end does."""
        return gamma * ~self["terminated"]

    @property
    def continues(self) -> Tensor:
        """Whether the following step is in the same game."""
        return ~(self["terminated"] | self["truncated"])

    @cached_property
    def tails(self) -> tuple[Tensor, ...]:
        """The chunk and step of each next observation that matters and is not the next step's."""
        tails = self["truncated"].clone()
        tails[:, -1] = True
        return tails.nonzero(as_tuple=True)

    def shift(self, x_t: Tensor, at_tails: Tensor) -> Tensor:
        """A quantity at each step's next observation, given it at the steps and the `tails`."""
        return x_t.roll(-1, dims=1).index_put(self.tails, at_tails)
