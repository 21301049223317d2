"""From what the user said to a run's settings, or to one clear error."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from pacecar import algorithms, limits, sizing
from pacecar.actors import catalog
from pacecar.cluster.site import Site
from pacecar.core.errors import InputError, unknown
from pacecar.core.files import parse_yaml
from pacecar.core.settings import MAX_SEED, NATURE_CNN, Settings, import_paths
from pacecar.core.spaces import Spaces

MAX_CONFIG_BYTES = 2**20
DEFAULT_STEPS = 10_000_000

_UNCLIPPED = {"clip_rewards": False, "joystick": False}
_RECIPES: dict[str, dict[str, Any]] = {
    "atari": {},
    "image": {**_UNCLIPPED, "grayscale": False, "normalize_values": True},
    "vector": {
        **_UNCLIPPED,
        "frame_stack": 1,
        "hidden": (),
        "head_hidden": (64, 64),
        "layer_norm": False,
        "lstm_size": 64,
    },
}

S = TypeVar("S", bound=Settings)


def gather(
    algorithm: str,
    preset: str | None,
    config: str | os.PathLike[str] | None,
    given: Mapping[str, Any],
) -> tuple[dict[str, Any], dict[str, str]]:
    """What the user chose, and the file that a key came from. Later arguments win."""
    from_file = read_config(Path(config)) if config is not None else {}
    origins = {key: str(config) for key in from_file if key not in given}
    chosen = merge(from_file, given)
    algorithm = _canonical(algorithm)
    if (named := _canonical(str(chosen.get("algorithm", algorithm)))) != algorithm:
        raise InputError(f"the settings are for {named!r}, but the command trains {algorithm!r}")
    kind = algorithms.find(algorithm)
    if preset is not None:
        if preset not in kind.presets:
            raise unknown(f"{algorithm} preset", preset, kind.presets)
        chosen = {**kind.presets[preset], **chosen}
    return chosen | {"algorithm": algorithm}, origins


def resolve(
    algorithm: str,
    preset: str | None,
    config: str | os.PathLike[str] | None,
    given: Mapping[str, Any],
    site: Site | None = None,
) -> tuple[Settings, Spaces]:
    """The user's choices, over the recipe for the environment and the sizes for the site."""
    chosen, origins = gather(algorithm, preset, config, given)
    kind = algorithms.find(chosen["algorithm"])
    draft = validate(kind.settings_type, chosen, origins)
    observations = catalog.observation_kind(catalog.find_spec(draft.env, draft.env_kwargs))
    recipe = {k: v for k, v in _RECIPES[observations].items() if k in type(draft).model_fields}
    if observations == "vector":
        recipe |= kind.vector_recipe
    elif draft.lstm:
        recipe |= {key: NATURE_CNN[key] for key in ("channels", "hidden")}  # the paper's network
    recipe["seed"] = secrets.randbelow(MAX_SEED)
    values = recipe | draft.model_dump(exclude_unset=True)
    if not (draft.steps or draft.time):
        values["steps"] = DEFAULT_STEPS
    return complete(kind.settings_type, values, observations != "vector", site, origins)


def complete(
    schema: type[S],
    values: dict[str, Any],
    pixels: bool,
    site: Site | None = None,
    origins: Mapping[str, str] | None = None,
) -> tuple[S, Spaces]:
    """Size what is left open for the site, or this machine, and check that the whole can run."""
    site = site or Site.local()
    sized = sizing.fill(validate(schema, values), pixels, site) | values
    settings = validate(schema, sized, origins)
    for path in import_paths(dict(settings)):
        if path.startswith("__main__:") and not settings.serial:
            raise InputError(f"other processes cannot import {path!r}; move it into a module")
    spaces = catalog.find_spaces(settings)
    if spaces.action_kind not in algorithms.find(settings.algorithm).action_kinds:
        fitting = [
            n for n in algorithms.BUILT_IN if spaces.action_kind in algorithms.find(n).action_kinds
        ]
        raise InputError(
            f"{settings.algorithm} cannot take the {spaces.action_kind} actions of "
            f"{settings.env}; these can: {', '.join(fitting)}"
        )
    limits.check(settings, spaces, site)
    return settings, spaces


def validate(
    schema: type[S], values: Mapping[str, Any], origins: Mapping[str, str] | None = None
) -> S:
    """`origins` names the file that a key came from."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    key, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = str(unknown("setting", key, schema.model_fields))
    elif problem["type"] == "literal_error":
        choices = get_args(schema.model_fields[key].annotation)
        message = str(unknown(key, str(problem["input"]), choices))
    else:
        message = f"{key} cannot be {values.get(key)!r:.80}: {reason[0].lower()}{reason[1:]}"
    raise InputError(f"{origins[key]}: {message}" if origins and key in origins else message)


def read_config(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is larger than {MAX_CONFIG_BYTES} bytes")
    values = parse_yaml(text, str(path))
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold lines of the form `setting: value`")
    return {str(key): value for key, value in (values or {}).items()}


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` wins, key by key within `env_kwargs` too."""
    merged = {**base, **over}
    if all(isinstance(layer.get("env_kwargs"), dict) for layer in (base, over)):
        merged["env_kwargs"] = base["env_kwargs"] | over["env_kwargs"]
    return merged


def _canonical(algorithm: str) -> str:
    return algorithm if ":" in algorithm else algorithm.strip().lower()
