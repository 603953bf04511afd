"""When a function is searched for regions, and whether those that were found are worth keeping.

A search is one call that goes step by step. If no region pays, the calls after it run as they did before.
"""

from __future__ import annotations

import math
import sys

from matfuse.compiler.python.specialise import Unit
from matfuse.frontends.python.steps import Block, Loop, Step
from matfuse.fusing.payback import MOST_OPTIMISM, NOISE, TOLERATED

SECONDS_TO_IMPORT, SECONDS_TO_PLAN = 0.15, 0.06
LEAST_CALL, LEAST_TOTAL = 1e-3, 0.05  # seconds: of one call, and of all that are expected
LEAST_TURN = 3e-4  # seconds, of a loop that is searched in the middle of a call
LEAST_PRODUCT = 5e-5  # seconds in NumPy; machine code does a smaller one better
GROWTH = 4  # a call that takes so many times longer than those of the last search is searched again
WARMING, MOST_LOSSES = 2, 2  # calls that plan and compile; and slow ones in a row after those


def price_of_a_search() -> float:
    return SECONDS_TO_PLAN + SECONDS_TO_IMPORT * (f"{__package__}.stepping" not in sys.modules)


class Survey:
    """What is known of the regions in one function's calls of about one size, or in one loop."""

    def __init__(self) -> None:
        self.steps: frozenset[Step] = frozenset()  # those that mention algebra
        self.is_fruitful = False
        self.searches = 0
        self.barren: set[Loop] = set()  # in which no region pays
        self.rival = 0.0  # the seconds of the last call without regions
        self.least_rival = math.inf  # if the next such call would not take that long, the least that it may
        self._calls, self._total, self._bar = 0, 0.0, LEAST_CALL
        self._stepped = self._losses = 0
        self._is_in_doubt = False

    def is_due(self, is_eager: bool) -> bool:
        """A function that has been called again and again is likely to be called many times more."""
        if self.is_fruitful:
            return not self._is_in_doubt
        expected = self._total * min(2 * self._calls**2, MOST_OPTIMISM)
        return (is_eager and not self.searches) or (self.rival >= self._bar and expected >= LEAST_TOTAL)

    @property
    def calls_ahead(self) -> int:
        return max(MOST_OPTIMISM * self._calls, 1)

    def repays(self, seconds: float) -> bool:
        """Whether a first call that is sure to take so long may be searched."""
        return self.is_fruitful or (not self.searches and TOLERATED * seconds >= price_of_a_search())

    def add_rival(self, seconds: float) -> None:
        self._calls, self._total, self.rival = self._calls + 1, self._total + seconds, seconds
        self.least_rival, self._is_in_doubt = math.inf, False

    def add_stepped(self, seconds: float, has_regions: bool, gain: float, is_eager: bool) -> None:
        """After a call that went step by step. Unless it beats any rival, one call is then timed as that.

        The rival may have had far more work, so a `gain` below zero is a loss too.
        """
        self._stepped = self._stepped + 1 if self.is_fruitful else 1
        self.searches += not self.is_fruitful
        self._is_in_doubt = not is_eager and self._stepped > 2 * WARMING and seconds > self.least_rival
        is_slower = seconds > NOISE * (self.rival or math.inf) or gain < -TOLERATED * seconds
        has_lost = not has_regions or (self._stepped > WARMING and is_slower)
        self._losses = self._losses + 1 if has_lost and not is_eager else 0
        self.is_fruitful = self._losses < MOST_LOSSES if self.is_fruitful else has_regions
        if not self.is_fruitful:
            self.give_up(self.rival or seconds)

    def give_up(self, seconds: float) -> None:
        """Until a call takes far more than that."""
        self._bar, self._losses = max(GROWTH * seconds, self._bar), 0
        self.searches = max(self.searches, 1)
        self.barren.clear()

    def is_answered_by(self, unit: Unit, block: Block, largest: float = LEAST_PRODUCT) -> bool:
        """Whether machine code does all the algebra in loops of its own, of which none takes longer."""
        steps = {step for step in self.steps if block.first.number <= step.number < block.end.number}
        is_covered = steps <= unit.covered.keys() and steps.isdisjoint(unit.stops)
        return is_covered and not any(
            not steps.isdisjoint([step, *path]) and (step in unit.called or cost.plain > largest)
            for (path, step), cost in unit.work.steps.items()
        )
