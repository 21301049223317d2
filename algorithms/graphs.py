"""Updates that are recorded once and then replayed: on a GPU as CUDA graphs, on a CPU from tapes.

An update is many small kernels, and launching them can take several times as long as running them.
A graph launches them all at once, on inputs that are copied to where it expects them.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pacecar.algorithms import peers, tapes
from pacecar.algorithms.base import Algorithm, Metrics
from pacecar.algorithms.batch import Batch
from pacecar.algorithms.optimizers import Optimizer

Method = TypeVar("Method", bound=Callable[..., Metrics])
Update = Callable[[Batch], Metrics]

_REHEARSALS = 2  # the first calls choose kernels and allocate, which a graph cannot record
_MAX_GRAPHS = 32


def graphed(update: Method) -> Method:
    """For an algorithm's method of a minibatch and any switches, which returns float tensors.

    What it does may depend on the switches and the minibatch's shapes. Whatever else changes
    between calls must be in a tensor that is changed in place.
    """
    libraries: WeakKeyDictionary[Algorithm[Any, Any], _Library] = WeakKeyDictionary()

    @wraps(update)
    def method(self: Algorithm[Any, Any], batch: Batch, *switches: Hashable) -> Metrics:
        def directly(batch: Batch) -> Metrics:
            return {name: each.detach() for name, each in update(self, batch, *switches).items()}

        # An LSTM's work depends on where games start, and a user's code may depend on anything.
        own = type(self).__module__ == update.__module__ and not self.settings.network
        short_kernels = batch.frames.is_cuda or not self.spaces.pixels
        if not (short_kernels and own and peers.count() == 1) or self.settings.lstm:
            return directly(batch)
        if self not in libraries:
            libraries[self] = _Library(self.optimizers)
        return libraries[self].run(directly, batch, switches)

    return cast(Method, method)


class _Library:
    """A graph for each shape of minibatch. They share one place for the batch's frames."""

    def __init__(self, optimizers: list[Optimizer]) -> None:
        self._optimizers = optimizers
        self._graphs: dict[Hashable, Update | None] = {}
        self._calls: Counter[Hashable] = Counter()
        self._frames = self._source = torch.empty(0)

    def run(self, update: Update, batch: Batch, switches: Hashable) -> Metrics:
        self._hold(batch.frames)
        key = switches, tuple(batch.fields), tuple(each.shape for each in _inputs(batch))
        self._calls[key] += 1
        due = self._calls[key] > _REHEARSALS and len(self._graphs) < _MAX_GRAPHS
        if due and key not in self._graphs:
            place = Batch(_copies(batch.fields), self._frames)
            metrics, self._graphs[key] = _record(update, place, self._optimizers)
            return metrics
        return (self._graphs.get(key) or update)(batch)

    def _hold(self, frames: Tensor) -> None:
        if len(frames) > len(self._frames):
            self._graphs.clear()
            self._frames = frames.new_empty(2 * len(frames), *frames.shape[1:])
        if frames is not self._source:
            self._frames[: len(frames)] = self._source = frames


def _inputs(batch: Batch) -> list[Tensor]:
    return [*batch.fields.values(), *batch.tails]


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: each.clone() for name, each in tensors.items()}


def _record(
    update: Update, place: Batch, optimizers: list[Optimizer]
) -> tuple[Metrics, Update | None]:
    """Makes the update, and gives its metrics and what makes the same one of other batches."""
    inputs, before = _inputs(place), [each.steps for each in optimizers]
    outputs, launch = (_capture if place.frames.is_cuda else tapes.record)(lambda: update(place))
    taken = {each: each.steps - steps for each, steps in zip(optimizers, before, strict=True)}
    if launch is None:
        return outputs, None

    def replay(batch: Batch) -> Metrics:
        torch._foreach_copy_(inputs, _inputs(batch))
        launch()
        for optimizer, steps in taken.items():
            optimizer.steps += steps
        return _copies(outputs)

    return _copies(outputs), replay


def _capture(work: Callable[[], Metrics]) -> tuple[Metrics, tapes.Call]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # the next batch is uploading
        outputs = work()
    graph.replay()  # capturing has run no kernel
    return outputs, graph.replay
