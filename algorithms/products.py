"""Float32 matrix products by oneDNN. Torch's own go to MKL, which uses no AVX-512 on AMD."""

from typing import Any

import torch
from torch import Tensor, nn

_WIDE = torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_f"))
_MIN_MULTIPLICATIONS = 2**22  # below this, the detour costs more than it saves


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x · weightᵀ + bias. A transposed `weight` is not copied."""
    if not _suits(x, weight):
        return nn.functional.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return _Linear.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])
    return by_onednn(x, weight, bias)


def by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same without gradients, for a plain `weight` or one in oneDNN's own layout."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _suits(x: Tensor, weight: Tensor) -> bool:
    if not (_WIDE and x.is_cpu) or torch.compiler.is_compiling():
        return False
    exact = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return exact and x.ndim > 1 and x.numel() * len(weight) >= _MIN_MULTIPLICATIONS


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        return (
            linear(gradient, weight.T) if for_x else None,
            linear(gradient.T, x.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
