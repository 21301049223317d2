"""The acting loop: play a round, and hand back its chunks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pacecar.actors.environments import environment_seeds, make_environments
from pacecar.actors.player import Player
from pacecar.actors.recorder import Recorder
from pacecar.algorithms.base import Algorithm
from pacecar.core import chunk


class Game(NamedTuple):
    score: float
    length: int
    offset: int
    """The steps that the round had played when this game ended."""


class Round(NamedTuple):
    chunks: list[bytes]
    games: list[Game]
    steps: int


class Actor:
    def __init__(self, algorithm: Algorithm[Any, Any], rank: int, first_step: int = 0) -> None:
        """`first_step` is where the run resumes, so that it does not play its first games again."""
        self._algorithm, self._settings = algorithm, algorithm.settings
        count, spaces = self._settings.envs_per_actor, algorithm.spaces
        seed, *seeds = environment_seeds((self._settings.seed, rank, first_step), 1 + count)
        self._envs = make_environments(self._settings, seeds)
        self._player = Player(algorithm.policy, spaces, count, seed)
        self._explore = algorithm.explorer(rank, np.random.default_rng(seed))
        burn_in = self._settings.burn_in if self._settings.lstm else 0
        first = self._envs.reset(np.ones(count, bool))
        self._recorder = Recorder(first, spaces.stack, burn_in, self._player.state)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, np.int64)

    def play(self, refresh: Callable[[], int]) -> Round:
        """`refresh` loads the newest weights into the policy, and returns their version."""
        version, games = refresh(), []
        for step in range(1, self._settings.rollout + 1):
            ended = self._step()
            games += [Game(*game, offset=step * len(self._scores)) for game in ended]
            if not self._settings.actors_compute_gradients:
                refresh()  # each step records its own probabilities, so newer is simply better
        played = self._recorder.cut()
        played.fields["version"] = np.full(len(self._scores), version)
        chunks = chunk.encode(self._algorithm.digest(played))
        return Round(chunks, games, played.fields["reward"].size)

    def close(self) -> None:
        self._envs.close()

    def _step(self) -> list[tuple[float, int]]:
        """Step every environment. Returns the score and length of each game that ended."""
        player, recorder = self._player, self._recorder
        before = {"state": player.state, "previous_action": player.previous_action}
        decision = player.decide(recorder.observations())
        decision["action"] = self._explore(decision["action"], recorder.start)
        frame, reward, terminated, truncated = self._envs.step(decision["action"])
        learned = reward.clip(-1, 1) if self._settings.clip_rewards else reward
        recorder.record(
            frame,
            reward=learned.astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            **before,
            **decision,
        )
        self._scores += reward
        self._lengths += 1

        ended = terminated | truncated
        if not ended.any():
            return []
        games = zip(self._scores[ended].tolist(), self._lengths[ended].tolist(), strict=True)
        self._scores[ended] = self._lengths[ended] = 0
        player.forget(ended)
        recorder.restart(ended, self._envs.reset(ended))
        return list(games)
