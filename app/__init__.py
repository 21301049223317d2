"""A distributed actor-learner system for A3C, ACER, PPO and DPG."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pacecar.agent import Agent, load
    from pacecar.api import resume, train
    from pacecar.core.errors import InputError, RunError
    from pacecar.core.run_folder import Run

__all__ = ["Agent", "InputError", "Run", "RunError", "load", "resume", "train"]

_HOMES = {
    "Agent": "agent",
    "load": "agent",
    "resume": "api",
    "train": "api",
    "InputError": "core.errors",
    "RunError": "core.errors",
    "Run": "core.run_folder",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that neither `--help` nor a shard pays for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'pacecar' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pacecar.{_HOMES[name]}"), name)
