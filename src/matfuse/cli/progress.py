"""One line on a terminal that says what a long run is doing."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast

from matfuse.backends.distributed import progress as task_progress
from matfuse.cli.interrupts import on_forced_exit
from matfuse.io import progress as file_progress
from matfuse.runtime import Observer
from matfuse.support import output
from matfuse.support.errors import Span

QUIET_SECONDS = 1.0  # since the start, or since the script last printed
SECONDS_BETWEEN_DRAWS = 0.2
BAR_WIDTH = 12
ERASE = "\r\x1b[K"


class ProgressLine(Observer):
    """The run only records its progress. A separate thread draws the line."""

    watches_loops = True

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._loops: dict[Span, tuple[int, int | None]] = {}
        self._work: dict[str, tuple[int, int]] = {}  # reads, and batches of tasks on a cluster
        self._started = self._last_printed = time.monotonic()
        self._is_drawn = False
        self._lock = threading.RLock()
        self._finished = threading.Event()

    def iterated(self, loop: Span, done: int, total: int | None) -> None:
        self._loops[loop] = done, total

    def loop_ended(self, loop: Span) -> None:
        self._loops.pop(loop, None)

    def _note(self, what: str, done: int, total: int) -> None:
        self._work[what] = done, total
        if done >= total:
            self._work.pop(what, None)

    @contextmanager
    def shown(self) -> Iterator[ProgressLine]:
        threading.Thread(target=self._keep_drawing, daemon=True).start()
        file_progress.listener = lambda name, done, total: self._note(f"reading {name}", done, total)
        task_progress.listener = lambda title, done, total: self._note(f"{total} tasks: {title}", done, total)
        try:
            console = output.Console(self._print)
            messages = cast(TextIO, _Messages(self._terminal, self._complain))
            with output.sent_to(console), redirect_stderr(messages), on_forced_exit(self._hide):
                yield self
        finally:
            file_progress.listener = task_progress.listener = None
            self._hide()

    def _hide(self) -> None:
        with self._lock:
            self._finished.set()
            self._draw("")

    def _print(self, text: str) -> None:
        with self._lock:
            if sys.stdout.isatty():
                self._last_printed = time.monotonic()
                self._draw("")
            sys.stdout.write(text)

    def _complain(self, text: str) -> int:
        with self._lock:
            self._last_printed = time.monotonic()
            self._draw("")
            return self._terminal.write(text)

    def _keep_drawing(self) -> None:
        while not self._finished.wait(SECONDS_BETWEEN_DRAWS):
            with self._lock, suppress(OSError):
                if time.monotonic() - self._last_printed >= QUIET_SECONDS and not self._finished.is_set():
                    width = os.get_terminal_size(self._terminal.fileno()).columns or 80
                    self._draw(self._status()[: width - 1])

    def _status(self) -> str:
        parts = [f"{time.monotonic() - self._started:.0f} s"]
        # An outer loop outlasts those inside it, so it becomes the oldest note.
        for span, (done, total) in list(self._loops.items())[:1]:
            count = f"iteration {done:,}" + (f" of {total:,}" if total else "")
            parts.append(f"{_bar(done, total)}{count}, {os.path.basename(span.source.name)}:{span.line}")
        parts += [_bar(*count) + what for what, count in list(self._work.items())[:1]]
        return "  ".join(parts if len(parts) > 1 else [*parts, "running"])

    def _draw(self, text: str) -> None:
        if text or self._is_drawn:
            self._terminal.write(ERASE + "".join(filter(str.isprintable, text)) + "\r")
            self._terminal.flush()
        self._is_drawn = bool(text)


class _Messages:
    """Wraps standard error, so that a warning is not printed on top of the progress line."""

    def __init__(self, stream: TextIO, write: Callable[[str], int]) -> None:
        self._stream, self.write = stream, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _bar(done: int, total: int | None) -> str:
    return f"[{'#' * min(BAR_WIDTH * done // total, BAR_WIDTH):<{BAR_WIDTH}}] " if total else ""
