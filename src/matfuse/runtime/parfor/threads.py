"""Threads that Ctrl-C reaches, although Python delivers it only to the main one."""

from __future__ import annotations

import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Sequence

SECONDS_BETWEEN_LOOKS = 0.1  # a thread sees an interrupt that is passed on only when it wakes


def run_on_threads(jobs: Sequence[Callable[[], None]], on_interrupt: Callable[[], None]) -> None:
    """Run each job on a thread of its own, under this thread's settings, and wait. Jobs must not raise.

    An interrupt is passed on to them and raised here at once, as one may be in a long call to LAPACK.
    """
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(job,), daemon=True) for job in jobs
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(SECONDS_BETWEEN_LOOKS)
    except BaseException:
        on_interrupt()
        threading.Thread(target=_end, args=(threads,), daemon=True).start()
        raise


def _end(threads: Sequence[threading.Thread]) -> None:
    """Interrupt them until they end: Python drops an exception that strikes in a finaliser."""
    while running := [thread for thread in threading.enumerate() if thread in threads]:
        for ident in filter(None, [thread.ident for thread in running]):
            # SystemExit, since that ends a thread silently wherever it strikes.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))
        time.sleep(SECONDS_BETWEEN_LOOKS)
