"""Refusing settings that would wait for ever or not fit."""

import bisect
import math

from pacecar.cluster.site import Site
from pacecar.core.chunk import MAX_CHUNK_BYTES
from pacecar.core.errors import InputError
from pacecar.core.hardware import TORCH_PROCESS_BYTES
from pacecar.core.rpc import MAX_MESSAGE_BYTES
from pacecar.core.settings import ReplaySettings, Settings
from pacecar.core.spaces import Spaces
from pacecar.learners import devices
from pacecar.replay.shard import BOOKKEEPING_BYTES, MAX_SAMPLE_CHUNKS

_RAY_PROCESS_BYTES = 60 * 10**6


def check(settings: Settings, spaces: Spaces, site: Site) -> None:
    _check_division(settings, site)
    _check_chunks(settings, spaces)
    if site.clustered:
        _check_cluster(settings, spaces, site)
    else:
        _check_machine(settings, spaces, site)


def most_actors(settings: Settings, spaces: Spaces) -> int:
    """How far a run may grow with the shards that it has."""

    def too_many(actors: int) -> bool:
        try:
            _check_chunks(settings.with_actors(actors), spaces)
        except InputError:
            return True
        return False

    return bisect.bisect_left(range(1, settings.max_actors + 1), True, key=too_many)


def check_weights(settings: Settings, size: int) -> None:
    """Refuse a network of `size` bytes that could not be saved, or whose gradient not be sent."""
    if 3 * size > MAX_MESSAGE_BYTES:  # Adam keeps two numbers for each weight
        raise InputError(
            f"a checkpoint of {_mb(3 * size)} exceeds {_mb(MAX_MESSAGE_BYTES)}; "
            "lower image_size, channels or hidden"
        )
    room = min(MAX_CHUNK_BYTES, settings.replay_memory // settings.shards)
    if settings.actors_compute_gradients and (sent := size * settings.sent_share) > room:
        raise InputError(f"a gradient of {_mb(sent)} does not fit in a shard's {_mb(room)}")


def _check_division(settings: Settings, site: Site) -> None:
    if settings.serial and (settings.learners > 1 or site.clustered or site.redis):
        raise InputError("--serial is one process, so it takes no --learners, --address or --redis")
    if settings.learners > 1 and settings.actors_compute_gradients:
        raise InputError("actors that compute gradients need only one learner")
    if settings.envs % (unit := settings.actors * settings.learners):
        learners = f", and each one's among {settings.learners} learners" * (settings.learners > 1)
        raise InputError(
            f"{settings.envs} envs cannot be shared equally among {settings.actors} actors"
            f"{learners}; change actors, or set envs={math.ceil(settings.envs / unit) * unit}"
        )


def _check_chunks(settings: Settings, spaces: Spaces) -> None:
    chunk, replayed = _chunk_bytes(settings, spaces), _replayed(settings)
    if isinstance(settings, ReplaySettings) and settings.replay_start > settings.replay_size:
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
    rounds = (settings.lag_bound + 1) * settings.batch_rounds
    worst = 2 * chunk  # if every step ends a game, each adds a last frame and a first
    queued = math.ceil(rounds / settings.shards) * settings.envs_per_actor * worst
    if queued * settings.shards > settings.replay_memory:
        raise InputError(
            f"replay_memory ({_mb(settings.replay_memory)}) may not hold the chunks in flight "
            f"({_mb(queued * settings.shards)}); raise it, or lower envs, rollout or max_lag"
        )


def _check_machine(settings: Settings, spaces: Spaces, site: Site) -> None:
    (machine,) = site.machines
    if devices.choose_device(settings).type == "cuda" and settings.learners > machine.gpus:
        raise InputError(
            f"{settings.learners} learners need a GPU each, and this machine has {machine.gpus}"
        )
    needed = TORCH_PROCESS_BYTES + _batches_bytes(settings, spaces)
    if not settings.serial:
        needed += (settings.actors + settings.learners) * TORCH_PROCESS_BYTES
        needed += (settings.shards + 3) * _RAY_PROCESS_BYTES
    if needed > machine.memory:
        raise InputError(
            f"this run needs about {_mb(needed)} of memory and has {_mb(machine.memory)}; "
            "lower actors, envs or rollout, or use --serial"
        )
    _check_replay(settings, spaces, machine.memory - needed)


def _check_cluster(settings: Settings, spaces: Spaces, site: Site) -> None:
    if settings.wait_for_machines:
        if not site.spreads:
            raise InputError("machines that join get their weights through Redis; give --redis URL")
        return
    seats = sum(machine.seats for machine in site.offering("actor"))
    gpus = sum(machine.gpus for machine in site.offering("learner"))
    needs = {
        "CPUs for actors": (1 if settings.elastic else settings.actors, seats),
        "GPUs for learners": (settings.learners * site.on_gpu(settings), gpus),
        "machines that take learners": (1, len(site.offering("learner"))),
        "machines that take shards": (1, len(site.offering("shard"))),
    }
    if lacks := [f"{has} of the {n} {what}" for what, (n, has) in needs.items() if has < n]:
        raise InputError(
            f"the cluster has only {' and '.join(lacks)} that this run needs; ask for less, or, "
            "if more are on their way, set wait_for_machines=true"
        )
    holders = sorted((machine.memory for machine in site.offering("shard")), reverse=True)
    _check_replay(settings, spaces, sum(holders[: settings.shards]))
    share = _batches_bytes(settings, spaces) // settings.learners
    if share > (memory := max(machine.memory for machine in site.offering("learner"))):
        raise InputError(
            f"a learner needs {_mb(share)} for its batches and has {_mb(memory)}; "
            "lower actors, envs or rollout, or add learners"
        )


def _check_replay(settings: Settings, spaces: Spaces, room: int) -> None:
    if isinstance(settings, ReplaySettings):
        table = settings.replay_size // settings.rollout * _chunk_bytes(settings, spaces)
        if min(table, settings.replay_memory) > room:
            raise InputError(
                f"replay may grow beyond the {_mb(room)} that there is for it; "
                "lower replay_memory or replay_size"
            )


def _batches_bytes(settings: Settings, spaces: Spaces) -> int:
    """The one being learned, and the next."""
    return 2 * (settings.envs + _replayed(settings)) * _chunk_bytes(settings, spaces)


def _replayed(settings: Settings) -> int:
    """Chunks in a batch."""
    replays = isinstance(settings, ReplaySettings) and settings.replay_ratio
    return math.ceil(replays * settings.envs)


def _chunk_bytes(settings: Settings, spaces: Spaces) -> int:
    """Uncompressed, for a chunk in which no game ends."""
    steps = settings.rollout + (settings.burn_in if settings.lstm else 0) + spaces.stack
    per_step = spaces.frame_bytes + 8 * spaces.stack + 16 * sum(spaces.action_sizes) + 32
    return steps * per_step + 8 * settings.lstm_size * settings.lstm + 4 * BOOKKEEPING_BYTES


def _mb(size: float) -> str:
    return f"{size / 10**6:,.1f} MB"
