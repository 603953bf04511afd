"""Where a script's text and warnings go: the standard streams, unless this thread redirects them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TextIO


class Notice(NamedTuple):
    """A warning. It travels among the printed text, so it keeps its place and comes back from workers."""

    message: str
    topic: str | None = None  # a run shows only the first notice on each


Sink = Callable[[str | Notice], object]

_sink: ContextVar[Sink | None] = ContextVar("sink", default=None)


def _to_standard_output(text: str) -> None:
    sys.stdout.write(text)


def _to_standard_error(message: str) -> None:
    sys.stdout.flush()
    sys.stderr.write(f"warning: {message}\n")


class Console:
    """Writes one run's text and warnings to the standard streams."""

    def __init__(
        self,
        show: Callable[[str], object] = _to_standard_output,
        warn: Callable[[str], object] = _to_standard_error,
    ) -> None:
        self._show, self._warn = show, warn
        self._topics: set[str] = set()

    def __call__(self, item: str | Notice) -> None:
        if isinstance(item, str):
            self._show(item)
        elif item.topic not in self._topics:
            if item.topic is not None:
                self._topics.add(item.topic)
            self._warn(item.message)


def current() -> Sink:
    return _sink.get() or Console()


def write(item: str | Notice) -> None:
    current()(item)


@contextmanager
def sent_to(sink: Sink) -> Iterator[None]:
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
