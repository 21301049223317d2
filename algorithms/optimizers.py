"""Turning losses into steps, and networks that trail other networks."""

import copy
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

from pacecar.core.settings import Settings

Module = TypeVar("Module", bound=nn.Module)


class Optimizer:
    """Clips and applies gradients, at a rate that follows the run's schedule."""

    def __init__(self, parameters: Iterable[Tensor], settings: Settings, lr: float) -> None:
        self.parameters = list(parameters)
        self.steps = 0
        self.decay = 1.0
        """The share of the initial rate that is in force."""
        self._lr = lr
        self._max_norm = settings.max_grad_norm
        self._rule: torch.optim.Optimizer
        if settings.optimizer == "adam":
            self._rule = torch.optim.Adam(self.parameters, lr, eps=1e-5, fused=True)
        else:
            self._rule = _TensorFlowRMSProp(self.parameters, {"lr": lr})

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        """Of `loss`, with respect to this optimizer's parameters alone."""
        return torch.autograd.grad(loss, self.parameters, materialize_grads=True)

    def apply(self, gradients: Iterable[Tensor]) -> Tensor:
        """Take a step. Returns the gradients' norm before clipping."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # The fused step pairs elements by position in memory, so the layouts must agree.
            if gradient.stride() != parameter.stride():
                gradient = torch.empty_like(parameter).copy_(gradient)
            parameter.grad = gradient
        norm = nn.utils.clip_grad_norm_(self.parameters, self._max_norm, foreach=True)
        self._rule.param_groups[0]["lr"] = self._lr * self.decay
        self._rule.step()
        self.steps += 1
        return norm

    def descend(self, loss: Tensor) -> Tensor:
        return self.apply(self.gradients(loss))

    def state_dict(self) -> dict[str, Tensor]:
        state = self._rule.state_dict()["state"]
        named = {
            f"{i}.{name}": value for i, slots in state.items() for name, value in slots.items()
        }
        return named | {"steps": torch.tensor(self.steps)}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.steps = int(saved.pop("steps"))
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in saved.items():
            index, name = key.split(".")
            parameter = self.parameters[int(index)]
            if value.ndim:
                value = torch.empty_like(parameter).copy_(value)
            state.setdefault(int(index), {})[name] = value
        self._rule.load_state_dict(self._rule.state_dict() | {"state": state})


class _TensorFlowRMSProp(torch.optim.Optimizer):
    """Unlike torch's, it has epsilon inside the square root and starts its average at 1."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            state, gradient = self.state[parameter], parameter.grad
            if not state:
                state["square"] = torch.ones_like(parameter)
            square = state["square"].mul_(0.99).addcmul_(gradient, gradient, value=0.01)
            parameter.addcdiv_(gradient, (square + 1e-5).sqrt_(), value=-group["lr"])


def frozen_copy(network: Module) -> Module:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def trail(follower: nn.Module, leader: nn.Module, tau: float) -> None:
    """x̄ ← τx + (1 − τ)x̄ for parameters. Buffers (normalizers, schedules) are copied."""
    torch._foreach_lerp_(list(follower.parameters()), list(leader.parameters()), tau)
    if buffers := list(leader.buffers()):
        torch._foreach_copy_(list(follower.buffers()), buffers)
