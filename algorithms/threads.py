"""A CPU batch split among threads, each of which takes its rows through both passes.

Torch's own threads divide every operation anew, so data keeps crossing between the cores' caches.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]

_MIN_ROWS = 128


def by_rows(network: Network, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """`network(x)`, for one that treats each row alone and learns only these parameters."""
    parts = min(torch.get_num_threads(), len(x) // _MIN_ROWS)
    if parts < 2 or not torch.is_grad_enabled():
        return network(x)
    pool = _pool(parts, torch.get_num_threads() // parts)
    return _ByRows.apply(pool, network, x.chunk(parts), *parameters)


@cache
def _pool(parts: int, threads_each: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(parts, initializer=torch.set_num_threads, initargs=(threads_each,))


class _ByRows(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        pool: ThreadPoolExecutor,
        network: Network,
        parts: Sequence[Tensor],
        *parameters: Tensor,
    ) -> Tensor:
        context.pool, context.parameters = pool, parameters
        context.outputs = list(pool.map(network, parts))  # in other threads, gradients are on
        return torch.cat(context.outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def of_part(output: Tensor, own: Tensor) -> tuple[Tensor, ...]:
            return torch.autograd.grad(output, context.parameters, own)

        shares = gradient.split([len(output) for output in context.outputs])
        by_part = context.pool.map(of_part, context.outputs, shares)
        return None, None, None, *(reduce(torch.add, each) for each in zip(*by_part, strict=True))
