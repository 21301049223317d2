"""From the shards to the learner's device."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import grpc
import numpy as np
import torch

from pacecar.algorithms.batch import Batch
from pacecar.core import chunk
from pacecar.core.settings import ReplaySettings, Settings
from pacecar.learners.devices import Uploader
from pacecar.replay.client import ReplayClient, Sample
from pacecar.replay.layout import FRESH, REPLAY

_GPU_DECODERS = 4  # a GPU learns from frames faster than one core unpacks them


class Meal(NamedTuple):
    """One learner's share of all that one version of the weights learns from."""

    fresh: Batch
    replayed: Batch | None = None
    sample: Sample | None = None


class Feed:
    def __init__(
        self, settings: Settings, replay: ReplayClient, device: torch.device, rank: int = 0
    ) -> None:
        self._settings, self._replay, self._rank = settings, replay, rank
        self._upload = Uploader(device)
        self._threads = _GPU_DECODERS if device.type == "cuda" else 1

    def fetch(self, tickets: Mapping[str, Sequence[int]], first_step: int) -> Meal:
        """The rounds that each shard holds under its `tickets`, with their due of replay."""
        settings = self._settings
        self._replay.use(list(tickets))
        chunks = self._replay.take(FRESH, list(tickets.values()), self._rank, settings.learners)
        fresh = self._upload(Batch.of(chunk.decode(chunks, self._threads)))
        if not isinstance(settings, ReplaySettings):
            return Meal(fresh)

        before = first_step // settings.rollout // settings.learners
        if not (sample := self._sample(settings, settings.replayed_chunks(before, len(chunks)))):
            return Meal(fresh)
        replayed = chunk.decode(sample.chunks, self._threads)
        _, beta = settings.priority_exponents or (0, 0)
        weight = (sample.probabilities.min() / sample.probabilities) ** beta
        replayed.fields["weight"] = weight.astype(np.float32)[:, None].repeat(settings.rollout, 1)
        return Meal(fresh, self._upload(Batch.of(replayed)), sample)

    def prioritize(self, sample: Sample, priorities: torch.Tensor) -> None:
        if isinstance(self._settings, ReplaySettings) and self._settings.priority_exponents:
            with suppress(grpc.RpcError):  # a shard that has gone needs none
                self._replay.prioritize(REPLAY, sample, priorities.cpu().numpy())

    def _sample(self, settings: ReplaySettings, count: int) -> Sample | None:
        """None before replay starts, and while a shard is being replaced."""
        after = math.ceil(settings.replay_start / settings.rollout)
        with suppress(LookupError, grpc.RpcError):
            return self._replay.sample(REPLAY, count, after=after) if count else None
        return None
