"""Each estimator against a slow, literal transcription of its equation."""

from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from pacecar.algorithms import returns


@dataclass
class Trajectory:
    gamma: float
    r: np.ndarray
    v: np.ndarray
    v_next: np.ndarray
    q: np.ndarray
    rho: np.ndarray
    ends: list

    def stop(self, t):
        """One past the last step of step t's game within the chunk."""
        return next((k + 1 for k in range(t, len(self.r)) if self.ends[k]), len(self.r))

    def bootstrap(self, t):
        """A game's end is worth nothing. A time limit is worth the state that it cut off."""
        return 0 if self.ends[t] == "terminated" else self.v_next[t]

    def arguments(self):
        discount = [0.0 if end == "terminated" else self.gamma for end in self.ends]
        return row(self.r), row(discount), row([not end for end in self.ends])


def row(values):
    return torch.tensor(np.array(values))[None]


@st.composite
def trajectories(draw):
    endings = st.sampled_from([None] * 6 + ["terminated", "truncated"])
    ends = draw(st.lists(endings, min_size=1, max_size=40))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    r, v, q, elsewhere, log_rho = rng.normal(size=(5, len(ends)))
    v_next = np.where([bool(end) for end in ends[:-1]] + [True], elsewhere, np.roll(v, -1))
    return Trajectory(draw(st.floats(0, 1)), r, v, v_next, q, np.exp(log_rho), ends)


def n_step_return(x, t, n):
    last = min(t + n, x.stop(t)) - 1
    rewards = sum(x.gamma ** (k - t) * x.r[k] for k in range(t, last + 1))
    return rewards + x.gamma ** (last + 1 - t) * x.bootstrap(last)


def agree(actual, expected):
    np.testing.assert_allclose(actual[0].numpy(), expected, atol=1e-9)


@given(trajectories(), st.floats(0, 1))
def test_gae(x, lam):
    delta = [x.r[t] + x.gamma * x.bootstrap(t) - x.v[t] for t in range(len(x.r))]
    expected = [
        sum((x.gamma * lam) ** (k - t) * delta[k] for k in range(t, x.stop(t)))
        for t in range(len(x.r))
    ]
    agree(returns.generalized_advantages(*x.arguments(), row(x.v), row(x.v_next), lam), expected)


@given(trajectories(), st.floats(0, 1))
def test_vtrace(x, lam):
    steps, rho = range(len(x.r)), np.minimum(1, x.rho)
    delta = [rho[t] * (x.r[t] + x.gamma * x.bootstrap(t) - x.v[t]) for t in steps]
    v_s = [
        x.v[s]
        + sum(x.gamma ** (t - s) * prod(lam * rho[s:t]) * delta[t] for t in range(s, x.stop(s)))
        for s in steps
    ]
    ahead = [
        lam * v_s[s + 1] + (1 - lam) * x.v[s + 1] if s + 1 < x.stop(s) else x.bootstrap(s)
        for s in steps
    ]
    target, advantage = returns.vtrace(*x.arguments(), row(x.v), row(x.v_next), row(x.rho), lam)
    agree(target, v_s)
    agree(advantage, [rho[s] * (x.r[s] + x.gamma * ahead[s] - x.v[s]) for s in steps])


@given(trajectories())
def test_vtrace_without_lag_is_the_n_step_return(x):
    ones = row(np.ones_like(x.r))
    target, _ = returns.vtrace(*x.arguments(), row(x.v), row(x.v_next), ones, 1)
    agree(target, [n_step_return(x, t, len(x.r)) for t in range(len(x.r))])


@given(trajectories(), st.floats(0.1, 5))
def test_retrace(x, truncation):
    c, expected = np.minimum(truncation, x.rho), np.zeros_like(x.r)
    for t in reversed(range(len(x.r))):
        expected[t] = x.r[t] + x.gamma * x.bootstrap(t)
        if t + 1 < x.stop(t):
            expected[t] += x.gamma * c[t + 1] * (expected[t + 1] - x.q[t + 1])
    actual = returns.retrace(*x.arguments(), row(x.q), row(x.v_next), row(c))
    np.testing.assert_allclose(actual[0].numpy(), expected, rtol=1e-9, atol=1e-9)


@given(trajectories(), st.integers(1, 50))
def test_n_step(x, n):
    total, discount, last = returns.n_step(*x.arguments(), n)
    expected = [n_step_return(x, t, n) for t in range(len(x.r))]
    agree(total + discount * row(x.v_next).gather(1, last), expected)
