"""Several environments stepped together, on the native Atari path or the plain one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from pacecar.actors import catalog
from pacecar.actors.joystick import Joystick
from pacecar.actors.preprocessing import Env
from pacecar.core.errors import RunError
from pacecar.core.settings import Settings

_NO_LIMIT = 2**31 - 1
_NATIVE_ARGUMENTS = {
    "game",
    "frameskip",
    "repeat_action_probability",
    "full_action_space",
    "max_num_frames_per_episode",
}


class Transition(NamedTuple):
    frame: np.ndarray
    """What each action led to. Where a game has ended, its true last frame."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Environments(Protocol):
    """Nothing resets by itself, so no transition ever joins two games."""

    def reset(self, which: np.ndarray) -> np.ndarray:
        """The first frames of new games, wherever the mask says. At first, that is everywhere."""

    def step(self, actions: np.ndarray) -> Transition: ...

    def close(self) -> None: ...


def make_environments(settings: Settings, seeds: Sequence[int]) -> Environments:
    """One environment for each seed."""
    spec = catalog.find_spec(settings.env, settings.env_kwargs)
    native = (
        catalog.is_atari(spec)
        and spec.kwargs.keys() <= _NATIVE_ARGUMENTS
        and isinstance(spec.kwargs.get("frameskip"), int)
        and not (spec.max_episode_steps or spec.additional_wrappers)
    )
    return NativeAtari(spec, settings, seeds) if native else Plain(settings, seeds)


def environment_seeds(entropy: Sequence[int], count: int) -> list[int]:
    """Unrelated seeds, so that neither neighbouring actors nor neighbouring runs share games."""
    return (np.random.SeedSequence(entropy).generate_state(count) >> 1).tolist()


def step_each(envs: Sequence[Env], actions: np.ndarray) -> Transition:
    steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
    frames, rewards, terminated, truncated, _ = zip(*steps, strict=True)
    return Transition(
        _finite(np.array(frames), "an observation"),
        _finite(_column(rewards, np.float64), "a reward"),
        _column(terminated, bool),
        _column(truncated, bool),
    )


def _column(values: Sequence[Any], dtype: type) -> np.ndarray:
    """An environment may give a number at one step, and an array of one number at the next."""
    return np.fromiter(values, (dtype, (1,)), len(values))[:, 0]


class Plain:
    def __init__(self, settings: Settings, seeds: Sequence[int]) -> None:
        self._envs = [catalog.make_env(settings) for _ in seeds]
        self._seeds = dict(enumerate(seeds))

    def reset(self, which: np.ndarray) -> np.ndarray:
        starting = np.flatnonzero(which).tolist()
        frames = [self._envs[i].reset(seed=self._seeds.pop(i, None))[0] for i in starting]
        return _finite(np.array(frames), "an observation")

    def step(self, actions: np.ndarray) -> Transition:
        return step_each(self._envs, actions)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class NativeAtari:
    """ale-py's vector environment, set to do just what the plain path does."""

    def __init__(self, spec: EnvSpec, settings: Settings, seeds: Sequence[int]) -> None:
        arguments = {"repeat_action_probability": 0.25, **spec.kwargs}
        # Its own time limit would end a step early and give a stale last frame.
        self._frame_limit = arguments.pop("max_num_frames_per_episode", None) or _NO_LIMIT
        if settings.joystick:
            arguments["full_action_space"] = True
        self._env = AtariVectorEnv(
            **arguments,
            num_envs=len(seeds),
            num_threads=1,
            max_num_frames_per_episode=_NO_LIMIT,
            img_height=settings.image_size,
            img_width=settings.image_size,
            grayscale=settings.grayscale,
            stack_num=1,
            maxpool=settings.max_pool and arguments["frameskip"] > 1,
            noop_max=settings.noop_max,
            reward_clipping=False,
            use_fire_reset=False,
        )
        self._seeds: np.ndarray | None = np.array(seeds)
        self._joystick = Joystick(self._env.ale.get_action_set()) if settings.joystick else None

    def reset(self, which: np.ndarray) -> np.ndarray:
        seeds, self._seeds = self._seeds, None
        frames, _ = self._env.reset(seed=seeds, options={"reset_mask": which})  # type: ignore[var-annotated]
        return frames[which, 0]

    def step(self, actions: np.ndarray) -> Transition:
        if self._joystick:
            actions = self._joystick(actions)
        frames, reward, terminated, _, info = self._env.step(actions)
        truncated = info["episode_frame_number"] >= self._frame_limit
        return Transition(frames[:, 0], reward.astype(np.float64), terminated, truncated)

    def close(self) -> None:
        self._env.close()


def _finite(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype != np.uint8 and not np.isfinite(values).all():
        raise RunError(f"the environment gave {what} that is not finite")
    return values
