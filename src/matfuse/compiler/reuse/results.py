"""The results that a run keeps, by the digests of the work that made them.

Most work is never repeated. So a result is kept at first sight only if it is small for its cost, and
otherwise once its key has come a second time.
"""

from __future__ import annotations

import threading
import time
from typing import Any, NamedTuple

import numpy as np

from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.values import Structured, Value, memory
from matfuse.values.joined import Joined
from matfuse.values.lists import DmlList

SHARE_OF_BUDGET = 1 / 4
SHARE_ALWAYS_ALLOWED = 1 / 50  # even if the rest of the process has used up the budget
MOST_UNPROVEN_BYTES = 64 << 20
SECONDS_FOR_AN_UNPROVEN_BYTE = 10e-9  # 200 times as long as it takes to write one
MOST_ENTRIES = 4096
# A result is dropped after it has lain unused for this many times as long as it took, since making it again
# would then add little to the run. One that is smaller than `SMALL_BYTES` stays longer in proportion.
PATIENCE, SMALL_BYTES = 100, 4 << 20


class Entry(NamedTuple):
    value: Value
    size: float
    lifetime: float
    expires: float


class Results:
    def __init__(self, budget: float) -> None:
        self.budget, self.size = budget, 0.0
        self.under_way: set[bytes] = set()  # what some thread is computing
        self._wishes: dict[bytes, float] = {}
        self._entries: dict[bytes, Entry] = {}
        self._unproven: dict[bytes, float] = {}  # the sizes of those that nothing has asked for, oldest first
        self._unproven_size = 0.0
        self._seen: dict[bytes, None] = {}
        self._next_expiry = float("inf")
        self._lock = threading.RLock()  # dropping a value may run a finaliser

    def find(self, key: bytes) -> Value:
        """None if it is not kept."""
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries[key] = entry._replace(expires=time.monotonic() + entry.lifetime)
            self._unproven_size -= self._unproven.pop(key, 0)
            return entry.value

    def offer(self, key: bytes, value: Value, seconds: float, is_wanted: bool = False) -> bool:
        """Keep the result of so much work, if that is likely to pay. Returns whether the key is old."""
        size = size_of(value)
        with self._lock:
            is_repeated, self._seen[key] = key in self._seen, None
            if len(self._seen) > 4 * MOST_ENTRIES:
                del self._seen[next(iter(self._seen))]
            if is_repeated or is_wanted:
                self._keep(key, value, size, seconds)
            elif size <= min(seconds / SECONDS_FOR_AN_UNPROVEN_BYTE, self._room_for_unproven):
                self._keep(key, value, size, seconds, is_proven=False)
            return is_repeated

    def wish(self, key: bytes, seconds: float) -> float:
        """Note that a result which was never made would have saved so much. Returns the total for it."""
        with self._lock:
            total = self._wishes[key] = self._wishes.pop(key, 0) + seconds
            if len(self._wishes) > MOST_ENTRIES:
                del self._wishes[next(iter(self._wishes))]
            return total

    def make_room(self, needed: float) -> None:
        """Drop what has expired, and then as much as lets the process take more bytes within its budget."""
        with self._lock:
            if (now := time.monotonic()) > self._next_expiry:
                for key in [key for key, entry in self._entries.items() if entry.expires < now]:
                    self._drop(key)
                self._next_expiry = min([entry.expires for entry in self._entries.values()], default=np.inf)
            if self.size > SHARE_ALWAYS_ALLOWED * self.budget:
                self._shrink_to(self._room(memory.held() - self.size + needed))

    def has_room(self, size: float) -> bool:
        return size <= self._room(memory.held() - self.size)

    @property
    def _room_for_unproven(self) -> float:
        return min(MOST_UNPROVEN_BYTES, SHARE_ALWAYS_ALLOWED * self.budget)

    def _room(self, others: float) -> float:
        return max(
            min(self.budget - others, SHARE_OF_BUDGET * self.budget), SHARE_ALWAYS_ALLOWED * self.budget
        )

    def _keep(self, key: bytes, value: Value, size: float, seconds: float, is_proven: bool = True) -> None:
        is_large = self.size + size > SHARE_ALWAYS_ALLOWED * self.budget
        room = self._room(memory.held() - self.size if is_large else 0)
        if key in self._entries or size > room:
            return
        lifetime = PATIENCE * seconds * (1 + SMALL_BYTES / (size + 1))
        self._entries[key] = entry = Entry(value, size, lifetime, time.monotonic() + lifetime)
        self.size, self._next_expiry = self.size + size, min(self._next_expiry, entry.expires)
        if not is_proven:
            self._unproven[key], self._unproven_size = size, self._unproven_size + size
        while self._unproven_size > self._room_for_unproven or len(self._unproven) > MOST_ENTRIES / 2:
            self._drop(next(iter(self._unproven)))
        self._shrink_to(room)

    def _shrink_to(self, room: float) -> None:
        while self._entries and (self.size > room or len(self._entries) > MOST_ENTRIES):
            self._drop(min(self._entries, key=lambda key: self._entries[key].expires))

    def _drop(self, key: bytes) -> None:
        self.size -= self._entries.pop(key).size
        self._unproven_size -= self._unproven.pop(key, 0)


def size_of(outermost: Value) -> float:
    """The bytes that it keeps alive, or infinity if it must not be kept."""
    size, pending, seen = 0, list[Any]([outermost]), set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, tuple | DmlList):
            pending += getattr(value, "stored", value)
        elif isinstance(value, np.ndarray):
            size += max(value.nbytes, getattr(value.base, "nbytes", 0))
        elif isinstance(value, Structured):
            if value.is_remote or isinstance(value, Joined):  # the last may yet grow
                return np.inf
            size += getattr(value, "nbytes", None) or int(placement.bytes_of(facts_of(value)))
        elif isinstance(value, str):
            size += len(value)
    return size
