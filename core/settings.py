"""The settings that every algorithm has. An algorithm's own file adds to them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
)

from pacecar.core.units import Count, Seconds

Positive = Annotated[Count, Field(gt=0)]
Natural = Annotated[Count, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Width = Annotated[int, Field(gt=0, le=16384)]

MAX_SEED = 2**32 - 1
MAX_ACTORS = 1024
DEFAULT_ENV = "ALE/Enduro-v5"

NATURE_CNN: dict[str, Any] = {
    "channels": (32, 64, 64),
    "hidden": (512,),
    "layer_norm": False,
    "center_filters": False,
}


class Settings(BaseModel):
    """One flat namespace. The defaults here are the recipe for Atari."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    algorithm: str
    """A built-in name, or `module:Class`."""
    env: str = DEFAULT_ENV
    """A Gymnasium id; `module:Name-v0` imports the module first."""
    env_kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for the environment."""
    steps: Positive | None = None
    """Stop after this many steps, rounded up to a batch. 10M if `time` is not set either."""
    time: Annotated[Seconds, Field(gt=0)] | None = None
    """Stop after training for this long."""
    seed: int = Field(0, ge=0, le=MAX_SEED)
    """Drawn at random if not given."""
    init_from: str | None = None
    """A run folder whose newest weights this run starts from."""

    serial: bool = False
    """Run every part in one process, without Ray, in an order that repeats."""
    actors: Positive = Field(2, le=MAX_ACTORS)
    """Actor processes. Sized from the cores and memory if not given."""
    elastic: bool = False
    """On a cluster, follow its free cores. On there if neither `actors` nor `envs` is given."""
    max_actors: Positive = Field(MAX_ACTORS, le=MAX_ACTORS)
    """The most actors that a run is sized or grows to."""
    envs: Positive = Field(16, le=65536)
    """Environments in all, shared equally among the actors. 8 an actor if not given."""
    shards: Positive = Field(2, le=64)
    """Replay servers. One for every 16 actors, and at least 2, if not given."""
    learners: Positive = Field(1, le=64)
    """Data-parallel learners. Each takes an equal share of every batch and minibatch."""
    rollout: Positive = Field(32, le=16384)
    """Steps in a chunk. A batch is one chunk for each environment."""
    max_lag: Natural = Field(2, le=1000)
    """How many batches the learner may be ahead of the weights that played a step."""
    replay_memory: ByteSize = ByteSize(2 * 10**9)
    """Bound on the bytes held by all shards. A quarter of the memory if not given."""
    learner_threads: Positive = Field(1, le=1024)
    """Threads for a learner on the CPU. Sized from the cores if not given."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learners run."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the image encoder. `auto` is bfloat16 where the hardware has instructions for it.
    `float32` also keeps A3C's sent gradients exact."""
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """Serve Prometheus metrics on this port."""
    metrics_host: str = "127.0.0.1"
    """And on this address. The endpoint asks for no secret."""
    tls: bool = False
    """Encrypt the traffic of the shards and the driver, with a certificate made for the run."""
    wait_for_machines: bool = False
    """Start on a cluster that is still too small, as one that autoscales is at first."""
    silence_timeout: Seconds = Field(10, ge=3)
    """Replace a process that has not been heard from for this long."""
    stall_timeout: Seconds = Field(60, ge=1)
    """Replace a process whose step or update takes this long, or whose start takes 5 times that."""
    checkpoint_every: Seconds = Field(50, gt=0)
    """Time between checkpoints."""
    keep_checkpoints: Positive = 3
    """How many of the newest checkpoints to keep, beside the best."""
    eval_every: Positive | None = None
    """Steps between evaluations that run beside training."""
    eval_games: Positive = Field(10, le=100_000)
    """Games in each of those evaluations."""

    grayscale: bool = True
    """Turn images grey."""
    image_size: int = Field(84, ge=36, le=512)
    """Images are resized to a square of this side."""
    frame_stack: int = Field(4, ge=1, le=32)
    """Frames in an observation."""
    max_pool: bool = True
    """Atari: a frame is the maximum of a step's last two screens."""
    noop_max: int = Field(30, ge=0, le=1000)
    """Atari: a game starts with a random number of no-op frames, fewer than this."""
    joystick: bool = False
    """Atari: actions are a continuous stick and button, in [-1, 1]³."""
    clip_rewards: bool = True
    """Learn from rewards clipped to [-1, 1]. Scores are always raw."""

    network: str | None = None
    """`module:Class` of your own encoder, in place of `channels` and `hidden`."""
    channels: tuple[Width, ...] = Field((16, 32), min_length=1, max_length=3)
    """Filters in the 8×8, 4×4 and (if given) 3×3 convolutions."""
    hidden: tuple[Width, ...] = (256,)
    """Dense layers of the encoder, which all heads share."""
    head_hidden: tuple[Width, ...] = ()
    """Dense layers that each head has to itself."""
    layer_norm: bool = True
    """Normalize the encoder's last dense layer."""
    center_filters: bool = True
    """Keep the first convolution's filters at zero mean, blind to plain brightness."""
    normalize_observations: bool = False
    """Standardize vector observations by their running mean and deviation."""
    lstm: bool = False
    """Put an LSTM after the encoder."""
    lstm_size: Width = 512
    """Its width."""
    burn_in: Natural = Field(0, le=1024)
    """Steps before a chunk that warm the LSTM's stored state."""

    gamma: Fraction = 0.99
    """Discount."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """RMSProp is TensorFlow's, with a decay of 0.99."""
    lr: float = Field(6e-4, gt=0)
    """Learning rate."""
    lr_decay: Fraction = 0.5
    """The share of the run, at its end, over which the rate falls to 0."""
    max_grad_norm: float = Field(0.5, gt=0)
    """Gradients are scaled down to this norm."""

    @field_validator("*", mode="before")
    @classmethod
    def _switches_are_not_numbers(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("this setting is not a switch")
        return value

    @property
    def actors_compute_gradients(self) -> bool:
        """If so, a round is played on one set of weights, and is one chunk and one batch."""
        return False

    @property
    def sent_share(self) -> float:
        """The bytes of such a gradient, as a share of the weights'."""
        return 1

    def with_actors(self, actors: int) -> Self:
        """The same settings, with a batch that suits this many actors."""
        return self.model_copy(update={"actors": actors, "envs": actors * self.envs_per_actor})

    @property
    def envs_per_actor(self) -> int:
        return self.envs // self.actors

    @property
    def round_steps(self) -> int:
        """A round is what an actor plays on one credit: a chunk in each of its environments."""
        return self.envs_per_actor * self.rollout

    @property
    def round_chunks(self) -> int:
        return 1 if self.actors_compute_gradients else self.envs_per_actor

    @property
    def batch_rounds(self) -> int:
        """How many rounds the learner takes for each version of the weights."""
        return 1 if self.actors_compute_gradients else self.actors

    @property
    def batch_steps(self) -> int:
        return self.batch_rounds * self.round_steps

    @property
    def lag_bound(self) -> int:
        """`max_lag`, in versions of the weights."""
        return (self.max_lag + 1) * self.actors // self.batch_rounds - 1


class ReplaySettings(Settings):
    """An algorithm with these settings gets replayed chunks with each fresh batch."""

    replay_ratio: float = Field(2, ge=0, le=4096)
    """Replayed steps for each new step."""
    replay_size: Positive = Field(100_000, le=10**9)
    """Steps that the replay table holds, over all shards."""
    replay_start: Natural = 2000
    """Steps to collect before replay begins."""

    @property
    def priority_exponents(self) -> tuple[float, float] | None:
        """α and β of prioritized replay, or None for uniform replay."""
        return None

    def replayed_chunks(self, before: int, fresh: int) -> int:
        """How many go with `fresh` chunks, which follow `before` others. Fractions carry over."""
        return int((before + fresh) * self.replay_ratio) - int(before * self.replay_ratio)


def import_paths(settings: dict[str, Any]) -> list[str]:
    """The code that these settings would import."""
    named = (str(settings.get(key)) for key in ("algorithm", "env", "network"))
    return [path for path in named if ":" in path]


def vouches_for(given: dict[str, Any], saved: dict[str, Any]) -> bool:
    """Whether the user has named, in `given`, all the code that `saved` would import."""
    return {*import_paths(saved)} <= {*import_paths(given)}
