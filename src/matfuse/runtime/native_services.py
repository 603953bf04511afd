"""What a native loop is given once it has shown a need: threads, BLAS and LAPACK. And timing its steps."""

from __future__ import annotations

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
NANOSECONDS_IN_A_LAP = 2_000_000  # of fuel
LAPS_PER_TRIAL = 24
SECONDS_BETWEEN_SAMPLES = 0.0005


class Needs:
    """What all the runs of one loop have shown.

    Whether threads help depends on what else runs, and on whether the cores share a cache, which on a virtual
    machine changes by the minute. So both ways are timed, and the slower is tried again now and then.
    """

    def __init__(self) -> None:
        self.shareable = self.for_blas = 0.0  # seconds
        self.wants_team = False
        self._paces = {False: 0.0, True: 0.0}  # seconds for each unit of fuel, without a team and with one
        self._laps, self._seconds, self._fuel = 0, 0.0, 0

    def count_lap(self, seconds: float, fuel: int) -> None:
        self._seconds, self._fuel = self._seconds + seconds, self._fuel + fuel
        if self._fuel < NANOSECONDS_IN_A_LAP:
            return
        self._paces[self.wants_team], self._seconds, self._fuel = self._seconds / self._fuel, 0.0, 0
        self._laps += 1
        is_team_faster = self._paces[True] < self._paces[False]
        is_trial = self._laps % LAPS_PER_TRIAL == 0
        self.wants_team = self.shareable > SECONDS_WORTH_A_TEAM and is_team_faster != is_trial


class Services:
    """For one run of a loop."""

    def __init__(self, needs: Needs) -> None:
        self.needs, self.settings = needs, settings.current()
        self.is_eager = self.settings.level >= 3
        self.team: Team | None = None
        self.has_work_to_share = False

    @contextmanager
    def provided(self, words: Any, fuel: int) -> Iterator[None]:
        """Around each call of the kernel."""
        needs = self.needs
        words[w.FUEL], words[w.THREADS] = fuel, 1
        if self.has_work_to_share and (needs.wants_team or self.is_eager):
            from matfuse.backends.cpu.team import Team

            self.team = self.team or Team(self.settings.threads)
            self.team.muster()
            words[w.TEAM], words[w.THREADS] = self.team.address, self.team.threads
        start = time.perf_counter()
        yield
        if words[w.SHAREABLE]:
            self.has_work_to_share = self.settings.threads > 1
            needs.shareable, words[w.SHAREABLE] = needs.shareable + 1e-9 * words[w.SHAREABLE], 0
            if self.has_work_to_share:
                needs.count_lap(time.perf_counter() - start, fuel - words[w.FUEL])
        elif words[w.FUEL] <= 0:
            self.has_work_to_share = False
        if words[w.FOR_BLAS]:
            needs.for_blas, words[w.FOR_BLAS] = needs.for_blas + 1e-9 * words[w.FOR_BLAS], 0
            if self.is_eager or needs.for_blas > SECONDS_WORTH_LOADING_BLAS:
                words[w.DGEMM] = blas.address_of("blas", "dgemm")
                words[w.DGESV] = blas.address_of("lapack", "dgesv")

    def close(self) -> None:
        if self.team:
            self.team.dismiss()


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
