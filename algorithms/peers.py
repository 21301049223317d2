"""Figures over all data-parallel learners, so that they act as one learner on the joined batch.

Every learner must make the same calls in the same order. With one learner they cost nothing.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from pacecar.core.errors import PeerLostError

_count = 1


def assemble(count: int) -> None:
    """This process is now one of `count` in torch's default process group."""
    global _count
    _count = count


def count() -> int:
    return _count


def average(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if _count == 1 or not tensors:
        return tensors
    joined = _sum(torch.cat([each.detach().flatten() for each in tensors])).div_(_count)
    pieces = joined.split([each.numel() for each in tensors])
    return [piece.view(each.shape).to(each) for piece, each in zip(pieces, tensors, strict=True)]


def var_mean(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Along the first axis, whose length may differ between learners."""
    variance, mean = torch.var_mean(samples, 0, correction=0)
    if _count == 1:
        return variance, mean
    own = mean.double()
    moments = torch.stack([torch.ones_like(own), own, variance + own.square()])
    total, first, second = _sum(len(samples) * moments)
    return (second / total - (first / total).square()).clamp(min=0).to(mean), (first / total).to(
        mean
    )


def unanimous(*opinions: bool) -> Sequence[bool]:
    if _count == 1:
        return opinions
    return (_sum(torch.tensor(opinions, dtype=torch.int32)) == _count).tolist()


def _sum(tensor: Tensor) -> Tensor:
    try:
        distributed.all_reduce(tensor)
    except RuntimeError as error:
        raise PeerLostError(error) from error
    return tensor
