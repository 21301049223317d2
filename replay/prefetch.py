"""Fetching the next batch while the current one is in use."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(source: Iterator[T]) -> Iterator[T]:
    """The same items and errors, with a thread working one item ahead."""
    pool = ThreadPoolExecutor(1, thread_name_prefix="prefetch")
    try:
        ahead = pool.submit(next, source, None)
        while (item := ahead.result()) is not None:
            ahead = pool.submit(next, source, None)
            yield item
    finally:
        pool.shutdown(wait=False)
