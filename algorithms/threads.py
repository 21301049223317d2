"""CPU work split among threads, each of which takes its share through both passes.

Torch's own threads divide every operation anew, so data keeps crossing between the cores' caches.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]
Map = Callable[..., Iterable[Any]]

_MIN_ROWS = 128


def by_rows(network: Network, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """`network(x)`, for one that treats each row alone and learns only these parameters."""
    parts = min(torch.get_num_threads(), len(x) // _MIN_ROWS)
    if parts < 2 or not torch.is_grad_enabled():
        return network(x)
    pool = _pool(parts, torch.get_num_threads() // parts)
    return _ByRows.apply(pool, network, x.chunk(parts), *parameters)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def in_pairs(wanted: bool) -> Iterator[Map]:
    """Gives a `map` that makes two calls at once, if torch has threads to halve between them."""
    count = torch.get_num_threads()
    if not wanted or count < 2:
        yield map
        return

    def both(function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterable[Any]:
        own, other = zip(*arguments, strict=True)
        pending = _pool(1, count // 2).submit(function, *other)
        return function(*own), pending.result()

    with torch_threads(count // 2):
        yield both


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
