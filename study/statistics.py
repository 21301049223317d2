"""The report's arithmetic, as pure functions. NaN stands for what cannot be known."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from pacecar.core.run_folder import RECENT_GAMES

SMOOTHING = 0.6
_RESAMPLES = 2000
_MAX_RESAMPLED_GAMES = 2000  # of a seed; by then the spread between seeds is all that matters


class Interval(NamedTuple):
    low: float
    high: float


class Difference(NamedTuple):
    mean: float
    low: float
    high: float
    p: float


def gap_percent(best: float, worst: float) -> float:
    """How far the best is above the worst, as a share of the worst's size."""
    return 100 * (best - worst) / abs(worst) if worst else math.nan


def interquartile_mean(scores: np.ndarray) -> float:
    """The mean without the lowest and the highest quarter (Agarwal et al. 2021)."""
    cut = len(scores) // 4
    return float(np.sort(scores)[cut : len(scores) - cut].mean())


def bootstrap(seeds: Sequence[np.ndarray]) -> tuple[Interval, Interval]:
    """95% percentile intervals for the mean over seeds, and for the games' interquartile mean.

    A resample draws seeds and then games within each, since one policy's games are not
    independent evidence about its algorithm.
    """
    if sum(map(len, seeds)) < 2:
        return Interval(math.nan, math.nan), Interval(math.nan, math.nan)
    rng, estimates = np.random.default_rng(0), []
    for chosen in rng.integers(len(seeds), size=(_RESAMPLES, len(seeds))):
        drawn = [
            games[rng.integers(len(games), size=min(len(games), _MAX_RESAMPLED_GAMES))]
            for games in (seeds[seed] for seed in chosen)
        ]
        mean = sum(games.mean() for games in drawn) / len(drawn)
        estimates.append((mean, interquartile_mean(np.concatenate(drawn))))
    means, middles = np.percentile(estimates, (2.5, 97.5), axis=0).T.tolist()
    return Interval(*means), Interval(*middles)


def welch(a: Sequence[float], b: Sequence[float]) -> Difference:
    """The mean of `a` less that of `b`, with Welch's 95% interval and two-sided p-value."""
    mean = float(np.mean(a) - np.mean(b))
    if min(len(a), len(b)) < 2:
        return Difference(mean, math.nan, math.nan, math.nan)
    parts = np.array([np.var(each, ddof=1) / len(each) for each in (a, b)])
    if not parts.any():  # with no spread to go by, only the order of the seeds counts
        chance = 2 / math.comb(len(a) + len(b), len(a))
        return Difference(mean, mean, mean, chance if mean else 1)
    freedom = 1 / ((parts / parts.sum()) ** 2 / (len(a) - 1, len(b) - 1)).sum()
    error = math.sqrt(parts.sum())
    margin = float(stdtrit(freedom, 0.975)) * error
    p = 2 * float(stdtr(freedom, -abs(mean) / error))
    return Difference(mean, mean - margin, mean + margin, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values raised so that, over all these tests, a false finding has the chance of one's."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p.tolist()


def correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Pearson's r. Something constant has none."""
    varies = len(x) > 1 and np.ptp(x) > 0 and np.ptp(y) > 0
    return float(np.corrcoef(x, y)[0, 1]) if varies else math.nan


def smooth(y: np.ndarray, weight: float = SMOOTHING) -> np.ndarray:
    """TensorBoard's smoothing: an exponential average, corrected for its start at zero."""
    average, smoothed = 0.0, np.empty(len(y))
    for n, value in enumerate(y):
        average = weight * average + (1 - weight) * value
        smoothed[n] = average / (1 - weight ** (n + 1))
    return smoothed


def condense(x: np.ndarray, y: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of x and y in each of `points` equal stretches from 0 that holds any."""
    stretch = (x * (points / max(x.max(initial=0), 1e-9))).astype(int).clip(0, points - 1)
    counts = np.bincount(stretch)
    held = counts > 0
    return np.bincount(stretch, x)[held] / counts[held], np.bincount(stretch, y)[held] / counts[
        held
    ]


def curve(x: np.ndarray, y: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At most `points` points of x, raw y and smoothed y.

    Few games are smoothed one by one. They end in waves, and an average of waves would lag far.
    """
    xs, raw = condense(x, y, points)
    return xs, raw, condense(x, smooth(y), points)[1] if len(y) <= points else smooth(raw)


def recent_means(scores: np.ndarray) -> np.ndarray:
    """At each game, the mean of the last 20. Before the 20th there is none."""
    sums = np.concatenate(([0], np.cumsum(scores)))
    means = np.full(len(scores), math.nan)
    means[RECENT_GAMES - 1 :] = (sums[RECENT_GAMES:] - sums[:-RECENT_GAMES]) / RECENT_GAMES
    return means
