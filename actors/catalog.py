"""From an environment's id to the environment, with its preprocessing."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, parse_env_id

from pacecar.actors import preprocessing
from pacecar.actors.preprocessing import Env
from pacecar.core.errors import InputError, unknown
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces

T = TypeVar("T")

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def find_spec(env: str, kwargs: Mapping[str, Any]) -> EnvSpec:
    """The registered environment, with the user's keyword arguments over its own."""
    module, _, name = env.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise InputError(f"cannot import {module!r} for {env!r}: {error!r}") from error
    if name not in gym.registry:
        raise unknown("environment", name, _likely_ids(name))
    spec = gym.registry[name]
    return dataclasses.replace(spec, kwargs={**spec.kwargs, **kwargs})


def bringing(env: str, function: Callable[..., T]) -> Callable[..., T]:
    """`function` for another process, with an environment that only this program may know."""
    spec = find_spec(env, {})
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec.entry_point = pkgutil.resolve_name(spec.entry_point)  # pickled by value
    return partial(_registering, spec, function)


def _registering(spec: EnvSpec, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    gym.registry[spec.id] = spec
    return function(*args, **kwargs)


def _likely_ids(name: str) -> list[str]:
    """The ids with the same name apart from version and namespace, or else all of them."""

    def bare(env_id: str) -> str:
        return env_id.rpartition("/")[2].split("-v")[0].lower()

    same = [env_id for env_id in gym.registry if bare(env_id) == bare(name)]
    return sorted(same, key=lambda env_id: parse_env_id(env_id)[2] or 0) or list(gym.registry)


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv" and spec.kwargs.get("obs_type") != "ram"


def observation_kind(spec: EnvSpec) -> Literal["atari", "image", "vector"]:
    """Which recipe suits the environment."""
    if is_atari(spec):
        return "atari"
    with _make(spec) as env:
        return "image" if preprocessing.is_image(env.observation_space) else "vector"


def make_env(settings: Settings) -> Env:
    """One environment that gives single frames. This is the plain path."""
    spec = find_spec(settings.env, settings.env_kwargs)
    if settings.joystick and not is_atari(spec):
        raise InputError(f"joystick is for Atari games, which {settings.env} is not")
    env = _make_atari(spec, settings) if is_atari(spec) else _make(spec)
    return preprocessing.standard_actions(preprocessing.standard_frames(env, settings))


def find_spaces(settings: Settings) -> Spaces:
    with make_env(settings) as env:
        shape = env.observation_space.shape
        assert shape is not None
        return Spaces(shape, settings.frame_stack, *preprocessing.action_kind(env.action_space))


def _make_atari(spec: EnvSpec, settings: Settings) -> Env:
    kwargs = dict(spec.kwargs)
    skip = kwargs.get("frameskip", 4)
    skip = tuple(skip) if isinstance(skip, list) else skip
    step_limit = kwargs.pop("max_episode_steps", spec.max_episode_steps)
    kwargs["obs_type"] = "grayscale" if settings.grayscale else "rgb"
    if settings.joystick:
        kwargs["full_action_space"] = True
    if kwargs.get("continuous"):
        raise InputError("use joystick=true for continuous Atari actions, not env_kwargs")
    whole = isinstance(skip, int) and skip > 0
    if not (whole or (isinstance(skip, tuple) and len(skip) == 2 and 0 < skip[0] < skip[1])):
        raise InputError(f"frameskip must be a positive integer or a range, not {skip!r}")

    env = _make(dataclasses.replace(spec, kwargs=kwargs | {"frameskip": 1}, max_episode_steps=None))
    env = preprocessing.AtariSteps(env, skip, settings)
    if step_limit:
        env = gym.wrappers.TimeLimit(env, step_limit)
    return preprocessing.joystick(env) if settings.joystick else env


def _make(spec: EnvSpec) -> Env:
    kwargs = dict(spec.kwargs)
    step_limit = kwargs.pop("max_episode_steps", None)  # gym.make's own, not the environment's
    try:
        return gym.make(dataclasses.replace(spec, kwargs=kwargs), step_limit, True)
    except Exception as error:
        raise InputError(f"cannot make {spec.id}: {type(error).__name__}: {error}") from error
