"""The image encoder's plain convolutions, in the shapes that their kernels run fastest on.

Feature maps here are [N, H, W, C].
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import torch
from torch import Tensor, nn

from pacecar.algorithms import products

_ONEDNN = torch.ops.mkldnn


class Convolution(NamedTuple):
    """One with a ReLU after it."""

    weight: Tensor
    bias: Any
    stride: int

    def __call__(self, x: Tensor) -> Tensor:
        weight, stride = self.widened(x)
        y = torch.conv2d(_channels_first(x, weight), weight, self.bias, stride)
        return y.relu_().permute(0, 2, 3, 1)

    def widened(self, x: Tensor) -> tuple[Tensor, tuple[int, int]]:
        """The kernel for a view of `x` in which each stride's worth of a row is one wide pixel."""
        if x.shape[2] % self.stride:
            return self.weight, (self.stride, self.stride)
        weight = self.weight.permute(0, 2, 3, 1).unflatten(2, (-1, self.stride)).flatten(3)
        return weight.permute(0, 3, 1, 2), (self.stride, 1)


def pixels(observations: Tensor) -> Tensor:
    """Stacks [N, K, H, W, ...] as maps. OpenCV interleaves bytes ten times as fast as torch."""
    grey_bytes = observations.ndim == 4 and observations.dtype == torch.uint8
    if not (grey_bytes and observations.is_cpu) or torch.compiler.is_compiling():
        return torch.stack(observations.unbind(1), dim=3).flatten(3)
    count, _, *sides = observations.shape
    planes = observations.flatten(2).numpy().swapaxes(0, 1)
    return torch.from_numpy(cv2.merge(list(planes))).view(count, *sides, -1)


def packs(dtype: torch.dtype) -> bool:
    """Whether `packed` works on this processor."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")):
        return False
    return dtype == torch.float32 or _ONEDNN._is_mkldnn_bf16_supported()


def packed(
    convolutions: Sequence[Convolution], dense: nn.Sequential, example: Tensor
) -> Callable[[Tensor], Tensor]:
    """From maps like `example` to features, with the weights as they are now, and no gradients.

    Torch rearranges each weight for oneDNN at every call, which for an actor's few observations
    is much of the time.
    """
    dtype, x = example.dtype, example
    layers: list[Callable[[Tensor], Tensor]] = []
    for convolution in convolutions:
        weight, stride = convolution.widened(x)
        geometry = (0, 0), stride, (1, 1), 1  # padding, stride, dilation and groups
        shape = _channels_first(x, weight).shape
        weight = _ONEDNN._reorder_convolution_weight(weight.to(dtype), *geometry, shape)
        layers.append(partial(_convolve, weight, convolution.bias.to(dtype), geometry))
        x = layers[-1](x)
    layers.append(partial(torch.flatten, start_dim=1))
    for layer in dense:
        if isinstance(layer, nn.Linear):
            weight = _ONEDNN._reorder_linear_weight(layer.weight.to(dtype), len(x))
            layers.append(partial(products.by_onednn, weight=weight, bias=layer.bias.to(dtype)))
        else:
            layers.append(layer.forward)

    def network(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return network


def _channels_first(x: Tensor, weight: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], -1, weight.shape[1]).permute(0, 3, 1, 2)


def _convolve(weight: Tensor, bias: Tensor, geometry: tuple[object, ...], x: Tensor) -> Tensor:
    x = _channels_first(x, weight)
    y = _ONEDNN._convolution_pointwise.default(x, weight, bias, *geometry, "relu", [], "")
    return y.permute(0, 2, 3, 1)
