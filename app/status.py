"""How far a run has come, in words."""

from typing import Any

from pacecar.core.run_folder import Run
from pacecar.core.units import format_duration

_EVENTS = 5
_LOSSES = {
    "actor": "with an actor",
    "shard": "with a shard",
    "learner": "with a learner",
    "stop": "at a stop",
}


def current(run: Run) -> dict[str, Any]:
    """The summary, which cannot itself know that its command has been killed."""
    alive, summary = run.is_locked(), run.summary
    return summary | {"state": "killed"} if summary["state"] == "running" and not alive else summary


def in_brief(run: Run, summary: dict[str, Any] | None = None) -> str:
    summary = summary or current(run)
    score = "" if summary["score"] is None else f", recent score {summary['score']:,.1f}"
    return (
        f"{summary['state']}: {summary['algorithm']} on {summary['env']}, "
        f"{summary['steps']:,} steps in {format_duration(summary['seconds'])} "
        f"({summary['steps_per_second']:,.0f}/s){score}\n{run.path}"
    )


def in_full(run: Run) -> str:
    summary = current(run)
    ledger = summary["ledger"]
    lost = [f"{steps:,} {_LOSSES[reason]}" for reason, steps in ledger["lost"].items() if steps]
    lines = [
        in_brief(run, summary),
        f"steps: {ledger['produced']:,} produced {'=' if ledger['balanced'] else 'IS NOT'} "
        f"{ledger['consumed']:,} consumed + {ledger['buffered']:,} buffered + "
        f"{sum(ledger['lost'].values()):,} lost" + f" ({', '.join(lost)})" * bool(lost),
    ]
    if ledger["undone"]:
        lines.append(f"undone: {ledger['undone']:,} consumed steps, by returns to a checkpoint")
    if "replay" in ledger:
        account = "replay: {stored:,} stored = {held:,} held + {evicted:,} evicted + {lost:,} lost"
        lines.append(account.format(**ledger["replay"]))
    if restarts := summary["restarts"]:
        lines.append("replaced: " + ", ".join(f"{n} × {role}" for role, n in restarts.items()))
    for event in run.events[-_EVENTS:]:
        lines.append(f"at step {event['step']:,}: {event['text']}".splitlines()[0])
    return "\n".join(lines)
