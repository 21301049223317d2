"""A sweep's file: settings as usual, of which some are distributions like `{choice: [2, 4]}`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from pacecar.core.errors import InputError, unknown
from pacecar.core.units import Count

_ENDS: dict[str, Any] = {
    "uniform": tuple[FiniteFloat, FiniteFloat],
    "loguniform": tuple[FiniteFloat, FiniteFloat],
    "randint": tuple[Count, Count],
}
_KINDS = (*_ENDS, "choice", "grid")
_SAME_FOR_ALL = ("algorithm", "env", "steps", "time", "seed", "device")


@dataclass(frozen=True)
class Distribution:
    kind: str
    values: list[Any]
    """The choices, or both ends of the range."""

    def for_tune(self) -> Any:
        from ray import tune

        match self.kind, self.values:
            case "grid", values:
                return tune.grid_search(values)
            case "choice", values:
                return tune.choice(values)
            case "randint", (low, high):
                return tune.randint(low, high + 1)
        return getattr(tune, self.kind)(*self.values)


def split(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Distribution]]:
    """The settings that are fixed, and those that are searched."""
    searched = {
        key: _distribution(key, value)
        for key, value in settings.items()
        if isinstance(value, dict) and key != "env_kwargs"
    }
    if not searched:
        raise InputError("nothing to search; write a line such as `lr: {loguniform: [1e-4, 1e-2]}`")
    return {key: value for key, value in settings.items() if key not in searched}, searched


def _distribution(key: str, written: dict[Any, Any]) -> Distribution:
    if key in _SAME_FOR_ALL:
        raise InputError(f"{key} cannot be searched: it must be the same for all trials")
    if len(written) != 1:
        raise InputError(f"{key} needs exactly one of {', '.join(_KINDS)}")
    ((kind, values),) = written.items()
    if kind not in _KINDS:
        raise InputError(f"{key}: {unknown('distribution', str(kind), _KINDS)}")
    if kind not in _ENDS:
        if not (isinstance(values, list) and values):
            raise InputError(f"{key}: {kind} takes a list of values, not {values!r}")
        return Distribution(kind, values)
    wanted = {"randint": "whole ", "loguniform": "positive "}.get(kind, "")
    problem = InputError(
        f"{key}: {kind} takes two {wanted}numbers, the lower first, not {values!r}"
    )
    try:
        low, high = TypeAdapter(_ENDS[kind]).validate_python(values)
    except ValidationError:
        raise problem from None
    if low >= high or (kind == "loguniform" and low <= 0):
        raise problem
    return Distribution(kind, [low, high])
