"""Running Arrow's and NumPy's loops, which release the GIL, on the threads that the settings allow."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypeVar

from matfuse.support import settings
from matfuse.support.threads import Pool

A = TypeVar("A")
B = TypeVar("B")


def in_parallel(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map`, in order, with only a few items in hand at a time."""
    threads, items = settings.current().threads, iter(items)
    first = list(islice(items, 2))
    if threads == 1 or len(first) < 2:
        yield from map(function, chain(first, items))
        return
    pool = Pool(threads)
    try:
        pending: deque[Future[B]] = deque()
        for item in chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.close()  # an error or Ctrl-C does not wait for work that has not begun
