"""Dividing the time of a native loop among its steps, for `-stats`."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from matfuse.backends.cpu.nest_state import State
from matfuse.compiler.observer import Observer
from matfuse.loops.nest import words as w

SECONDS_BETWEEN_SAMPLES = 0.0005


class Sampler:
    """Reading a clock would take longer than many steps do. So a thread looks at which step is running."""

    def __init__(self, observer: Observer) -> None:
        self.observer, self.seconds = observer, 0.0
        self._samples = Counter[int]()
        self._watched: State | None = None
        self._ended: threading.Event | None = None

    @contextmanager
    def watching(self, state: State) -> Iterator[None]:
        if self._ended is None and self.seconds > SECONDS_BETWEEN_SAMPLES:
            self._ended = threading.Event()
            threading.Thread(target=self._look, args=(self._ended,), daemon=True).start()
        self._watched, start = state, time.perf_counter()
        try:
            yield
        finally:
            self._watched, self.seconds = None, self.seconds + time.perf_counter() - start

    def _look(self, ended: threading.Event) -> None:
        while not ended.wait(SECONDS_BETWEEN_SAMPLES):
            if state := self._watched:
                self._samples[state.words[w.CURRENT]] += 1

    def report(self, state: State) -> None:
        """One more sample is divided among the steps by how often they ran: a short run has few or none."""
        if self._ended:
            self._ended.set()
        steps, samples = state.layout.steps, self._samples
        runs = [state.words[step.runs] for step in steps]
        all_runs = sum(runs) or 1
        weights = [samples[at] + count / all_runs for at, count in enumerate(runs)]
        for step, count, weight in zip(steps, runs, weights):
            if count:
                self.observer.ran_natively(
                    step.title, step.span, count, self.seconds * weight / (sum(weights) or 1)
                )
            state.words[step.runs] = 0
        self.seconds, self._samples, self._ended = 0.0, Counter(), None
