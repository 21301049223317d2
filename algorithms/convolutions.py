"""The image encoder's convolutions, with a third of the multiplications.

A CPU without bfloat16 spends nearly all of an update on them, close to its peak rate, so the only
way to go faster is to do less. The results equal `conv2d`'s up to rounding. Feature maps here are
[H, W, N, C], which makes every step a plain matrix product.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from pacecar.algorithms import products

_MAX_SIDE = 84  # rounding error in Winograd's method doubles with each row of the feature map
_MIN_BATCH = 64  # below this, transforming the kernels costs more than it saves
_BLOCK = 4  # the first convolution's stride, and half its kernel
_PIECE = 2048  # patches that fit in the cache as floats


def suit(observations: Tensor, layers: Sequence[nn.Conv2d]) -> bool:
    """Whether `convolve` can take these, and would be the faster way."""
    count, _, side = observations.shape[:3]
    fits = side % _BLOCK == 0 and side <= _MAX_SIDE and len(layers) > 1
    return fits and count >= _MIN_BATCH and observations.is_cpu


def convolve(observations: Tensor, filters: Tensor, layers: Sequence[nn.Conv2d]) -> Tensor:
    """ReLU convolutions of uint8 images [N, K, H, W, ...], as [N, H′, W′, C′].

    `filters` stands for the first layer's weight.
    """
    first, second, *rest = layers
    # Game screens are mostly flat or still: two thirds of a batch's patches repeat another.
    patches, which = _distinct_patches(observations)
    filters = filters.unflatten(1, (observations.shape[1], -1))
    filters = filters.unflatten(4, (2, _BLOCK)).unflatten(3, (2, _BLOCK))
    matrix = filters.permute(3, 5, 1, 4, 6, 2, 0).flatten(0, -2)
    responses = _activate(_BytesTimesMatrix.apply(patches, matrix), first)

    which = _fold(which[..., None])
    x = responses.index_select(0, which.flatten()).view(*which.shape[:3], -1)
    kernel = _fold(second.weight.permute(2, 3, 0, 1))
    x = _activate(_winograd(x, kernel), second)
    for layer in rest:
        x = _activate(_winograd(x, layer.weight.permute(2, 3, 0, 1)), layer)
    return x.permute(2, 0, 1, 3)


def _activate(x: Tensor, layer: nn.Conv2d) -> Tensor:
    assert layer.bias is not None
    return (x + layer.bias).relu_()


def _distinct_patches(observations: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct 8×8 patches as rows of bytes, and which of them lies at each of [H′, W′, N]."""
    count, stack, height = observations.shape[:3]
    side = height // _BLOCK
    words = observations.flatten(3).view(torch.int32).view(count, stack, side, _BLOCK, side, -1)
    columns = words.permute(0, 2, 1, 3, 4, 5).flatten(2, 3)
    blocks = columns.transpose(2, 3).reshape(count * side * side, -1)

    # Patches are told apart by a 64-bit hash, in which a chance collision is far rarer than a
    # memory error. A patch is 2×2 blocks, and its hash is built from theirs.
    multipliers = _odd_numbers(blocks.shape[1] + 2)
    hashes = (blocks.long() @ multipliers[2:]).view(count, side, side)
    hashes = hashes[:, :-1] + multipliers[0] * hashes[:, 1:]
    hashes = hashes[..., :-1] + multipliers[1] * hashes[..., 1:]
    distinct, which = hashes.unique(return_inverse=True)

    places = torch.arange(len(blocks)).view(count, side, side)[:, :-1, :-1]
    corners = torch.empty_like(distinct).scatter_(0, which.flatten(), places.flatten())
    four = corners[:, None] + torch.tensor([0, 1, side, side + 1])
    patches = blocks.index_select(0, four.flatten()).view(torch.uint8).view(len(distinct), -1)
    return patches, which.permute(1, 2, 0)


@cache
def _odd_numbers(count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-(2**63), 2**63 - 1, (count,), generator=generator) | 1


class _BytesTimesMatrix(torch.autograd.Function):
    """Converts the bytes piece by piece, in both passes, so that the floats stay in the cache."""

    @staticmethod
    def forward(context: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        context.save_for_backward(rows)
        return torch.cat([_linear(piece)(piece.float(), matrix.T) for piece in rows.split(_PIECE)])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (rows,) = context.saved_tensors
        total = gradient.new_zeros(gradient.shape[1], rows.shape[1])
        for piece, own in zip(rows.split(_PIECE), gradient.split(_PIECE), strict=True):
            total += _linear(piece)(own.T, piece.float().T)
        return None, total.T


def _linear(piece: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """The last piece has a new size each time, for which oneDNN would compile and keep a kernel."""
    return products.linear if len(piece) == _PIECE else nn.functional.linear


def _fold(x: Tensor) -> Tensor:
    """Move each 2×2 block of [H, W, N, C] into the channels, which turns a stride of 2 into 1."""
    side = len(x) // 2
    x = x[: 2 * side, : 2 * side].unflatten(1, (side, 2)).unflatten(0, (side, 2))
    return x.permute(0, 2, 4, 1, 3, 5).flatten(3)


def _winograd(x: Tensor, kernel: Tensor) -> Tensor:
    """Convolve [H, H, N, C] with [R, R, C′, C] by H² channel products, not (H − R + 1)² · R²."""
    to_points, kernel_to_points, from_points = _transforms(len(x), len(kernel))
    x, kernel = _along_both_axes(to_points, x), _along_both_axes(kernel_to_points, kernel)
    return _along_both_axes(from_points, x @ kernel.mT)


def _along_both_axes(matrix: Tensor, x: Tensor) -> Tensor:
    rows = (matrix @ x.flatten(1)).view(len(matrix), len(x), -1)
    return (matrix.expand(len(matrix), -1, -1) @ rows).unflatten(2, x.shape[2:])


@cache
@torch.inference_mode(False)  # an actor may be the first to ask, and the learner the next
def _transforms(side: int, kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook: a convolution is a product of polynomials, known from its values at some points.

    The points lie evenly on the projective line, which keeps the matrices well conditioned.
    """
    angles = torch.arange(side, dtype=torch.float64)[:, None] * math.pi / side

    def evaluate(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    whole, filter_, outputs = map(evaluate, (side, kernel, side - kernel + 1))
    return whole.inverse().T.float(), filter_.float(), outputs.T.float()
