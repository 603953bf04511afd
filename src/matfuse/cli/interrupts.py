"""Ending on Ctrl-C even during a long call to BLAS or LAPACK, in which Python cannot notice a signal."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from matfuse.cli.failures import INTERRUPTED, report_failure

PATIENCE = 0.25  # seconds for the main thread to notice

_cleanups: list[Callable[[], None]] = []


@contextmanager
def on_forced_exit(cleanup: Callable[[], None]) -> Iterator[None]:
    """Have `cleanup` run if the watcher ends the process, when the main thread's `finally` cannot."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        _cleanups.remove(cleanup)


def watch_for_interrupts() -> None:
    """Start a thread that the signal wakes, and that ends the process if the main thread stays busy."""
    if os.name != "posix" or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    first: dict[str, threading.Thread] = {}

    def is_first_to_notice() -> bool:
        return first.setdefault("thread", threading.current_thread()) is threading.current_thread()

    def interrupt(*_: object) -> NoReturn:
        if not is_first_to_notice():
            watcher.join()
        raise KeyboardInterrupt

    def watch() -> None:
        while signal.SIGINT not in os.read(signals, 64):
            continue
        time.sleep(PATIENCE)
        if signal.getsignal(signal.SIGINT) is interrupt and not _is_writing() and is_first_to_notice():
            for cleanup in reversed(_cleanups):
                with suppress(Exception):
                    cleanup()
            report_failure(KeyboardInterrupt())
            exit_interrupted()

    signals, alarm = os.pipe()
    os.set_blocking(alarm, False)
    watcher = threading.Thread(target=watch, daemon=True)
    with suppress(RuntimeError):  # where no thread may start, a run can do without
        watcher.start()
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, interrupt)


def exit_interrupted() -> NoReturn:
    if connection := sys.modules.get("matfuse.backends.distributed.connection"):  # else no engine has started
        connection.disconnect_all()
    os._exit(INTERRUPTED)  # threads may be deep in a kernel, which an orderly exit would free under them


def _is_writing() -> bool:
    """Whether the main thread has a file half written, which it alone can take back."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_globals.get("__name__") != "matfuse.io.writing":
        frame = frame.f_back
    return frame is not None
