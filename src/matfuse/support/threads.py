"""Handing work to a pool of threads, at any time in the life of the process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")


class Pool:
    """A `ThreadPoolExecutor` that also serves the threads that outlive the main one."""

    def __init__(self, threads: int) -> None:
        self._executor: Executor | None = None
        try:
            from concurrent.futures import ThreadPoolExecutor
        except RuntimeError:  # it cannot register its exit handler any more
            return
        self._executor = ThreadPoolExecutor(threads, "matfuse")

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            if self._executor:
                return self._executor.submit(function, *arguments)
        except RuntimeError as refusal:  # Python closes every executor when the main thread ends
            if "shutdown" not in str(refusal):
                raise
        future: Future[T] = Future()

        def run() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(function(*arguments))
            except BaseException as problem:
                future.set_exception(problem)

        try:
            threading.Thread(target=run, name="matfuse").start()
        except RuntimeError:  # and Python 3.12 then starts no thread either
            run()
        return future

    def close(self) -> None:
        """Drop the work that has not begun."""
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
