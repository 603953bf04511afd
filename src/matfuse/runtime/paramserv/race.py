"""Whether the workers' steps are faster on threads or in turn. Small steps only queue for the GIL."""

from __future__ import annotations

import math
import time

SHORTEST_LAP = 0.03  # seconds
DEAREST_TRIAL = 0.1  # as a share of the time that is left


class Race:
    """Times laps of steps that must run anyway. The slower way gets laps 2, 4, 8 and so on, as trials."""

    def __init__(self, threads: int, rows: int) -> None:
        """`rows` are those of all the steps to come."""
        self.threads, self.rows_left, self.laps = threads, rows, 0
        self.on_threads = True
        self._seconds_per_row = {True: math.inf, False: math.inf}  # in each way's latest lap
        self._start_lap()

    def count(self, rows: int) -> None:
        """A step starts."""
        self._steps += 1
        self._rows += rows

    def review(self) -> None:
        """End the lap if it is long enough, and choose the way of the next."""
        seconds = time.perf_counter() - self._started
        if seconds < SHORTEST_LAP or self._steps < self.threads:
            return
        self.laps += 1
        self.rows_left -= self._rows
        self._seconds_per_row[self.on_threads] = seconds / self._rows
        # In turn, the lap would have taken at most the time that the cores have spent on it.
        risk = time.process_time() - self._cores_started - seconds
        is_cheap = risk <= DEAREST_TRIAL * seconds * self.rows_left / self._rows
        is_trial = is_cheap and (self.laps + 1).bit_count() == 1
        self.on_threads = (self._seconds_per_row[True] <= self._seconds_per_row[False]) != is_trial
        self._start_lap()

    def _start_lap(self) -> None:
        self._steps = self._rows = 0
        self._started, self._cores_started = time.perf_counter(), time.process_time()
