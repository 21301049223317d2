"""From the shards to the learner's device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from pacecar.algorithms.batch import Batch
from pacecar.core import chunk
from pacecar.core.settings import ReplaySettings, Settings
from pacecar.learners.devices import Uploader
from pacecar.replay.client import ReplayClient, Sample
from pacecar.replay.layout import FRESH, REPLAY, shard_of


class Meal(NamedTuple):
    """All that one version of the weights learns from."""

    fresh: Batch
    replayed: Batch | None = None
    sample: Sample | None = None


class Feed:
    def __init__(
        self, settings: Settings, replay: ReplayClient, device: torch.device, first_batch: int = 0
    ) -> None:
        self._settings, self._replay = settings, replay
        self._upload = Uploader(device)
        self._first_batch = self._batch = first_batch

    def fetch(self, tickets: Sequence[int]) -> Meal:
        """The rounds that were played on these tickets, and their share of replayed chunks."""
        settings = self._settings
        rounds = np.bincount([shard_of(ticket, settings) for ticket in tickets]).tolist()
        chunks = [
            each
            for shard, count in enumerate(rounds)
            if count
            for each in self._replay.take(shard, FRESH, count * settings.round_chunks)
        ]
        fresh = self._upload(Batch.of(chunk.decode(chunks)))
        self._batch += 1
        if not isinstance(settings, ReplaySettings):
            return Meal(fresh)

        collected = (self._batch - self._first_batch) * settings.batch_steps
        count = settings.replayed_chunks(self._batch)
        if collected < settings.replay_start or not count:
            return Meal(fresh)
        sample = self._replay.sample(REPLAY, count)
        replayed = chunk.decode(sample.chunks)
        _, beta = settings.priority_exponents or (0, 0)
        weight = (sample.probabilities.min() / sample.probabilities) ** beta
        replayed.fields["weight"] = weight.astype(np.float32)[:, None].repeat(settings.rollout, 1)
        return Meal(fresh, self._upload(Batch.of(replayed)), sample)

    def prioritize(self, sample: Sample, priorities: torch.Tensor) -> None:
        if isinstance(self._settings, ReplaySettings) and self._settings.priority_exponents:
            self._replay.prioritize(REPLAY, sample, priorities.cpu().numpy())
