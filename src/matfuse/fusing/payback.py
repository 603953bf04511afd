"""What may be spent on compiling Python code, and whether the compiled code is worth keeping.

A call must not be much slower than the plain one, even if it ends just after compiling. So of the time that
it has already taken, only 8% may be spent. More needs a gain that is foreseen: in the turns that a `for` loop
still has to make, in the passes over large arrays that a call is sure to make, or in further calls like those
that have ended.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from matfuse.compiler.payback import SECONDS_TO_IMPORT_LLVM, has_loaded_llvm
from matfuse.compiler.python.specialise import Unit
from matfuse.compiler.python.work import Work
from matfuse.frontends.python.steps import Step

TOLERATED = 0.08  # of the time in Python, what may be lost
FOR_LOOKING = 0.06  # for writing code that may then not be compiled
FOR_PROMISING = 0.2  # the same after a first call, or if the code so far would gain much
MOST_SAVED = 0.8
FIRST_LOOK = 0.08  # seconds in Python, before which nothing could repay even reading the steps
FREE_LOOK = 0.003  # seconds that a first call may spend to see whether it has large arrays to work on
SECONDS_PER_OPERATION = 5e-7  # that Python and NumPy spend around the arithmetic
SECONDS_PER_EXIT = 2e-5
SECONDS_PER_UNIT, SECONDS_PER_STATEMENT = 0.01, 1.5e-4  # of compiling
SHARE_IF_CACHED = 0.25  # of that, if the machine code is on disk
ASSUMED_TURNS = 8  # of a loop that nobody has watched
MOST_OPTIMISM = 8  # calls are taken to go on for up to so many times as long
NOISE = 1.08


class Clock:
    """Stands still while anything is compiled, so that compiling is not taken for the program's own work."""

    def __init__(self) -> None:
        self.stopped = 0.0

    def now(self) -> float:
        return time.perf_counter() - self.stopped


CLOCK = Clock()


def price_of(statements: int = 0, is_cached: bool = False) -> float:
    """The seconds that it takes to compile a unit."""
    compiling = (SECONDS_PER_UNIT + SECONDS_PER_STATEMENT * statements) * (
        SHARE_IF_CACHED if is_cached else 1
    )
    return compiling + SECONDS_TO_IMPORT_LLVM * (not has_loaded_llvm())


class Account:
    """The time of one loop, or of one function at one size. A *turn* of a function is a call."""

    def __init__(self, turns_of: Callable[[Step], float], loop: Step | None = None) -> None:
        self.turns_of, self.loop = turns_of, loop
        self.earlier = self.recent = self.ahead = 0.0  # in calls that have ended; in this one; still to come
        self.per_turn = 0.0
        self.spent = 0.0
        self.patience = FIRST_LOOK  # the total at which compiled code is tried, or tried again
        self.is_waiting = False  # something could be compiled, but was too dear
        self.is_cached = False  # an earlier process has compiled it
        self.foreseen = 0.0  # the least that a turn takes in NumPy, before one has been timed
        self.native_runs = 0
        self._losses = 0

    @property
    def total(self) -> float:
        return self.earlier + self.recent + self.ahead

    def is_due(self) -> bool:
        """Whether machine code is worth trying: there is some already, or the cheapest could be afforded."""
        return self.total >= self.patience and (
            self.native_runs > 0 or self.allowance(MOST_SAVED) > price_of(0, self.is_cached)
        )

    def time_to_look(self, work: Work) -> float:
        """The seconds that may go to writing code that is then not compiled, given what it does so far."""
        if self.per_turn:
            free, plain, saved = 0.0, self.total, self.allowance(self._share_saved(work, True))
        else:
            free, (plain, saved) = FREE_LOOK + FOR_LOOKING * self.recent, self._foreseen(work)
        if self.is_cached:  # so it is known to compile
            return max(free + FOR_LOOKING * plain - self.spent, saved - price_of(0, True))
        # The more the code so far would gain, the likelier it is to be compiled in the end.
        promise = math.inf if self.earlier else (saved - price_of(work.written, self.is_cached)) / 3
        return free + max(FOR_LOOKING * plain, min(FOR_PROMISING * plain, promise)) - self.spent

    def allowance(self, saved: float) -> float:
        """The seconds that may still be spent, if that share of the time would be saved."""
        return TOLERATED * self.recent + saved * (self.earlier + self.ahead) - self.spent

    def affords(self, unit: Unit) -> bool:
        price = price_of(unit.k.count_statements(), self.is_cached)
        if not self.per_turn:
            self.foreseen, saved = self._foreseen(unit.work)
            return price <= saved
        saved = self._share_saved(unit.work, not unit.stops)
        if saved <= 0:
            return False
        # What was spent on writing it counts only against a call that may end at once.
        is_affordable = price <= max(self.allowance(saved), saved * (self.earlier + self.ahead))
        self.is_waiting |= not is_affordable
        return is_affordable

    def _foreseen(self, work: Work) -> tuple[float, float]:
        """Before anything is timed: the seconds that NumPy is sure to take, and those that would be saved."""
        plain, native = work.seconds(lambda loop: work.turns.get(loop, 1), only_sure=True)
        return plain, plain - native

    def _share_saved(self, work: Work, is_whole: bool) -> float:
        def turns_of(loop: Step) -> float:
            return 1 if loop is self.loop else work.turns.get(loop) or self.turns_of(loop)

        inner = [
            [loop for loop in cost.loops if loop is not self.loop]
            for cost in work.steps.values()
            if cost.is_operation
        ]
        if not all(map(work.repeats.issuperset, inner)):  # every turn of one of them would exit
            return 0
        if work.repeats and not (work.scans or work.calls) and any(inner):
            return MOST_SAVED
        overhead = SECONDS_PER_OPERATION * sum(math.prod(map(turns_of, loops)) for loops in inner)
        overhead -= SECONDS_PER_EXIT * (work.calls / 4 + (self.loop not in work.repeats))
        plain, native = work.seconds(turns_of)
        if (
            is_whole and not work.calls and self.per_turn > 2 * SECONDS_PER_EXIT
        ):  # so all of a turn is known to us
            plain = max(plain, self.per_turn / 2)
        share = min(
            (MOST_SAVED * overhead + max(min(plain, self.per_turn) - native, 0)) / self.per_turn, MOST_SAVED
        )
        return max(share, TOLERATED) if work.scans and self.per_turn > 2 * SECONDS_PER_EXIT else share

    def has_lost(self, seconds: float, turns: float, has_run_natively: bool) -> bool:
        """Whether to go back to plain Python after compiled turns that took so long."""
        self.recent += seconds
        excess = seconds - NOISE * turns * self.per_turn
        self._losses = self._losses + 1 if excess > 0 else 0
        if has_run_natively and self._losses < 3 and excess < 0.02:
            return False
        self.postpone(has_run_natively)
        return True

    def postpone(self, has_run_natively: bool) -> None:
        self._losses = 0
        is_hopeless = not (has_run_natively or self.is_waiting)
        self.patience, self.is_waiting = (
            self.total * (1.5 if self.is_waiting else 64 if is_hopeless else 8),
            False,
        )
