"""Networks, returns and losses, and one file for each algorithm."""

from typing import TYPE_CHECKING, Any

from pacecar.core.errors import unknown
from pacecar.core.plugins import import_class

if TYPE_CHECKING:
    from pacecar.algorithms.base import Algorithm
    from pacecar.core.settings import Settings
    from pacecar.core.spaces import Spaces

BUILT_IN = {
    "a3c": "pacecar.algorithms.a3c:A3C",
    "acer": "pacecar.algorithms.acer:ACER",
    "ppo": "pacecar.algorithms.ppo:PPO",
    "dpg": "pacecar.algorithms.dpg:DPG",
}


def find(name: str) -> "type[Algorithm[Any, Any]]":
    """The algorithm with this built-in name or import path."""
    if ":" not in name and name not in BUILT_IN:
        raise unknown("algorithm", name, BUILT_IN)
    from pacecar.algorithms.base import Algorithm  # imports torch, which a typo need not wait for

    return import_class(BUILT_IN.get(name, name), Algorithm)  # type: ignore[type-abstract]


def build(settings: "Settings", spaces: "Spaces") -> "Algorithm[Any, Any]":
    return find(settings.algorithm)(settings, spaces)
