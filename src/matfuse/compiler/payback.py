"""When compiling to machine code pays. Fused steps, routines and native loops all follow this rule.

A kernel takes about 20 ms to compile. Work runs without one until the time that a kernel would have saved, so
far and in the runs still expected, exceeds that. So short work never waits for LLVM, and long work loses at
most one more compile time than if it had been compiled at once.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable

SECONDS_TO_IMPORT_LLVM = 0.05
SECONDS_TO_COMPILE = 0.02  # a typical kernel
MOST_SHARED = 4096


def has_loaded_llvm() -> bool:
    return "llvmlite.binding" in sys.modules


class Ledger:
    """The losses of many accounts. Importing LLVM serves them all, so their sum is what repays it.

    Whatever runs many programs in one process, as the prompt and the Python API do, gives them one ledger.
    """

    def __init__(self) -> None:
        self.lost = 0.0
        self._shared: dict[Hashable, Account] = {}

    def account(self, price: float = SECONDS_TO_COMPILE) -> Account:
        return Account(self, price)

    def shared_account(self, key: Hashable, price: float = SECONDS_TO_COMPILE) -> Account:
        """One account for all the steps that the same machine code would serve, such as a routine's."""
        if len(self._shared) > MOST_SHARED:
            self._shared = {}
        return self._shared.get(key) or self._shared.setdefault(key, self.account(price))


class Account:
    """The seconds that one piece of work has lost for want of machine code, which costs `price` seconds."""

    def __init__(self, ledger: Ledger, price: float) -> None:
        self.ledger, self.price = ledger, price
        self.lost = 0.0

    def lose(self, seconds: float) -> None:
        self.lost += seconds
        self.ledger.lost += seconds

    def repays(self, ahead: float) -> bool:
        """`ahead` is what the runs that are still expected would lose. A price of 0 is always repaid."""
        if self.lost + ahead < self.price:
            return False
        if self.price == 0 or has_loaded_llvm():
            return True
        return self.ledger.lost + ahead >= self.price + SECONDS_TO_IMPORT_LLVM
