"""Returns and advantages, as pure functions of [B, T] tensors.

`discount_t` weighs the value of the state that step t leads to: 0 after a game's end, γ otherwise,
time limits included. `continues_t` says whether step t + 1 belongs to the same game. `v_tp1` is
the value of the true next state, which at a time limit is not the state of step t + 1.
"""

import torch
from torch import Tensor


def discounted_sums(x_t: Tensor, factor_t: Tensor) -> Tensor:
    """y_t = x_t + factor_t · y_{t+1}, with nothing beyond the end. It takes log₂ T passes."""
    y_t, factor_t = x_t.clone(), factor_t.to(x_t.dtype, copy=True)
    reach = 1
    while reach < x_t.shape[1]:
        y_t[:, :-reach] += factor_t[:, :-reach] * y_t[:, reach:]
        factor_t[:, :-reach] = factor_t[:, :-reach] * factor_t[:, reach:]
        reach *= 2
    return y_t


def generalized_advantages(
    r_t: Tensor, discount_t: Tensor, continues_t: Tensor, v_t: Tensor, v_tp1: Tensor, lambda_: float
) -> Tensor:
    """GAE (Schulman et al. 2016): the (γλ)-discounted sum of TD errors."""
    return discounted_sums(r_t + discount_t * v_tp1 - v_t, lambda_ * discount_t * continues_t)


def vtrace(
    r_t: Tensor,
    discount_t: Tensor,
    continues_t: Tensor,
    v_t: Tensor,
    v_tp1: Tensor,
    rho_t: Tensor,
    lambda_: float,
) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al. 2018), with ρ and c both truncated at 1: targets and advantages.

    The advantage bootstraps from λ·target + (1 − λ)·value of the next state, so at ρ = 1 it is
    GAE, and with λ = 1 too the targets are the n-step returns.
    """
    rho_t = rho_t.clamp(max=1)
    td_t = rho_t * (r_t + discount_t * v_tp1 - v_t)
    advantage_t = discounted_sums(td_t, lambda_ * rho_t * discount_t * continues_t)
    return v_t + advantage_t, advantage_t


def retrace(
    r_t: Tensor, discount_t: Tensor, continues_t: Tensor, q_t: Tensor, v_tp1: Tensor, c_t: Tensor
) -> Tensor:
    """Retrace (Munos et al. 2016) targets for the values `q_t` of the actions taken.

    Q_t = r_t + γ·(V_{t+1} + c_{t+1}·(Q_{t+1} − q_{t+1})), for traces c_t = λ·min(c, ρ_t).
    """
    c_tp1 = c_t.roll(-1, dims=1)
    return q_t + discounted_sums(r_t + discount_t * v_tp1 - q_t, discount_t * continues_t * c_tp1)


def n_step(
    r_t: Tensor, discount_t: Tensor, continues_t: Tensor, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sums of up to n rewards, cut short by the end of a game or of the chunk.

    Returns the sums, the discounts that remain and the last step summed, so that the target is
    sum + discount · (the value of the state that the last step leads to).
    """
    length = r_t.shape[1]
    last_t = torch.arange(length, device=r_t.device).expand_as(r_t)
    sum_t, remaining_t = r_t, discount_t
    for _ in range(min(n, length) - 1):
        goes_on = continues_t.gather(1, last_t) & (last_t < length - 1)
        last_t = last_t + goes_on
        sum_t = sum_t + goes_on * remaining_t * r_t.gather(1, last_t)
        remaining_t = torch.where(goes_on, remaining_t * discount_t.gather(1, last_t), remaining_t)
    return sum_t, remaining_t, last_t
