"""What a native loop is given once it has shown a need: threads, BLAS and LAPACK. And timing its steps."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from matfuse.backends.cpu import blas
from matfuse.backends.cpu.nest_state import State
from matfuse.compiler.observer import Observer
from matfuse.loops.nest import words as w
from matfuse.support import settings

if TYPE_CHECKING:
    from matfuse.backends.cpu.team import Team

# Of steps that would gain, over all runs of a loop.
SECONDS_WORTH_A_TEAM = 0.01
SECONDS_WORTH_LOADING_BLAS = 0.5
SECONDS_BETWEEN_SAMPLES = 0.0005


class Services:
    """For one run of a loop. `so_far` adds up the seconds of all its runs, by the word that counts them."""

    def __init__(self, so_far: dict[int, float]) -> None:
        self.so_far, self.settings = so_far, settings.current()
        self.team: Team | None = None

    def provide(self, words: Any) -> None:
        """Before each call of the kernel."""
        is_eager = self.settings.level >= 3
        if (
            words[w.SHAREABLE]
            and self.settings.threads > 1
            and (self._add(words, w.SHAREABLE) > SECONDS_WORTH_A_TEAM or is_eager)
        ):
            from matfuse.backends.cpu.team import Team

            self.team = self.team or Team(self.settings.threads)
            self.team.muster()
            words[w.TEAM], words[w.THREADS] = self.team.words.ctypes.data, self.team.threads
        elif self.team is None:
            words[w.TEAM] = words[w.THREADS] = 0
        if words[w.FOR_BLAS] and (
            self._add(words, w.FOR_BLAS) > SECONDS_WORTH_LOADING_BLAS
            or is_eager
            or "scipy.linalg" in sys.modules
        ):
            words[w.DGEMM], words[w.DGESV] = (
                blas.address_of("blas", "dgemm"),
                blas.address_of("lapack", "dgesv"),
            )

    def close(self) -> None:
        if self.team:
            self.team.dismiss()

    def _add(self, words: Any, word: int) -> float:
        self.so_far[word], words[word] = self.so_far.get(word, 0) + 1e-9 * words[word], 0
        return self.so_far[word]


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
        """A run too short for any sample is divided among its steps by how often they ran."""
        if self._ended:
            self._ended.set()
        steps, samples = state.layout.steps, self._samples
        runs = [state.words[step.runs] for step in steps]
        weights = [samples[at] for at in range(len(steps))] if samples else runs
        for step, count, weight in zip(steps, runs, weights):
            if count:
                self.observer.ran_natively(
                    step.title, step.span, count, self.seconds * weight / (sum(weights) or 1)
                )
            state.words[step.runs] = 0
        self.seconds, self._samples, self._ended = 0.0, Counter(), None
