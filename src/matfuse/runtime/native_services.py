"""What a native loop is given once it has shown a need: threads, BLAS and LAPACK, and time for long steps."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from matfuse.backends.cpu import blas
from matfuse.loops.nest import words as w
from matfuse.loops.nest.builders import LONGEST_AVOIDABLE
from matfuse.support import settings

if TYPE_CHECKING:
    from matfuse.backends.cpu.team import Team

# Of steps that would gain, over all runs of a loop.
SECONDS_WORTH_A_TEAM = 0.01
SECONDS_WORTH_LOADING_BLAS = 0.5
NANOSECONDS_IN_A_LAP = 2_000_000  # of fuel
LAPS_PER_TRIAL = 24
FIRST_ALLOWANCE = 40_000  # nanoseconds, about the least that the interpreter takes over a block
LOSSES_THAT_DECIDE = 64  # more runs than it needs to plan and compile a block for a few shapes
SECONDS_THAT_DECIDE = 0.1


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
                words[w.DGEMM] = blas.address_of("dgemm")
                words[w.DGESV] = blas.address_of("dgesv")

    def close(self) -> None:
        if self.team:
            self.team.dismiss()


class Allowance:
    """How long a block's step may take natively, where the interpreter might avoid that step by algebra.

    A longer one goes to the interpreter, which is timed. If that keeps losing, the allowance rises.
    """

    def __init__(self, is_eager: bool) -> None:
        self.nanoseconds = int(LONGEST_AVOIDABLE if is_eager else FIRST_ALLOWANCE)
        self._losses, self._lost = 0, 0.0

    def compare(self, native_nanoseconds: int, seconds: float) -> None:
        loss = seconds - 1e-9 * native_nanoseconds
        self._losses = max(self._losses + (1 if loss > 0 else -1), 0)
        self._lost = self._lost + min(loss, SECONDS_THAT_DECIDE / 8) if self._losses else 0.0
        if self._losses >= LOSSES_THAT_DECIDE or self._lost >= SECONDS_THAT_DECIDE:
            self.nanoseconds = int(min(max(2 * native_nanoseconds, 1e9 * seconds), LONGEST_AVOIDABLE))
            self._losses, self._lost = 0, 0.0
