"""The report's figures, as PNG. They leave alone the pyplot of a notebook that asks for them."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from pacecar.study import findings
from pacecar.study.groups import Group
from pacecar.study.records import Record
from pacecar.study.statistics import curve
from pacecar.study.tables import Table, number

POINTS = 150
"""In a run's raw curve, at most."""

# Okabe and Ito's, which stay distinct to the colour-blind.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B4C9A", "#555555")
_DASHES = ("-", "--", ":", "-.")
_INK, _IDLE = "#30363d", "#d8dce1"
_WIDTH = 6.4
_MAX_LABEL = 32

_STYLE = {
    "text.parse_math": False,  # a dollar sign in a run's name is a dollar sign
    "font.size": 12,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 170,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b949e",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaecef",
    "legend.frameon": False,
    "legend.handlelength": 1.3,
    "legend.columnspacing": 1.3,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}

P = ParamSpec("P")


class Band(NamedTuple):
    x: np.ndarray
    raw: np.ndarray
    smoothed: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band(records: Sequence[Record], x: str, y: str) -> Band | None:
    """The mean of the seeds' curves, and the range of the smoothed ones.

    A finished run keeps its last value; any other counts only as far as it has come.
    """
    records = [record for record in records if len(record.games[x])]
    if not records:
        return None
    curves = [curve(record.games[x], record.games[y], POINTS) for record in records]
    grid = np.unique(np.concatenate([xs for xs, _, _ in curves]))
    raw, smoothed = np.empty((2, len(records), len(grid)))
    for seed, (record, (xs, ys, smooth_ys)) in enumerate(zip(records, curves, strict=True)):
        beyond = None if record.summary.state == "finished" else np.nan
        raw[seed] = np.interp(grid, xs, ys, np.nan, beyond)
        smoothed[seed] = np.interp(grid, xs, smooth_ys, np.nan, beyond)
    ends = np.nanmin(smoothed, 0), np.nanmax(smoothed, 0)
    return Band(grid, np.nanmean(raw, 0), np.nanmean(smoothed, 0), *ends)


def _png(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    @wraps(draw)
    def drawn(*arguments: P.args, **keywords: P.kwargs) -> bytes:
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the full name
            png = io.BytesIO()
            draw(*arguments, **keywords).savefig(png, format="png")
        return png.getvalue()

    return drawn


@_png
def learning_curves(groups: Sequence[Group], x: str) -> Figure:
    figure = Figure((_WIDTH, 4.2))
    axes = figure.subplots()
    for index, group in enumerate(groups):
        _plot(axes, group, index, x, "score")
    _x_axis(axes, x)
    keys: list[Any] = [Line2D([], [], lw=2.5, **_line(index)) for index in range(len(groups))]
    labels = [group.label for group in groups]
    if any(record.returns for group in groups for record in group.records):
        keys.append(Line2D([], [], ls="", marker="v", color=_INK))
        labels.append("older checkpoint")
    _legend(figure, keys, labels)
    return figure


@_png
def score_and_length(group: Group, index: int) -> Figure:
    figure = Figure((_WIDTH, 4.2))
    top, bottom = figure.subplots(2, sharex=True)
    _plot(top, group, index, "step", "score")
    _plot(bottom, group, index, "step", "length")
    _x_axis(bottom, "step")
    top.set_title(_short(group.label), loc="left", fontweight="bold")
    figure.align_ylabels()
    return figure


@_png
def scores(groups: Sequence[Group], scored: Table) -> Figure:
    """Bars for the means and their intervals, with marks for the seeds and the best games."""
    figure = Figure((_WIDTH, max(4.2, 1.2 + 0.4 * len(scored.rows))))
    axes, labels = figure.subplots(), [group.label for group in groups]
    marks = {}
    for y, row in enumerate(scored.rows):
        index = labels.index(row["algorithm"])
        means, paper = groups[index].means, findings.published(groups[index])
        axes.barh(y, row["mean"], 0.56, color=_line(index)["color"], alpha=0.75)
        (marks["95% interval"],) = axes.plot([row["mean_low"], row["mean_high"]], [y, y], c=_INK)
        (marks["seed"],) = axes.plot(means, [y] * len(means), "o", mfc="white", mec=_INK, ms=6)
        (marks["best game"],) = axes.plot(row["max"], y, "*", color=_INK, ms=10)
        if paper:
            (marks["paper's mean"],) = axes.plot(paper.mean, y + 0.36, "^", color="#b3261e", ms=8)
    names = [f"{_short(row['algorithm'])}\n{number(row['mean'])}" for row in scored.rows]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="score", ylim=(len(names) - 0.4, -0.6))
    axes.grid(axis="x")
    _legend(figure, list(marks.values()), list(marks))
    return figure


