"""The part of a network that all its heads share: an encoder, and an LSTM if asked for."""

from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from pacecar.algorithms import products
from pacecar.algorithms.batch import Batch
from pacecar.algorithms.encoders import make_encoder
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces


class Unrolled(NamedTuple):
    features: Tensor
    """[B, T, width]"""
    states: dict[int, Tensor]
    """The LSTM's state after the chunks' last step, and after each step that ends a game."""


class Torso(nn.Module):
    """A state is [N, 2, lstm_size], or [N, 2, 0] without an LSTM. Games start from zeros."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, spaces)
        self.state_shape = (2, settings.lstm_size if settings.lstm else 0)
        self.width = self.state_shape[1] or self.encoder.width
        self.lstm = nn.LSTM(self.encoder.width, self.width) if settings.lstm else None

    @property
    def recurrent(self) -> bool:
        return self.lstm is not None

    def forward(self, observations: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step, as an actor takes it: features and the next state."""
        features = self.encoder(observations)
        if not self.recurrent:
            return features, state
        hidden, cell = self._step(features, *state.unbind(1))
        return hidden, torch.stack((hidden, cell), dim=1)

    def unroll(self, batch: Batch) -> Unrolled:
        """All steps of a batch, as the learner takes them."""
        features = self._encode(batch, batch["stacks"])
        if not self.recurrent:
            return Unrolled(features, {})
        state = batch["state"]
        if burn_in := batch["burn_in_start"].shape[1]:
            with torch.no_grad():
                prefix = self._encode(batch, batch["burn_in_stacks"])
                state = self._scan(prefix, batch["burn_in_start"], state).states[burn_in - 1]
        return self._scan(features, batch["start"], state)

    @torch.no_grad()
    def beyond(self, batch: Batch, unrolled: Unrolled | None = None) -> Tensor:
        """The features of the observations that the batch's `tails` lead to."""
        rows, steps = batch.tails
        observations = batch.observe(batch["next_stacks"][rows, steps])
        if not self.recurrent:
            return self.encoder(observations)
        states = (unrolled or self.unroll(batch)).states
        tails = zip(rows.tolist(), steps.tolist(), strict=True)
        return self(observations, torch.stack([states[step][row] for row, step in tails]))[0]

    def _step(self, features: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The fused LSTM would rearrange all its weights first, which takes five times as long."""
        assert self.lstm is not None
        for_features, for_hidden, *biases = cast(list[Tensor], self.lstm.all_weights[0])
        gates = products.linear(features, for_features, biases[0])
        gates = gates + products.linear(hidden, for_hidden, biases[1])
        admit, keep, news, show = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
        return show.sigmoid() * cell.tanh(), cell

    def _encode(self, batch: Batch, stacks: Tensor) -> Tensor:
        return self.encoder(batch.observe(stacks)).unflatten(0, stacks.shape[:2])

    def _scan(self, features: Tensor, start: Tensor, state: Tensor) -> Unrolled:
        """Run the fused LSTM over each stretch in which no game starts."""
        cuts = sorted({0, start.shape[1], *start.any(0).nonzero().flatten().tolist()})
        stretches, states = [], {}
        for begin, end in pairwise(cuts):
            state = state * ~start[:, begin, None, None]
            stretch, state = self._remember(features[:, begin:end].transpose(0, 1), state)
            stretches.append(stretch)
            states[end - 1] = state
        return Unrolled(torch.cat(stretches).transpose(0, 1), states)

    def _remember(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        assert self.lstm is not None
        hidden, cell = state.transpose(0, 1).contiguous().split(1)
        features, (hidden, cell) = self.lstm(features, (hidden, cell))
        return features, torch.stack((hidden[0], cell[0]), dim=1)
