"""The report's tables, for the groups of one task."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from pacecar.core.units import format_duration
from pacecar.study import statistics
from pacecar.study.groups import Group
from pacecar.study.records import Record
from pacecar.study.tables import Table, column, number

SIGNIFICANCE = 0.05


class Published(NamedTuple):
    mean: float
    best: float
    hours: float


PAPER = {
    "a3c": Published(167.7, 441, 9),
    "acer": Published(297.4, 461, 14),
    "ppo": Published(115.7, 142, 11),
}
"""Lee (2020): 1,000 games of Enduro-v4, after 10M steps on a GTX 1080 Ti."""

_count, _percent = "{:,.0f}".format, "{:,.0f}%".format
_ALGORITHM = column("algorithm", "algorithm")


def _range(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}"


def scores(groups: Sequence[Group]) -> Table:
    """Best first. Each seed counts equally in a mean."""
    rows = []
    for group in (group for group in groups if group.scores):
        games = np.concatenate(group.scores)
        mean, middle = statistics.bootstrap(group.scores)
        evaluated = {bool(record.evaluation) for record in group.records if len(record.scores)}
        rows.append(
            {
                "algorithm": group.label,
                "seeds": len(group.scores),
                "games": len(games),
                "source": "mixed" if len(evaluated) > 1 else _source(evaluated.pop()),
                "mean": fmean(group.means),
                "mean_low": mean.low,
                "mean_high": mean.high,
                "iqm": statistics.interquartile_mean(games),
                "iqm_low": middle.low,
                "iqm_high": middle.high,
                "max": float(games.max()),
            }
        )
    columns = [
        _ALGORITHM,
        column("mean", "mean", number),
        column("95% interval", "mean_low mean_high", _range),
        column("maximum", "max", number),
        column("IQM", "iqm", number),
        column("95% interval", "iqm_low iqm_high", _range),
        column("seeds", "seeds"),
        column("games", "games", _count),
        column("from", "source"),
    ]
    return Table(columns, sorted(rows, key=lambda row: -row["mean"]))  # type: ignore[operator]


def gaps(scored: Table) -> Table:
    rows = []
    for key, measure in (("mean", "mean"), ("max", "maximum")) if len(scored.rows) > 1 else ():
        best, *_, worst = sorted(scored.rows, key=lambda row: -row[key])
        rows.append(
            {
                "measure": measure,
                "best": best["algorithm"],
                "best_score": best[key],
                "worst": worst["algorithm"],
                "worst_score": worst[key],
                "gap_percent": statistics.gap_percent(best[key], worst[key]),
            }
        )

    def named(name: str, score: float) -> str:
        return f"{name}, {number(score)}"

    columns = [
        column("measure", "measure"),
        column("best", "best best_score", named),
        column("worst", "worst worst_score", named),
        column("gap", "gap_percent", _percent),
    ]
    return Table(columns, rows)


def pairs(groups: Sequence[Group]) -> Table:
    """Whether the seeds' means can tell each two groups apart."""
    ranked = sorted((group for group in groups if group.scores), key=lambda g: -fmean(g.means))
    both = list(itertools.combinations(ranked, 2))
    tests = [statistics.welch(higher.means, lower.means) for higher, lower in both]
    adjusted = statistics.holm([test.p for test in tests])
    rows = [
        {
            "higher": higher.label,
            "lower": lower.label,
            "told_apart": "too few seeds" if math.isnan(p) else "yes" if p < SIGNIFICANCE else "no",
            "difference": test.mean,
            "difference_low": test.low,
            "difference_high": test.high,
            "p_adjusted": p,
        }
        for (higher, lower), test, p in zip(both, tests, adjusted, strict=True)
    ]
    columns = [
        column("pair", "higher lower", "{} and {}".format),
        column("told apart", "told_apart"),
        column("difference", "difference", number),
        column("95% interval", "difference_low difference_high", _range),
        column("adjusted p", "p_adjusted", lambda p: f"{p:.3f}" if p >= 0.001 else "< 0.001"),
    ]
    return Table(columns, rows)


def round_targets(groups: Sequence[Group]) -> list[float]:
    """Up to three round scores, between where the runs began and the best that any reached."""
    curves = [record.recent[np.isfinite(record.recent)] for g in groups for record in g.records]
    if not (curves := [curve for curve in curves if len(curve)]):
        return []
    low, high = median(curve[0] for curve in curves), max(curve.max() for curve in curves)
    ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
    return [float(tick) for tick in ticks if low < tick <= high][-3:]


