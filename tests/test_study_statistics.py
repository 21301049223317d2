"""The report's arithmetic, against known values and SciPy's own."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pacecar.study import statistics

scores = st.lists(st.integers(-1000, 1000), min_size=2, max_size=40).map(
    lambda values: np.array(values, float)
)


def test_the_gap():
    assert round(statistics.gap_percent(297.4, 115.7)) == 157
    assert statistics.gap_percent(-150, -200) == 25
    assert math.isnan(statistics.gap_percent(5, 0))


@given(scores)
def test_the_interquartile_mean_is_scipys_trimmed_mean(values):
    assert statistics.interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


@given(scores.filter(np.ptp), scores.filter(np.ptp))
def test_welchs_test_is_scipys(a, b):
    theirs = stats.ttest_ind(a, b, equal_var=False)
    expected = (a.mean() - b.mean(), *theirs.confidence_interval(), theirs.pvalue)
    assert statistics.welch(a, b) == pytest.approx(expected, abs=1e-9)


def test_seeds_with_no_spread_count_only_by_their_order():
    assert statistics.welch([500, 500], [499, 499]).p == pytest.approx(1 / 3)
    assert statistics.welch([500] * 4, [9] * 4).p == pytest.approx(1 / 35)
    assert statistics.welch([500] * 4, [500] * 4).p == 1
    assert math.isnan(statistics.welch([1], [2, 3]).p)


def test_holms_adjustment():
    adjusted = statistics.holm([0.04, math.nan, 0.01, 0.03, 0.9])
    assert adjusted == pytest.approx([0.09, math.nan, 0.04, 0.09, 0.9], nan_ok=True)


def test_one_seeds_bootstrap_is_close_to_the_normal_interval():
    games = np.random.default_rng(1).normal(100, 20, 400)
    mean, middle = statistics.bootstrap([games])
    margin = 1.96 * games.std() / 20
    assert mean == pytest.approx((games.mean() - margin, games.mean() + margin), abs=0.2)
    assert middle.low < statistics.interquartile_mean(games) < middle.high


def test_many_games_do_not_hide_that_seeds_disagree():
    mean, middle = statistics.bootstrap([np.full(1000, 10.0), np.full(1000, 30.0)])
    assert mean == middle == (10, 30)


@given(scores)
def test_smoothing_is_a_mean_with_weights_that_fall_by_six_tenths(values):
    literal = [
        np.average(values[: n + 1], weights=0.6 ** np.arange(n, -1, -1)) for n in range(len(values))
    ]
    assert statistics.smooth(values) == pytest.approx(literal, abs=1e-9)


def test_condensing_averages_each_stretch_that_holds_a_game():
    x, y = statistics.condense(np.array([1.0, 3, 39, 40]), np.array([10.0, 20, 5, 7]), points=4)
    assert (x.tolist(), y.tolist()) == ([2, 39.5], [15, 6])


def test_a_curve_smooths_few_games_one_by_one_and_many_by_their_points():
    x, y = np.repeat([1.0, 2], 16), np.repeat([0.0, 80], 16)
    assert statistics.curve(x, y, points=8)[2] == pytest.approx([0, 80 / 1.6])
    assert statistics.curve(x, y, points=32)[2] == pytest.approx([0, 80 - 120 / 16], abs=0.01)


def test_correlation():
    x = np.array([1.0, 2, 3, 4])
    assert statistics.correlation(x, np.array([1.0, 3, 2, 4])) == pytest.approx(0.8)
    assert math.isnan(statistics.correlation(x, np.ones(4)))


@given(scores)
def test_recent_means(values):
    literal = [
        values[n - 20 : n].mean() if n >= 20 else math.nan for n in range(1, len(values) + 1)
    ]
    assert statistics.recent_means(values) == pytest.approx(literal, nan_ok=True)
