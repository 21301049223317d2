"""Whole games, played for their raw scores."""

import logging
import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import loky
import numpy as np
from scipy.special import stdtrit

from pacecar.actors import catalog
from pacecar.actors.environments import environment_seeds, step_each
from pacecar.actors.player import Player
from pacecar.algorithms.base import Policy
from pacecar.core.errors import RunError
from pacecar.core.hardware import keep_freed_memory
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces

MAX_GAME_STEPS = 250_000

_PIXEL_SEATS, _VECTOR_SEATS = 32, 128  # games at once, so that inference is batched
_GAMES_PER_SEAT = 4
_ALONE_SECONDS = 0.5  # a shorter evaluation is over before a helper has imported torch
_POLL_SECONDS = 0.02
_HELPER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # or loky replaces a helper that has loaded large games
}

Table = list[int]
"""The seeds of games that are played together."""
Results = list[tuple[float, int]]
"""Each game's score and length."""
Play = Callable[[Table], Results]

log = logging.getLogger(__name__)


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

    Each thread beyond the caller's has a process play for it. Who plays which table of games
    changes no result.
    """
    seats = _PIXEL_SEATS if spaces.pixels else _VECTOR_SEATS
    count = min(games, threads * math.ceil(games / (threads * seats * _GAMES_PER_SEAT)))
    tables = [each.tolist() for each in np.array_split(game_seeds(seed, games), count)]
    play = partial(_play, policy, settings, spaces, seats, greedy)
    scores, lengths = zip(*_share(play, tables, min(threads, count) - 1, settings.env), strict=True)
    return Evaluation(list(scores), list(lengths))


def _play(
    policy: Policy, settings: Settings, spaces: Spaces, seats: int, greedy: bool, table: Table
) -> Results:
    """Each seat takes the table's next game when its own ends.

    These are plain environments: a native batch would have to step its finished games too.
    """
    games = np.arange(min(seats, len(table)))  # which one each seat is playing
    waiting = deque(range(len(games), len(table)))
    scores, lengths = np.zeros(len(table)), np.zeros(len(table), np.int64)
    player = Player(policy, spaces, len(games), None if greedy else table[0])
    with ExitStack() as stack:
        envs = [stack.enter_context(catalog.make_env(settings)) for _ in games]
        firsts = [env.reset(seed=seed)[0] for env, seed in zip(envs, table, strict=False)]
        stacks = np.array([[first] * spaces.stack for first in firsts])
        while envs:
            actions = player.decide(stacks)["action"]
            frames, rewards, terminated, truncated = step_each(envs, actions)
            stacks[:, :-1], stacks[:, -1] = stacks[:, 1:], frames
            scores[games] += rewards
            lengths[games] += 1
            if lengths.max() > MAX_GAME_STEPS:
                raise RunError(
                    f"a game has not ended in {MAX_GAME_STEPS:,} steps; "
                    "give the environment a time limit with env_kwargs.max_episode_steps"
                )
            ended = terminated | truncated
            if not ended.any():
                continue
            player.forget(ended)
            for seat in np.flatnonzero(ended)[: len(waiting)]:
                games[seat], ended[seat] = waiting.popleft(), False
                stacks[seat] = envs[seat].reset(seed=table[games[seat]])[0]
            player.keep(~ended)
            games, stacks = games[~ended], stacks[~ended]
            envs = [env for env, left in zip(envs, ended, strict=True) if not left]
    return list(zip(scores.tolist(), lengths.tolist(), strict=True))


def _share(play: Play, tables: list[Table], helpers: int, env: str) -> Results:
    """Play the tables here, and if that takes a while, in helper processes too.

    The table of a helper that fails is played here, where an environment's own fault recurs.
    """
    waiting, played, over = deque(enumerate(tables)), dict[int, Results](), threading.Event()

    def work(play: Play) -> None:
        while True:
            try:
                index, table = waiting.popleft()
            except IndexError:
                return
            played[index] = play(table)

    def assist() -> None:
        if not over.wait(_ALONE_SECONDS) and waiting:
            with suppress(futures.CancelledError), _helper(play, env, over) as remote:
                work(remote)

    with futures.ThreadPoolExecutor(max(1, helpers)) as threads:
        assistants = [threads.submit(assist) for _ in range(helpers)]
        try:
            work(play)
            while len(played) < len(tables) and futures.wait(assistants, _POLL_SECONDS).not_done:
                pass
        finally:
            over.set()
    results = [game for i, table in enumerate(tables) for game in played.get(i) or play(table)]
    if failures := [error for each in assistants if (error := each.exception())]:
        log.warning("the evaluation went on without a helper that failed: %s", failures[0])
    return results


@contextmanager
def _helper(play: Play, env: str, over: threading.Event) -> Iterator[Play]:
    """`play` in a new process, once that is ready. Unlike a spawned one, it runs no `__main__`."""

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        future = pool.submit(function, *arguments)
        while not futures.wait([future], _POLL_SECONDS).done:
            if over.is_set():
                raise futures.CancelledError
        return future.result()

    message = cloudpickle.dumps(catalog.bringing(env, play))
    pool = loky.ProcessPoolExecutor(1, env=_HELPER_ENVIRONMENT)
    try:
        pool.submit(signal.signal, signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's
        call(_settle_in, os.getpid())
        call(_play_for, message, [])
        yield partial(call, _play_for, message)
    finally:
        pool.shutdown(kill_workers=True)


def _settle_in(caller: int) -> None:
    def leave_with_the_caller() -> None:
        while os.getppid() == caller:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=leave_with_the_caller, daemon=True).start()
    os.dup2(2, 1)  # an environment's prints must not spoil the caller's output
    keep_freed_memory()


def _play_for(message: bytes, table: Table) -> Results:
    """An empty table only tries whether all that `play` needs can be imported here."""
    play = cloudpickle.loads(message)
    return play(table) if table else []
