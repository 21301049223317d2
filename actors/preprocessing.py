"""Gymnasium wrappers that bring any supported environment to the form that `Spaces` describes."""

from functools import reduce
from typing import Any, SupportsFloat

import cv2
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from pacecar.actors.joystick import Joystick
from pacecar.core.errors import InputError, RunError
from pacecar.core.settings import Settings
from pacecar.core.spaces import ActionKind

Env = gym.Env[Any, Any]
Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

MAX_VECTOR_SIZE = 2**16

_MIN_IMAGE_SIDE = 16

cv2.setNumThreads(0)  # the frames are small, and the cores are taken


def is_image(space: gym.Space[Any]) -> bool:
    """Bounded, at least 16 pixels a side, and either uint8 or with a channel axis."""
    if not (isinstance(space, Box) and space.is_bounded()):
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= _MIN_IMAGE_SIDE
    return len(space.shape) == 3 and sorted(space.shape)[1] >= _MIN_IMAGE_SIDE


def action_kind(space: gym.Space[Any]) -> tuple[ActionKind, tuple[int, ...]]:
    if isinstance(space, Discrete):
        return "Discrete", (int(space.n),)
    if isinstance(space, MultiDiscrete):
        return "MultiDiscrete", tuple(space.nvec.flatten().tolist())
    if isinstance(space, Box) and np.issubdtype(space.dtype, np.floating):
        return "Box" if space.is_bounded() else "unbounded Box", (space.low.size,)
    raise InputError(
        f"the action space {space} is not supported; use Discrete, MultiDiscrete or a Box of floats"
    )


def joystick(env: Env) -> Env:
    stick = Joystick(env.get_wrapper_attr("ale").getLegalActionSet())
    return gym.wrappers.TransformAction(env, stick, Box(-1, 1, (3,)))


def standard_actions(env: Env) -> Env:
    """Discrete actions that count from 0, or a flat Box, in [-1, 1] if it is bounded."""
    space = env.action_space
    kind, sizes = action_kind(space)
    if isinstance(space, Discrete):
        first = int(space.start)
        return gym.wrappers.TransformAction(env, lambda a: int(a) + first, Discrete(sizes[0]))
    if isinstance(space, MultiDiscrete):
        firsts = space.start
        return gym.wrappers.TransformAction(
            env,
            lambda a: firsts + np.reshape(a, firsts.shape).astype(firsts.dtype),
            MultiDiscrete(list(sizes)),
        )
    assert isinstance(space, Box)
    low, high, dtype = space.low, space.high, space.dtype
    bounded = kind == "Box"
    middle, reach = (low / 2 + high / 2, high / 2 - low / 2) if bounded else (0, 1)
    limit = 1 if bounded else np.inf
    return gym.wrappers.TransformAction(
        env,
        lambda a: (middle + reach * np.reshape(a, low.shape)).clip(low, high).astype(dtype),
        Box(-limit, limit, sizes),
    )


def standard_frames(env: Env, settings: Settings) -> Env:
    """Square uint8 images with any channels last, or flat float32 vectors (one-hot if Discrete)."""
    space = env.observation_space
    if not isinstance(space, Box | Discrete):
        raise InputError(
            f"the observation space {space} is not supported; use Box or Discrete "
            "(gymnasium.wrappers.FlattenObservation makes a Box of most others)"
        )
    if isinstance(space, Box) and is_image(space):
        return _images(env, space, settings)
    if (size := gym.spaces.flatdim(space)) > MAX_VECTOR_SIZE:
        raise InputError(
            f"observations of {size} numbers exceed the limit of {MAX_VECTOR_SIZE} for vectors; "
            "an image needs finite bounds to be taken for one"
        )

    def vector(observation: Any) -> np.ndarray:
        if isinstance(space, Discrete):
            observation = gym.spaces.flatten(space, observation)
        return np.array(observation, np.float32).reshape(size)

    return gym.wrappers.TransformObservation(env, vector, Box(-np.inf, np.inf, (size,)))


def _images(env: Env, space: Box, settings: Settings) -> Env:
    channels_first = len(space.shape) == 3 and space.shape[0] < min(space.shape[1:])
    low, high, side = float(space.low.min()), float(space.high.max()), settings.image_size

    def image(observation: Any) -> np.ndarray:
        pixels = np.asarray(observation)
        if pixels.dtype != np.uint8 or (low, high) != (0, 255):
            if not np.isfinite(pixels).all():
                raise RunError("the environment gave an observation that is not finite")
            pixels = np.rint((pixels - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
        if channels_first:
            pixels = np.ascontiguousarray(pixels.transpose(1, 2, 0))
        if settings.grayscale and pixels.shape[2:] == (3,):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        if pixels.ndim == 3 and pixels.shape[2] > 4:  # more than OpenCV shrinks at once
            return np.dstack([resize(plane) for plane in cv2.split(pixels)])
        return resize(pixels)

    def resize(pixels: np.ndarray) -> np.ndarray:
        return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)

    shape = image(space.low).shape
    return gym.wrappers.TransformObservation(env, image, Box(0, 255, shape, np.uint8))


class AtariSteps(gym.Wrapper[Any, Any, Any, Any]):
    """No-op starts, frame skip and pooling, around an Atari game that skips no frames itself.

    Unlike Gymnasium's own wrapper it can skip at random, as ids such as `Enduro-v4` do.
    """

    def __init__(self, env: Env, skip: int | tuple[int, int], settings: Settings) -> None:
        super().__init__(env)
        self._skip, self._noop_max = skip, settings.noop_max
        self._seen = 2 if settings.max_pool else 1
        self._game: Any = env.unwrapped
        self._wrapped = bool(env.spec and env.spec.additional_wrappers)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        screen, info = self.env.reset(**arguments)
        for _ in range(self.np_random.integers(max(1, self._noop_max))):
            screen, _, _, _, info = self.env.step(0)
        return screen, info

    def step(self, action: Any) -> Step:
        frames = self._skip if isinstance(self._skip, int) else self.np_random.integers(*self._skip)
        # Frames that no one will see need no screen. A user's wrapper sees them all.
        unseen = 0 if self._wrapped else max(0, frames - self._seen)
        press = self._game._action_set[action]
        screens, total = [], float(sum(self._game.ale.act(press) for _ in range(unseen)))
        for _ in range(frames - unseen):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(screen)
            total += float(reward)
            if terminated or truncated:
                break
        return reduce(np.maximum, screens[-self._seen :]), total, terminated, truncated, info
