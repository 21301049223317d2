"""Float32 matrix products by oneDNN. Torch's own go to MKL, which uses no AVX-512 on AMD."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

_WIDE = torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_f"))
_MIN_MULTIPLICATIONS = 2**22  # below this, the detour costs more than it saves


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Perceptron(nn.Sequential):
    """Linear layers with ReLU between them. Wide ones are a single operation to autograd."""

    def forward(self, x: Tensor, learns: bool = True) -> Tensor:
        """Without `learns`, the caller will ask for no gradient but that of `x`."""
        layers = [each for each in self if isinstance(each, nn.Linear)]
        if not _suits(x, max(layer.in_features * layer.out_features for layer in layers)):
            return super().forward(x)
        parameters = [each for layer in layers for each in (layer.weight, layer.bias)]
        return _through(x, parameters if learns else [each.detach() for each in parameters])


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x · weightᵀ + bias. A transposed `weight` is not copied."""
    if not _suits(x, weight.numel()):
        return nn.functional.linear(x, weight, bias)
    return _through(x, (weight, bias))


def by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """The same without gradients, for a plain `weight` or one in oneDNN's own layout."""
    then = "relu" if relu else "none"
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, then, [], "")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """A wide network's first and last layers may well be thin."""
    if _suits(x, weight.numel()):
        return by_onednn(x, weight, bias, relu)
    y = nn.functional.linear(x, weight, bias)
    return y.relu_() if relu else y


def _suits(x: Tensor, weights: int) -> bool:
    if not (_WIDE and x.is_cpu) or torch.compiler.is_compiling():
        return False
    exact = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return exact and x.ndim > 1 and x.shape[:-1].numel() * weights >= _MIN_MULTIPLICATIONS


def _through(x: Tensor, parameters: Sequence[Any]) -> Tensor:
    """`parameters` has each layer's weight and then its bias."""
    if not torch.is_grad_enabled():
        return _activations(x, parameters)[-1]
    return _Layers.apply(x.flatten(0, -2), *parameters).unflatten(0, x.shape[:-1])


def _activations(x: Tensor, parameters: Sequence[Any]) -> list[Tensor]:
    activations = [x]
    for i in range(0, len(parameters), 2):
        weight, bias, *later = parameters[i:]
        activations.append(_product(activations[-1], weight, bias, relu=bool(later)))
    return activations


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, *parameters: Any) -> Tensor:
        *inputs, output = _activations(x, parameters)
        context.save_for_backward(*chain(*zip(inputs, parameters[::2], strict=True)))
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, (for_x, *wanted) = context.saved_tensors, context.needs_input_grad
        found: list[Tensor | None] = [None] * len(wanted)
        for i in reversed(range(0, len(saved), 2)):
            x, weight = saved[i : i + 2]
            if wanted[i]:
                found[i] = _product(gradient.T, x.T)
            if wanted[i + 1]:
                found[i + 1] = gradient.sum(0)
            if i:
                gradient = torch.ops.aten.threshold_backward(_product(gradient, weight.T), x, 0)
        return _product(gradient, weight.T) if for_x else None, *found
