"""How far a run has come, in words."""

from typing import Any

from pacecar.core.run_folder import Run
from pacecar.core.units import format_duration


def current(run: Run) -> dict[str, Any]:
    """The summary, which cannot itself know that its command has been killed."""
    alive, summary = run.is_locked(), run.summary
    return summary | {"state": "killed"} if summary["state"] == "running" and not alive else summary


def in_brief(run: Run) -> str:
    summary = current(run)
    score = "" if summary["score"] is None else f", recent score {summary['score']:,.1f}"
    return (
        f"{summary['state']}: {summary['algorithm']} on {summary['env']}, "
        f"{summary['steps']:,} steps in {format_duration(summary['seconds'])} "
        f"({summary['steps_per_second']:,.0f}/s){score}\n{run.path}"
    )


def in_full(run: Run) -> str:
    return in_brief(run)
