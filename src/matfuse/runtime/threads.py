"""Threads that Ctrl-C reaches, although Python delivers it only to the main one."""

from __future__ import annotations

import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from matfuse.backends.cpu.blas import blas_threads
from matfuse.support import settings

SECONDS_BETWEEN_LOOKS = 0.1  # a thread sees an interrupt that is passed on only when it wakes


@contextmanager
def on_threads(jobs: Sequence[Callable[[], None]], on_interrupt: Callable[[], None]) -> Iterator[None]:
    """Run each job on a thread of its own, with its share of the thread and memory budgets.

    Jobs must not raise. The end of the `with` block waits for them. An interrupt is passed on to them and
    raised here at once, as one may be in a long call to LAPACK.
    """
    share = share_of_budgets(len(jobs))
    with settings.use(share):
        threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(job,), daemon=True) for job in jobs
        ]
    try:
        with blas_threads(share.threads):
            for thread in threads:
                thread.start()
            yield
            for thread in threads:
                while thread.is_alive():
                    thread.join(SECONDS_BETWEEN_LOOKS)
    except BaseException:
        on_interrupt()
        threading.Thread(target=_end, args=(threads,), daemon=True).start()
        raise


def run_on_threads(jobs: Sequence[Callable[[], None]], on_interrupt: Callable[[], None]) -> None:
    with on_threads(jobs, on_interrupt):
        pass


def share_of_budgets(threads: int) -> settings.Settings:
    whole = settings.current()
    return replace(whole, threads=max(whole.threads // threads, 1), memory=whole.memory // threads)


def _end(threads: Sequence[threading.Thread]) -> None:
    """Interrupt them until they end: Python drops an exception that strikes in a finaliser."""
    while running := [thread for thread in threading.enumerate() if thread in threads]:
        for ident in filter(None, [thread.ident for thread in running]):
            # SystemExit, since that ends a thread silently wherever it strikes.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))
        time.sleep(SECONDS_BETWEEN_LOOKS)
