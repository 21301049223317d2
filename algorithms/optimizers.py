"""Turning losses into steps, and networks that trail other networks."""

import copy
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from pacecar.algorithms import peers
from pacecar.core.settings import Settings

Module = TypeVar("Module", bound=nn.Module)

_EPSILON = 1e-5
_RMSPROP_DECAY = 0.99


class Optimizer:
    """Clips and applies gradients, at a rate that follows the run's schedule.

    It calls torch's fused Adam directly: the optimizer classes take seconds to import their
    compiler hooks, and on a small network their bookkeeping costs more than the step.
    """

    def __init__(self, parameters: Iterable[Tensor], settings: Settings, lr: float) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        self.steps = 0
        self.decay = self.parameters[0].new_ones(())
        """The share of the initial rate that is in force."""
        self._lr, self._max_norm = lr, settings.max_grad_norm
        if settings.optimizer == "adam":
            self._step = self._adam
            self._slots = {
                "mean": [torch.zeros_like(each) for each in self.parameters],
                "square": [torch.zeros_like(each) for each in self.parameters],
                "count": [each.new_zeros((), dtype=torch.float32) for each in self.parameters],
            }
        else:
            self._step = self._rmsprop
            self._slots = {"square": [torch.ones_like(each) for each in self.parameters]}

    def descend(self, loss: Tensor) -> Tensor:
        """Take a step down `loss`. Returns the gradient's norm."""
        return self.apply(self.gradients(loss))

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        """With respect to this optimizer's parameters alone."""
        return torch.autograd.grad(loss, self.parameters, materialize_grads=True)

    @torch.no_grad()
    def apply(self, gradients: Iterable[Tensor]) -> Tensor:
        """Clip the gradients and take a step. Returns their norm before clipping."""
        gradients = peers.average(list(gradients))
        # The fused step pairs elements by their place in memory, so the layouts must agree.
        aligned = [
            each if each.stride() == parameter.stride() else torch.empty_like(parameter).copy_(each)
            for each, parameter in zip(gradients, self.parameters, strict=True)
        ]
        norm = torch.stack(torch._foreach_norm(aligned)).norm()
        self._step(aligned, (norm / self._max_norm).clamp(min=1), self._lr * self.decay)
        self.steps += 1
        return norm

    def state_dict(self) -> dict[str, Tensor]:
        return self._tensors() | {"steps": torch.tensor(self.steps)}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.steps = int(saved["steps"])
        for name, tensor in self._tensors().items():
            tensor.copy_(saved[name])

    def _tensors(self) -> dict[str, Tensor]:
        slots = self._slots.items()
        return {f"{name}.{i}": each for name, slot in slots for i, each in enumerate(slot)}

    def _adam(self, gradients: list[Tensor], excess: Tensor, lr: Tensor) -> None:
        adam(
            self.parameters,
            gradients,
            self._slots["mean"],
            self._slots["square"],
            max_exp_avg_sqs=[],
            state_steps=self._slots["count"],
            fused=True,
            grad_scale=excess,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0,
            eps=_EPSILON,
            maximize=False,
        )

    def _rmsprop(self, gradients: list[Tensor], excess: Tensor, lr: Tensor) -> None:
        """TensorFlow's: unlike torch's, epsilon is inside the root and the average starts at 1."""
        squares = self._slots["square"]
        for parameter, gradient, square in zip(self.parameters, gradients, squares, strict=True):
            clipped = gradient / excess
            square.mul_(_RMSPROP_DECAY).addcmul_(clipped, clipped, value=1 - _RMSPROP_DECAY)
            parameter.addcdiv_(clipped.mul_(-lr), (square + _EPSILON).sqrt_())


def frozen_copy(network: Module) -> Module:
    return copy.deepcopy(network).requires_grad_(False).eval()


class Trail:
    """Calling it makes x̄ ← τx + (1 − τ)x̄. Buffers (normalizers, schedules) are copied."""

    def __init__(self, follower: nn.Module, leader: nn.Module, tau: float) -> None:
        self._following: list[Tensor] = list(follower.parameters())
        self._leading: list[Tensor] = list(leader.parameters())
        self._buffers = list(zip(follower.buffers(), leader.buffers(), strict=True))
        self._tau = tau

    @torch.no_grad()
    def __call__(self) -> None:
        torch._foreach_lerp_(self._following, self._leading, self._tau)
        for following, leading in self._buffers:
            following.copy_(leading)
