"""Fitting a run to the cores and memory that this process may use."""

import math
from typing import Any

from pacecar.core import hardware
from pacecar.core.chunk import MAX_CHUNK_BYTES
from pacecar.core.errors import InputError
from pacecar.core.rpc import MAX_MESSAGE_BYTES
from pacecar.core.settings import ReplaySettings, Settings
from pacecar.core.spaces import Spaces
from pacecar.learners import devices
from pacecar.replay.layout import chunks_in_flight
from pacecar.replay.shard import BOOKKEEPING_BYTES, MAX_SAMPLE_CHUNKS

SIZED = ("actors", "shards", "replay_memory", "learner_threads")
"""What depends on the machine alone, and may differ between a run's sittings."""

_ENVS_PER_ACTOR = 8
_ACTORS_PER_SHARD = 16
_MAX_VECTOR_ACTORS = 4  # a small network's learner cannot use more
_MAX_LEARNER_THREADS = 16
_TORCH_PROCESS_BYTES = 250 * 10**6
_RAY_PROCESS_BYTES = 60 * 10**6


def fill(draft: Settings, pixels: bool) -> dict[str, Any]:
    """Values for the sizes, given those that `draft` has been told."""
    cores, memory, told = hardware.usable_cores(), hardware.usable_memory(), draft.model_fields_set
    on_gpu = devices.choose_device(draft).type == "cuda"
    actors = draft.actors
    if "actors" not in told:
        # With no lag the two sides take turns, so each may use every core.
        room = cores if draft.max_lag == 0 else cores - 2 if on_gpu else cores // 2
        room = min(
            room, memory // (2 * _TORCH_PROCESS_BYTES), 1024 if pixels else _MAX_VECTOR_ACTORS
        )
        actors = max(2, room)
        if "envs" in told:
            actors = max(n for n in range(1, actors + 1) if draft.envs % n == 0)
    threads = cores if draft.max_lag == 0 else max(1, cores - actors)
    return {
        "actors": actors,
        "envs": actors * _ENVS_PER_ACTOR,
        "shards": max(2, math.ceil(actors / _ACTORS_PER_SHARD)),
        "replay_memory": memory // 4,
        "learner_threads": min(threads, _MAX_LEARNER_THREADS) if pixels and not on_gpu else 1,
    }


def check(settings: Settings, spaces: Spaces) -> None:
    """Refuse settings that would wait for ever or not fit."""
    if settings.envs % settings.actors:
        raise InputError(
            f"{settings.envs} envs cannot be shared equally among {settings.actors} actors; change "
            f"actors, or set envs={math.ceil(settings.envs / settings.actors) * settings.actors}"
        )
    chunk = _chunk_bytes(settings, spaces)
    replayed = 0
    if isinstance(settings, ReplaySettings):
        replayed = math.ceil(settings.replay_ratio * settings.envs)
        if settings.replay_start > settings.replay_size:
            raise InputError(
                f"replay_start ({settings.replay_start}) is more than the table will ever hold "
                f"(replay_size, {settings.replay_size})"
            )
    if chunk > MAX_CHUNK_BYTES:
        raise InputError(f"a chunk of {_mb(chunk)} exceeds {_mb(MAX_CHUNK_BYTES)}; lower rollout")
    # A message holds compressed chunks, which for images are many times smaller than this.
    per_shard = max(settings.envs, replayed) / settings.shards
    if replayed > MAX_SAMPLE_CHUNKS or per_shard * chunk > MAX_MESSAGE_BYTES:
        raise InputError("a batch is too large to send; lower envs, rollout or replay_ratio")

    # Rounds go to the shards in turn, and a batch cannot start until all of its rounds are in.
    rounds = chunks_in_flight(settings) // settings.round_chunks
    worst = 2 * chunk  # if every step ends a game, each adds a last frame and a first
    queued = math.ceil(rounds / settings.shards) * settings.envs_per_actor * worst
    if queued * settings.shards > settings.replay_memory:
        raise InputError(
            f"replay_memory ({_mb(settings.replay_memory)}) may not hold the chunks in flight "
            f"({_mb(queued * settings.shards)}); raise it, or lower envs, rollout or max_lag"
        )
    needed = _TORCH_PROCESS_BYTES + 2 * (settings.envs + replayed) * chunk
    if not settings.serial:
        needed += (settings.actors + 1) * _TORCH_PROCESS_BYTES
        needed += (settings.shards + 3) * _RAY_PROCESS_BYTES
    if needed > (memory := hardware.usable_memory()):
        raise InputError(
            f"this run needs about {_mb(needed)} of memory and has {_mb(memory)}; "
            "lower actors, envs or rollout, or use --serial"
        )


def check_weights(settings: Settings, size: int) -> None:
    """Refuse a network of `size` bytes that could not be saved, or whose gradient not be sent."""
    if 3 * size > MAX_MESSAGE_BYTES:  # Adam keeps two numbers for each weight
        raise InputError(
            f"a checkpoint of {_mb(3 * size)} exceeds {_mb(MAX_MESSAGE_BYTES)}; "
            "lower image_size, channels or hidden"
        )
    room = min(MAX_CHUNK_BYTES, settings.replay_memory // settings.shards)
    if settings.actors_compute_gradients and size > room:
        raise InputError(f"a gradient of {_mb(size)} does not fit in a shard's {_mb(room)}")


def is_this_machine(recorded: dict[str, Any]) -> bool:
    """Whether sizes that suited the `hardware` of a summary suit here too."""
    here = hardware.usable_cores(), hardware.usable_memory()
    return (recorded["cores"], recorded["memory_bytes"]) == here


def _chunk_bytes(settings: Settings, spaces: Spaces) -> int:
    """Uncompressed, for a chunk in which no game ends."""
    steps = settings.rollout + (settings.burn_in if settings.lstm else 0) + spaces.stack
    per_step = spaces.frame_bytes + 8 * spaces.stack + 16 * sum(spaces.action_sizes) + 32
    return steps * per_step + 8 * settings.lstm_size * settings.lstm + 4 * BOOKKEEPING_BYTES


def _mb(size: float) -> str:
    return f"{size / 10**6:,.1f} MB"
