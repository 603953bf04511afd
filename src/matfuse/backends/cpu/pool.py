"""The one pool of threads that all kernels share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import cache

from matfuse.support.threads import Pool

MOST_THREADS = 1024  # they start only as they are needed


@cache
def _executor() -> Pool:
    return Pool(MOST_THREADS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)  # threads do not survive a fork


def run_tasks(task: Callable[[int, int], Iterable[object] | None], count: int, threads: int) -> None:
    """Run `task(index, worker)` for each index below `count`, the caller being worker 0.

    A long task should be a generator that yields between its calls into machine code, which is where
    Ctrl-C, or a failure in another task, stops it.
    """
    indices = iter(range(count))
    stopped = False

    def work(worker: int) -> None:
        nonlocal stopped
        try:
            for index in indices:
                for _ in task(index, worker) or [None]:
                    if stopped:
                        return
        except BaseException:
            stopped = True
            raise

    others = [_executor().submit(work, worker) for worker in range(1, min(threads, count))]
    try:
        work(0)
        for other in others:
            if not other.cancel():  # one that has not begun, for want of a core, would find nothing left
                other.result()
    except BaseException:
        stopped = True
        wait([other for other in others if not other.cancel()])  # they still write to the caller's buffers
        raise
    finally:
        # A cancelled job lingers in the queue, and a matrix that it held could not be updated in place.
        task = _nothing


def _nothing(index: int, worker: int) -> None:
    pass


def submit(function: Callable[..., int], *arguments: object) -> Future[int]:
    return _executor().submit(function, *arguments)
