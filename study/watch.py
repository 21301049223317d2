"""A game as a film, with what the policy did and expected written under each frame."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch

from pacecar.actors import catalog
from pacecar.actors.evaluation import MAX_GAME_STEPS, game_seeds
from pacecar.agent import Agent, load
from pacecar.core.errors import InputError
from pacecar.core.run_folder import Run
from pacecar.study import film
from pacecar.study.network import Network
from pacecar.study.outputs import PathLike, destination, require_new, staged

_ATARI_FPS = 60
_USUAL_FPS = 30
_HEADLESS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}  # or pygame looks for devices


class Recording(NamedTuple):
    path: Path
    frames: int
    steps: int
    score: float
    """The game's, when the film ended."""


class Moment(NamedTuple):
    """What the policy saw, and what it made of that. A game's last has no action."""

    step: int
    screen: np.ndarray
    score: float
    action: str
    value: float | None


def watch(
    run: PathLike,
    *,
    out: PathLike | None = None,
    start: int = 0,
    steps: int | None = None,
    speed: float = 1,
    seed: int = 0,
    best: bool = False,
    greedy: bool = False,
    force: bool = False,
    trust: bool = False,
) -> Recording:
    """Record one game as MP4 or GIF: all of it, or `steps` steps from step `start`."""
    path = destination(out or f"{Run.open(run).path.resolve().name}.mp4", film.SUFFIXES)
    if path.is_dir():
        raise InputError(f"{path} is a folder; choose another --out")
    require_new(path, force)
    if start < 0 or (steps is not None and steps < 1):
        raise InputError("--start must be at least 0, and --steps at least 1")
    if not 0.1 <= speed <= 100:
        raise InputError(f"--speed must be from 0.1 to 100, not {speed}")
    agent = load(run, best=best, greedy=greedy, seed=seed, trust=trust)
    with patch.dict(os.environ, _HEADLESS), _visible_env(agent) as env, staged(path) as stage:
        rate = _steps_per_second(agent, env) * speed
        stride = math.ceil(rate / film.MAX_FPS[path.suffix.lower()])
        shown = range(start, min(start + (steps or MAX_GAME_STEPS), MAX_GAME_STEPS), stride)
        last = None

        def frames() -> Iterator[np.ndarray]:
            nonlocal last
            for last in moments(agent, env, game_seeds(seed, 1)[0], shown):
                yield film.captioned(last.screen, _captions(last))

        count = film.write(stage, frames(), rate / stride)
    assert last is not None
    return Recording(path, count, last.step, last.score)


def moments(agent: Agent, env: gym.Env[Any, Any], seed: int, shown: range) -> Iterator[Moment]:
    """Play a game as far as the steps to be `shown`, and give those, and its end if that comes."""
    network, player = Network.of(agent, env.action_space), agent.player
    names = _action_names(env)
    (observation, _), score = env.reset(seed=seed), 0.0
    agent.reset()
    for step in range(shown.stop):
        inputs = np.asarray(observation)[np.newaxis], player.state, player.previous_action
        action = agent.act(observation)
        if step in shown:
            with torch.inference_mode():
                value = network(*map(torch.tensor, inputs)).get("value")
            words = names[action] if names else _numbers(np.ravel(action))
            estimate = None if value is None else value.item()
            yield Moment(step, _screen(agent, env, observation), score, words, estimate)
        observation, reward, terminated, truncated, _ = env.step(action)
        score += float(np.sum(reward))  # type: ignore[call-overload]
        if terminated or truncated:
            if step + 1 < shown.start:
                raise InputError(f"the game ended at step {step + 1:,}, before --start")
            yield Moment(step + 1, _screen(agent, env, observation), score, "game over", None)
            return


def _visible_env(agent: Agent) -> gym.Env[Any, Any]:
    with agent.make_env() as env:
        renders = "rgb_array" in env.metadata.get("render_modes", ())
    if not (renders or agent.spaces.pixels):
        raise InputError(
            f"{agent.settings.env} has nothing to show: it has no `rgb_array` render mode, "
            "and its observations are not images"
        )
    return agent.make_env(render_mode="rgb_array") if renders else agent.make_env()


def _screen(agent: Agent, env: gym.Env[Any, Any], observation: Any) -> np.ndarray:
    if env.render_mode == "rgb_array":
        try:
            return np.asarray(env.render())
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"cannot draw {agent.settings.env}: {error}") from error
    frame = np.atleast_3d(observation[-1] if agent.spaces.stack > 1 else observation)
    return frame if frame.shape[2] == 3 else frame[..., [0, 0, 0]]


def _steps_per_second(agent: Agent, env: gym.Env[Any, Any]) -> float:
    spec = catalog.find_spec(agent.settings.env, agent.settings.env_kwargs)
    if catalog.is_atari(spec):
        skip = spec.kwargs.get("frameskip", 4)
        return _ATARI_FPS / (skip if isinstance(skip, int) else (sum(skip) - 1) / 2)
    return env.metadata.get("render_fps") or _USUAL_FPS


def _action_names(env: gym.Env[Any, Any]) -> list[str]:
    named = isinstance(env.action_space, gym.spaces.Discrete)
    if not (named and env.has_wrapper_attr("get_action_meanings")):
        return []
    meanings = env.get_wrapper_attr("get_action_meanings")()
    return [re.sub(r"(?<=.)(left|right|fire)", r"+\1", name.lower()) for name in meanings]


def _numbers(values: Iterable[Any]) -> str:
    words = (f"{each:+.1f}" if isinstance(each, np.floating) else str(each) for each in values)
    return " ".join(itertools.islice(words, 8))


def _captions(moment: Moment) -> dict[str, str]:
    return {
        "score": f"{moment.score:,.0f}" if moment.score.is_integer() else f"{moment.score:,.1f}",
        "action": moment.action,
        "value": "–" if moment.value is None else f"{moment.value:,.2f}",
    }