def reach(groups: Sequence[Group], targets: Sequence[float]) -> Table:
    """Medians over seeds, in which a seed that never got there counts as the slowest."""

    def first(record: Record, target: float, axis: str) -> float:
        there = record.recent >= target
        return float(record.games[axis][there.argmax()]) if there.any() else math.inf

    rows = []
    for target, group in itertools.product(targets, groups):
        seconds, steps = ([first(r, target, x) for r in group.records] for x in ("seconds", "step"))
        rows.append(
            {
                "target": target,
                "algorithm": group.label,
                "seconds": median(seconds),
                "steps": median(steps),
                "reached": sum(map(math.isfinite, steps)),
                "seeds": len(steps),
            }
        )
    columns = [
        _ALGORITHM,
        column("score", "target", number),
        column("time", "seconds", format_duration),
        column("steps", "steps", _count),
        column("seeds there", "reached seeds", "{} of {}".format),
    ]
    return Table(columns, rows)


def correlations(groups: Sequence[Group]) -> Table:
    rows = []
    for group in groups:
        score, length = (
            np.concatenate([record.games[key] for record in group.records])
            for key in ("score", "length")
        )
        r = statistics.correlation(score, length)
        rows.append({"algorithm": group.label, "correlation": r, "games": len(score)})
    columns = [
        _ALGORITHM,
        column("correlation", "correlation", "{:.3f}".format),
        column("training games", "games", _count),
    ]
    return Table(columns, rows)


def time_spent(groups: Sequence[Group]) -> Table:
    """A run's seconds for each role and activity, and their share of that role's time."""
    rows = []
    for group in groups:
        spent: Counter[tuple[str, str]] = Counter()
        for record in group.records:
            spent.update(
                {key.partition(".")[::2]: s for key, s in record.summary.time_spent.items()}
            )
        for (role, activity), seconds in sorted(spent.items()):
            whole = sum(each for (other, _), each in spent.items() if other == role)
            rows.append(
                {
                    "algorithm": group.label,
                    "role": role,
                    "activity": activity,
                    "seconds": seconds / len(group.records),
                    "percent": 100 * seconds / whole if whole > 0 else 0,
                }
            )
    columns = [
        _ALGORITHM,
        column("role", "role"),
        column("activity", "activity"),
        column("seconds", "seconds", number),
        column("share", "percent", _percent),
    ]
    return Table(columns, rows)


def published(group: Group) -> Published | None:
    """The paper's figures for this algorithm, if the game is the paper's."""
    summary = group.records[0].summary
    enduro = re.fullmatch(r"(ale_py:)?(ALE/)?Enduro(NoFrameskip|Deterministic)?-v\d", summary.env)
    return PAPER.get(summary.algorithm) if enduro else None


def beside_the_paper(groups: Sequence[Group]) -> Table:
    rows = [
        {
            "algorithm": group.label,
            "mean": fmean(group.means),
            "paper_mean": paper.mean,
            "max": max(float(scores.max()) for scores in group.scores),
            "paper_max": paper.best,
            "steps": fmean(record.summary.steps for record in group.records),
            "paper_steps": 10_000_000,
            "seconds": fmean(record.summary.seconds for record in group.records),
            "paper_seconds": 3600 * paper.hours,
        }
        for group in groups
        if (paper := published(group)) and group.scores
    ]
    measures = [
        ("mean", "mean", number),
        ("maximum", "max", number),
        ("steps", "steps", _count),
        ("time", "seconds", format_duration),
    ]
    columns = [_ALGORITHM]
    for heading, key, show in measures:
        columns += [column(heading, key, show), column("paper", f"paper_{key}", show)]
    return Table(columns, rows)


def runs(groups: Sequence[Group]) -> Table:
    rows = [
        {
            "run": record.name,
            "algorithm": group.label,
            "seed": str(record.settings.get("seed", "")),
            "state": record.summary.state,
            "mean": float(record.scores.mean()) if len(record.scores) else None,
            "source": _source(bool(record.evaluation)),
            "steps": record.summary.steps,
            "seconds": record.summary.seconds,
            "steps_per_second": record.summary.steps_per_second,
            "returns": len(record.returns),
        }
        for group in groups
        for record in group.records
    ]
    columns = [
        column("run", "run"),
        _ALGORITHM,
        column("seed", "seed"),
        column("state", "state"),
        column("mean", "mean", number),
        column("from", "source"),
        column("steps", "steps", _count),
        column("time", "seconds", format_duration),
        column("steps/s", "steps_per_second", _count),
        column("returns", "returns"),
    ]
    return Table(columns, rows)


def _source(evaluated: bool) -> str:
    return "evaluation" if evaluated else "training"
