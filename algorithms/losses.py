"""Objectives and diagnostics, as pure functions."""

import torch
from torch import Tensor

from pacecar.algorithms import peers

EPSILON = 1e-6
"""Added to a probability that is divided by."""


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor | float) -> Tensor:
    """PPO's objective (Schulman et al. 2017), negated."""
    clipped = ratio.clamp(min=1 - clip).clamp(max=1 + clip)
    return -torch.minimum(ratio * advantage, clipped * advantage).mean()


def acer_gradient(
    f: Tensor, mu: Tensor, q: Tensor, action: Tensor, q_retrace: Tensor, c: float
) -> Tensor:
    """ACER's policy gradient (Wang et al. 2017) with respect to the probabilities f [..., A].

    The action taken counts with its importance weight truncated at c. The correction is the
    expectation over actions of what truncation removes, judged by the Q head.
    """
    v = (f * q).sum(-1, keepdim=True)
    taken = torch.zeros_like(f).scatter_(-1, action[..., None], 1)
    rho = f / (mu + EPSILON)
    truncated = taken * rho.clamp(max=c) * (q_retrace[..., None] - v) / (f + EPSILON)
    correction = (1 - c / rho).clamp(min=0) * (q - v)  # f(a)·∇log f(a) is 1 in component a
    return truncated + correction


def trust_region(g: Tensor, f: Tensor, f_average: Tensor, delta: float) -> Tensor:
    """The z nearest to g with k·z ≤ δ, where k is the gradient in f of KL(f_average ‖ f)."""
    k = -f_average / (f + EPSILON)
    excess = (k * g).sum(-1, keepdim=True) - delta
    return g - (excess / k.square().sum(-1, keepdim=True)).clamp(min=0) * k


def standardize(x: Tensor, floor: float) -> Tensor:
    """Zero mean and unit deviation, without magnifying a deviation below `floor`."""
    variance, mean = peers.var_mean(x.flatten())
    return (x - mean) / variance.sqrt().clamp(min=floor)


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased, never negative estimate of KL(behaviour ‖ policy) from sampled actions."""
    return (log_ratio.expm1() - log_ratio).mean()


def explained_variance(prediction: Tensor, target: Tensor) -> Tensor:
    """1 for a perfect prediction, 0 for one no better than a constant."""
    variance = target.var(correction=0)
    return torch.where(variance > 0, 1 - (target - prediction).var(correction=0) / variance, 0)
