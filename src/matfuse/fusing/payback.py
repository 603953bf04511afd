"""What may be spent on compiling Python code, and whether the compiled code is worth keeping.

A call must not be much slower than the plain one, even if it ends just after compiling. So of the time that
it has already taken, only 8% may be spent. More needs a gain that is foreseen: in the turns that a `for` loop
still has to make, or in further calls like those that have ended.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from matfuse.compiler.payback import SECONDS_TO_IMPORT_LLVM, has_loaded_llvm
from matfuse.compiler.python.specialise import Unit
from matfuse.frontends.python.steps import Step
from matfuse.loops import ir

TOLERATED = 0.08  # of the time in Python, what may be lost
FOR_LOOKING = 0.06
MOST_SAVED = 0.8
FIRST_LOOK = 0.08  # seconds in Python, before which nothing could repay even reading the steps
SECONDS_PER_OPERATION = 5e-7  # that Python and NumPy spend around the arithmetic
SECONDS_PER_EXIT = 2e-5
SECONDS_PER_UNIT, SECONDS_PER_STATEMENT = 0.01, 1.5e-4  # of compiling
ASSUMED_TURNS = 8  # of a loop that nobody has watched
NOISE = 1.08


class Clock:
    """Stands still while anything is compiled, so that compiling is not taken for the program's own work."""

    def __init__(self) -> None:
        self.stopped = 0.0

    def now(self) -> float:
        return time.perf_counter() - self.stopped


CLOCK = Clock()


def price_of(unit: Unit | None) -> float:
    """In seconds. That of None is the least that any unit costs."""
    statements = sum(1 for _ in ir.walk(unit.k.function.body)) if unit else 0
    return (
        SECONDS_PER_UNIT
        + SECONDS_PER_STATEMENT * statements
        + SECONDS_TO_IMPORT_LLVM * (not has_loaded_llvm())
    )


class Account:
    """The time of one loop, or of one function at one size. A *turn* of a function is a call."""

    def __init__(self, turns_of: Callable[[Step], float], loop: Step | None = None) -> None:
        self.turns_of, self.loop = turns_of, loop
        self.earlier = self.recent = self.ahead = 0.0  # in calls that have ended; in this one; still to come
        self.per_turn = 0.0
        self.spent = 0.0
        self.patience = FIRST_LOOK  # the total at which compiled code is tried, or tried again
        self.is_waiting = False  # something could be compiled, but was too dear
        self.native_runs = 0
        self._losses = 0

    @property
    def total(self) -> float:
        return self.earlier + self.recent + self.ahead

    def is_due(self) -> bool:
        """Whether machine code is worth trying: there is some already, or the cheapest could be afforded."""
        return self.total >= self.patience and (
            self.native_runs > 0 or self.allowance(MOST_SAVED) > price_of(None)
        )

    def time_to_look(self) -> float:
        """The seconds that may go to writing code that is then not compiled."""
        return FOR_LOOKING * self.total - self.spent

    def allowance(self, saved: float) -> float:
        """The seconds that may still be spent, if that share of the time would be saved."""
        return TOLERATED * self.recent + saved * (self.earlier + self.ahead) - self.spent

    def affords(self, unit: Unit) -> bool:
        saved = self._share_saved(unit)
        if saved <= 0:
            return False
        is_affordable = price_of(unit) <= self.allowance(saved)
        self.is_waiting |= not is_affordable
        return is_affordable

    def _share_saved(self, unit: Unit) -> float:
        """Only the interpreter's share is foreseen. What fusing the arrays saves is found by trying."""
        work = unit.work
        inner = [[loop for loop in loops if loop is not self.loop] for loops in work.operations.values()]
        if not all(map(work.repeats.issuperset, inner)):  # every turn of one of them would exit
            return 0
        overhead = SECONDS_PER_OPERATION * sum(math.prod(map(self.turns_of, loops)) for loops in inner)
        if work.repeats and not (work.scans or work.calls) and any(inner):
            return MOST_SAVED
        overhead -= SECONDS_PER_EXIT * (work.calls / 4 + (self.loop not in work.repeats))
        share = MOST_SAVED * min(overhead / max(self.per_turn, 1e-9), 1)
        return max(share, TOLERATED) if work.scans and self.per_turn > 2 * SECONDS_PER_EXIT else share

    def has_lost(self, seconds: float, turns: float, has_run_natively: bool) -> bool:
        """Whether to go back to plain Python after compiled turns that took so long."""
        self.recent += seconds
        excess = seconds - NOISE * turns * self.per_turn
        self._losses = self._losses + 1 if excess > 0 else 0
        if has_run_natively and self._losses < 3 and excess < 0.02:
            return False
        self._losses = 0
        is_hopeless = not (has_run_natively or self.is_waiting)
        self.patience, self.is_waiting = (
            self.total * (1.5 if self.is_waiting else 64 if is_hopeless else 8),
            False,
        )
        return True
