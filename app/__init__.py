"""A distributed actor-learner system for A3C, ACER, PPO and DPG."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pacecar.agent import Agent, load
    from pacecar.api import resume, train
    from pacecar.core.errors import InputError, RunError
    from pacecar.core.run_folder import Run
    from pacecar.study.compare import compare
    from pacecar.study.export import export
    from pacecar.study.report import report
    from pacecar.study.sweep import sweep
    from pacecar.study.watch import watch

__all__ = [
    "Agent",
    "InputError",
    "Run",
    "RunError",
    "compare",
    "export",
    "load",
    "report",
    "resume",
    "sweep",
    "train",
    "watch",
]

_HOMES = {
    "Agent": "agent",
    "load": "agent",
    "resume": "api",
    "train": "api",
    **{name: f"study.{name}" for name in ("compare", "export", "report", "sweep", "watch")},
    "InputError": "core.errors",
    "RunError": "core.errors",
    "Run": "core.run_folder",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that neither `--help` nor a shard pays for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'pacecar' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pacecar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    """So that a notebook can complete the names before their first use."""
    return __all__
