"""Counting what happens to each key, in bounded memory."""

from __future__ import annotations

import threading
from collections.abc import Hashable

MOST_KEYS = 1 << 14


class Tally:
    """A total for each of the latest keys."""

    def __init__(self) -> None:
        self._totals: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def add(self, key: Hashable, amount: float) -> float:
        with self._lock:
            total = self._totals[key] = self._totals.pop(key, 0) + amount
            if len(self._totals) > MOST_KEYS:
                del self._totals[next(iter(self._totals))]
            return total

    def clear(self, key: Hashable) -> None:
        with self._lock:
            self._totals.pop(key, None)
