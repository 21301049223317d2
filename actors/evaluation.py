"""Whole games, played for their raw scores."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pacecar.actors.environments import Environments, environment_seeds, make_environments
from pacecar.actors.player import Player
from pacecar.algorithms.base import Policy
from pacecar.core.errors import RunError
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces

MAX_GAME_STEPS = 250_000

_GAMES_AT_ONCE = 16  # for each thread, so that inference is batched


@dataclass(frozen=True)
class Evaluation:
    scores: list[float]
    lengths: list[int]

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval for the mean. One game has none."""
        if (games := len(self.scores)) < 2:
            return None
        margin = float(stdtrit(games - 1, 0.975) * np.std(self.scores, ddof=1) / games**0.5)
        return self.mean - margin, self.mean + margin

    def statistics(self) -> dict[str, float]:
        return {
            "games": len(self.scores),
            "mean": self.mean,
            "std": float(np.std(self.scores)),
            "min": min(self.scores),
            "max": max(self.scores),
        }

    def as_dict(self) -> dict[str, Any]:
        lists = {"interval": self.interval, "scores": self.scores, "lengths": self.lengths}
        return self.statistics() | lists


def game_seeds(seed: int, games: int) -> list[int]:
    """From a stream that no actor uses, so that a policy is not judged on its training games."""
    return environment_seeds((seed, 0, 0, 0, 1), games)


def evaluate(
    policy: Policy,
    settings: Settings,
    spaces: Spaces,
    games: int,
    seed: int,
    threads: int = 1,
    greedy: bool = False,
) -> Evaluation:
    """Play exactly `games` games, each to its end, so that short ones are not favoured.

    Threads run in parallel wherever the work is native code: the Atari emulator and the network.
    """
    results, cancelled = [_Result() for _ in range(games)], threading.Event()
    seeds = game_seeds(seed, games)

    def play_share(thread: int) -> None:
        waiting = list(zip(seeds, results, strict=True))[thread::threads]
        player_seed = None if greedy else waiting[0][0]
        player = Player(policy, spaces, min(len(waiting), _GAMES_AT_ONCE), player_seed)
        _play(player, settings, waiting, cancelled)

    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(play_share, range(min(threads, games))))
        finally:
            cancelled.set()
    return Evaluation([each.score for each in results], [each.length for each in results])


@dataclass
class _Result:
    score: float = 0
    length: int = 0


@dataclass
class _Game:
    env: Environments
    result: _Result
    stack: list[np.ndarray]

    @classmethod
    def begin(cls, settings: Settings, seed: int, result: _Result) -> "_Game":
        env = make_environments(settings, [seed])
        return cls(env, result, [*env.reset(np.ones(1, bool))] * settings.frame_stack)

    def step(self, action: np.ndarray) -> bool:
        """Returns whether the game has ended."""
        frame, reward, terminated, truncated = self.env.step(action[np.newaxis])
        self.stack = [*self.stack[1:], frame[0]]
        self.result.score += reward.item()
        self.result.length += 1
        if self.result.length > MAX_GAME_STEPS:
            raise RunError(
                f"a game has not ended in {MAX_GAME_STEPS:,} steps; "
                "give the environment a time limit with env_kwargs.max_episode_steps"
            )
        return bool(terminated[0] or truncated[0])


def _play(
    player: Player,
    settings: Settings,
    waiting: list[tuple[int, _Result]],
    cancelled: threading.Event,
) -> None:
    """Each seat at the player's table takes the next waiting game when its own ends."""
    seats = [_Game.begin(settings, *waiting.pop()) for _ in player.state]
    while seats and not cancelled.is_set():
        actions = player.decide(np.array([game.stack for game in seats]))["action"]
        ended = np.array([game.step(action) for game, action in zip(seats, actions, strict=True)])
        player.forget(ended)
        for seat in np.flatnonzero(ended)[::-1]:
            seats[seat].env.close()
            if waiting:
                seats[seat] = _Game.begin(settings, *waiting.pop())
            else:
                player.keep(np.arange(len(seats)) != seat)
                del seats[seat]