@_png
def time_spent(spent: Table) -> Figure:
    bars = list(dict.fromkeys((row["algorithm"], row["role"]) for row in spent.rows))
    busy = sorted({row["activity"] for row in spent.rows} - {"waiting"})
    colours = {name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(busy)}
    colours["waiting"] = _IDLE
    figure = Figure((_WIDTH, max(2.4, 1.4 + 0.35 * len(bars))))
    axes, filled = figure.subplots(), np.zeros(len(bars))
    for row in sorted(spent.rows, key=lambda row: list(colours).index(row["activity"])):
        y = bars.index((row["algorithm"], row["role"]))
        axes.barh(y, row["percent"], 0.7, filled[y], color=colours[row["activity"]])
        filled[y] += row["percent"]
    axes.set_yticks(range(len(bars)), [f"{_short(name)} {_short(role)}" for name, role in bars])
    axes.set(xlabel="percent of the role's time", xlim=(0, 100))
    axes.invert_yaxis()
    _legend(figure, [Patch(color=colour) for colour in colours.values()], list(colours))
    return figure


def _plot(axes: Axes, group: Group, index: int, x: str, y: str) -> None:
    axes.set_ylabel("game length" if y == "length" else y)
    axes.grid(True)
    if not (drawn := band(group.records, x, y)):
        return
    line = _line(index)
    axes.fill_between(drawn.x, drawn.low, drawn.high, color=line["color"], alpha=0.14, lw=0)
    axes.plot(drawn.x, drawn.raw, color=line["color"], alpha=0.3, lw=0.9)
    axes.plot(drawn.x, drawn.smoothed, lw=2, marker="o" if len(drawn.x) < 4 else "", **line)
    if returns := [event[x] for record in group.records for event in record.returns]:
        heights = np.interp(returns, drawn.x, drawn.smoothed)
        axes.plot(returns, heights, "v", color=line["color"], mec=_INK, ms=8, zorder=3)


def _x_axis(axes: Axes, x: str) -> None:
    axes.set_xlim(left=0)
    if x == "step":
        axes.set_xlabel("steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return
    end = axes.get_xlim()[1]
    unit, size = (
        ("hours", 3600) if end > 10_800 else ("minutes", 60) if end > 300 else ("seconds", 1)
    )
    ticks = axes.xaxis.get_major_locator().tick_values(0, end / size)
    shown = [tick for tick in ticks if 0 <= tick <= end / size]
    axes.set_xticks([tick * size for tick in shown], [f"{tick:g}" for tick in shown])
    axes.set_xlabel(f"wall time, {unit}")


def _legend(figure: Figure, keys: Sequence[Any], labels: Sequence[str]) -> None:
    labels = [_short(label) for label in labels]
    fitting = [n for n in range(1, 6) if sum(sorted(map(len, labels))[-n:]) + 5 * n <= 64]
    figure.legend(keys, labels, loc="outside upper center", ncols=max(fitting))
    figure.set_figheight(figure.get_figheight() + 0.26 * ((len(labels) - 1) // max(fitting)))


def _line(index: int) -> dict[str, Any]:
    lap, colour = divmod(index, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[lap % len(_DASHES)]}


def _short(label: str) -> str:
    label = " ".join(label.split())
    half = _MAX_LABEL // 2
    return label if len(label) <= _MAX_LABEL else f"{label[: half - 1]}…{label[-half:]}"
