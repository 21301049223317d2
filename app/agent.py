"""A trained policy, for a plain Gymnasium loop or for evaluation."""

import copy
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from pacecar import algorithms
from pacecar.actors import catalog, evaluation
from pacecar.actors.player import Player
from pacecar.algorithms import weights
from pacecar.config import validate
from pacecar.core import hardware
from pacecar.core.checkpoints import Checkpoint
from pacecar.core.errors import InputError
from pacecar.core.run_folder import Run
from pacecar.core.settings import MAX_SEED, Settings
from pacecar.learners import devices

MAX_GAMES = 1_000_000


class Agent:
    """Call `reset` at the start of each game, then `act` on each observation of `make_env()`.

    Its actions are the environment's own, so a vector environment needs no wrapper at all.
    """

    def __init__(
        self, settings: Settings, checkpoint: Checkpoint, greedy: bool = False, seed: int = 0
    ) -> None:
        self.settings, self.checkpoint = settings, checkpoint
        self.spaces = checkpoint.manifest.spaces
        with torch.random.fork_rng(devices=[]):
            self.policy = algorithms.find(settings.algorithm).policy_type(settings, self.spaces)
        weights.load(self.policy, weights.unpack(checkpoint.policy))
        self._greedy, self._seed = greedy, seed
        (first,) = evaluation.game_seeds(seed, 1)  # so that it samples as `evaluate(1)` does
        self.player = Player(self.policy, self.spaces, 1, None if greedy else first)

    def make_env(self, **kwargs: Any) -> gym.Env[Any, Any]:
        """The run's environment, preprocessed. Keywords, such as `render_mode`, go to it."""
        env = self._standard_env(kwargs).env
        stack = self.spaces.stack
        return gym.wrappers.FrameStackObservation(env, stack) if stack > 1 else env

    def reset(self) -> None:
        """Forget the game so far."""
        self.player.forget(np.ones(1, bool))

    def act(self, observation: Any) -> Any:
        spaces = self.spaces
        shape = (spaces.stack, *spaces.frame_shape)
        frames = np.array(observation, np.uint8 if spaces.pixels else np.float32)
        if frames.shape not in (shape, shape[spaces.stack == 1 :]):
            raise InputError(
                f"expected an observation of shape {shape[spaces.stack == 1 :]}, not "
                f"{frames.shape}; make_env() gives an environment with the right preprocessing"
            )
        return self._own_action(self.player.decide(frames.reshape(1, *shape))["action"][0])

    def evaluate(self, games: int = 30, cores: int | None = None) -> evaluation.Evaluation:
        """Play whole games, on all cores by default. The same seed gives the same games."""
        require_games(games)
        policy = copy.deepcopy(self.policy)  # `act` stays in float32, as exports are
        devices.tune(policy, self.settings, devices.CPU, training=False)
        cores = cores or hardware.seats(hardware.usable_cores(), hardware.usable_memory())
        with devices.torch_threads(1):
            return evaluation.evaluate(
                policy, self.settings, self.spaces, games, self._seed, cores, self._greedy
            )

    @cached_property
    def _own_action(self) -> Callable[[np.ndarray], Any]:
        """From the policy's actions, which count from 0 or lie in [-1, 1], to the environment's."""
        with self._standard_env({}) as env:
            return env.func

    def _standard_env(self, kwargs: dict[str, Any]) -> gym.wrappers.TransformAction[Any, Any, Any]:
        env_kwargs = self.settings.env_kwargs | kwargs
        env = catalog.make_env(self.settings.model_copy(update={"env_kwargs": env_kwargs}))
        assert isinstance(env, gym.wrappers.TransformAction)
        return env


def require_games(games: int) -> None:
    if not 1 <= games <= MAX_GAMES:
        raise InputError(f"games must be from 1 to {MAX_GAMES:,}, not {games}")


def load(
    path: str | os.PathLike[str],
    *,
    best: bool = False,
    greedy: bool = False,
    seed: int = 0,
    env: str | None = None,
    trust: bool = False,
) -> Agent:
    """The policy of a run's newest checkpoint, or of its `best` by training score.

    It samples as training last did, unless `greedy`. `env` puts it in another environment with the
    same spaces. `trust` allows a folder that was made elsewhere to import the code that it names.
    """
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"seed must be from 0 to {MAX_SEED}, not {seed}")
    run = Run.open(path)
    checkpoint = run.checkpoints.load(best)
    values = checkpoint.manifest.settings | {"precision": "auto"}
    moved = env is not None and env != values["env"]
    if not trust:
        run.require_trust(values | ({"env": ""} if env else {}))
    if moved:
        values |= {"env": env, "env_kwargs": {}}
    settings = validate(algorithms.find(values["algorithm"]).settings_type, values)
    spaces = checkpoint.manifest.spaces
    if moved and (found := catalog.find_spaces(settings)) != spaces:
        raise InputError(f"{env} does not fit this policy: it has {found}, and not {spaces}")
    return Agent(settings, checkpoint, greedy, seed)
