"""When compiling pays: once doing without would lose more time than compiling takes.

Fused steps, routines and scalar loops all follow this rule. Work that proves short never pays for a
compiler, and work that proves long loses at most as much again as compiling at once would have cost.
"""

from __future__ import annotations

import sys

SECONDS_TO_IMPORT_LLVM = 0.05
SECONDS_TO_COMPILE = 0.02  # a typical kernel


def has_loaded_llvm() -> bool:
    return "llvmlite.binding" in sys.modules


class Account:
    """What one piece of work has lost by running without machine code. A price of 0 is always repaid."""

    _lost_by_all = 0.0  # loading LLVM serves every account, so all their losses count towards it

    def __init__(self, price: float = SECONDS_TO_COMPILE) -> None:
        self.price = price
        self.lost = 0.0

    def lose(self, seconds: float) -> None:
        self.lost += seconds
        Account._lost_by_all += seconds

    def repays(self, ahead: float) -> bool:
        """`ahead` is what the runs that are still expected would lose."""
        if self.lost + ahead < self.price:
            return False
        if self.price == 0 or has_loaded_llvm():
            return True
        return Account._lost_by_all + ahead >= self.price + SECONDS_TO_IMPORT_LLVM
