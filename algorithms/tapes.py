"""What a CUDA graph is to a GPU, for a CPU: work that is recorded once, as a list of kernels.

A third of a small network's update goes to Python and autograd. Played from a tape, each
kernel reads and writes the very tensors that it did when recorded, so views need no repeating.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

Result = TypeVar("Result")
Call = Callable[[], object]

_MAX_BYTES = 2**24  # a tape keeps every tensor alive, and past this the kernels take all the time
_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.inplace_view}


def record(work: Callable[[], Result]) -> tuple[Result, Call | None]:
    """Does the work. Also gives what repeats it into the same result, unless it suits no tape."""
    with _Tape() as tape:
        result = work()
    return result, tape.play if tape.suits else None


class _Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.suits = True
        self._calls: list[Call] = []
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip the compiler, torch would take over a second to import it

    def __torch_dispatch__(
        self, kernel: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call = partial(kernel.op, *args, **kwargs or {})
        result = call()
        if not self.suits or kernel.is_view or kernel is torch.ops.aten._unsafe_view.default:
            return result
        made = [] if kernel._schema.is_mutable else _tensors(result)
        self._calls.append(_into(made, kernel, call) if made else call)
        self._bytes += sum(each.nbytes for each in made)
        self.suits = self._bytes <= _MAX_BYTES and _UNREPEATABLE.isdisjoint(kernel.tags)
        return result

    @torch.inference_mode()
    def play(self) -> None:
        for call in self._calls:
            call()


def _into(places: list[Tensor], kernel: OpOverload, call: partial[Any]) -> Call:
    """The same call, leaving its results in these places."""
    if (twin := _writing_twin(kernel)) and len(_outs(twin)) == len(places):
        outs = dict(zip(_outs(twin), places, strict=True))
        return partial(twin.op, *call.args, **call.keywords, **outs)
    return lambda: torch._foreach_copy_(places, _tensors(call()))


def _tensors(result: Any) -> list[Tensor]:
    results = result if isinstance(result, tuple | list) else [result]
    return [each for each in results if isinstance(each, Tensor)]


@cache
def _writing_twin(kernel: OpOverload) -> OpOverload | None:
    """The overload that takes the same arguments, and a tensor to write each result into."""

    def inputs(overload: OpOverload) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in overload._schema.arguments if not a.is_out]

    family = kernel.overloadpacket
    overloads = (getattr(family, name) for name in family.overloads())
    return next(
        (each for each in overloads if _outs(each) and inputs(each) == inputs(kernel)), None
    )


def _outs(overload: OpOverload) -> list[str]:
    return [a.name for a in overload._schema.arguments if a.is_out and str(a.type) == "Tensor"]
