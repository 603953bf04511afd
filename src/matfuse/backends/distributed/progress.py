"""A line on the terminal that follows a long batch of tasks."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from matfuse.support.output import is_terminal

SECONDS_BEFORE_SHOWING = 1.5
SECONDS_BETWEEN_UPDATES = 0.25
BAR_WIDTH = 20
CLEAR_LINE = "\r\x1b[K"

# Whoever draws a line of their own sets this. It gets a title, the tasks done and their total.
listener: Callable[[str, int, int], None] | None = None


class Progress:
    """Within `with`, and on a terminal only, shows what the function given to `watch` counts."""

    def __init__(self, title: str, total: int) -> None:
        self.title, self.total = title, total
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, count_done: Callable[[], int]) -> None:
        if is_terminal(sys.stderr):
            self._thread = threading.Thread(target=self._show, args=(count_done,), daemon=True)
            self._thread.start()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join(timeout=1)

    def _show(self, count_done: Callable[[], int]) -> None:
        started = time.monotonic()
        if self._ended.wait(SECONDS_BEFORE_SHOWING):
            return
        with contextlib.suppress(Exception):  # the job's own failure is the one to report
            while not self._ended.is_set():
                done = min(count_done(), self.total - 1)
                (listener or partial(_draw, started))(self.title, done, self.total)
                self._ended.wait(SECONDS_BETWEEN_UPDATES)
        (listener or partial(_draw, started))(self.title, self.total, self.total)


def _draw(started: float, title: str, done: int, total: int) -> None:
    bar = "#" * (BAR_WIDTH * done // total)
    line = f"{time.monotonic() - started:.0f} s  [{bar:<{BAR_WIDTH}}] task {done} of {total}, {title}"
    print(CLEAR_LINE + line[:79] * (done < total), end="", file=sys.stderr, flush=True)
