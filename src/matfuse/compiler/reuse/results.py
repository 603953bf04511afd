"""The results that a run keeps, by the digests of the work that made them.

Most work is never repeated. So a result is kept at first sight only if it is small for its cost, and
otherwise once its key has come a second time. Either way it is *on trial* until something asks for it.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.reuse.tally import Tally
from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.values import Structured, Value, memory
from matfuse.values.joined import Joined
from matfuse.values.lists import DmlList

SHARE_OF_BUDGET = 1 / 4
SHARE_ALWAYS_ALLOWED = 1 / 50  # even if the rest of the process has used up the budget
MOST_BYTES_AT_FIRST_SIGHT = 64 << 20
SECONDS_FOR_A_BYTE_AT_FIRST_SIGHT = 10e-9  # 200 times as long as it takes to write one
MOST_ENTRIES = 4096
# A result is dropped after it has lain unused for this many times as long as it took, since making it again
# would then add little to the run. One that is smaller than `SMALL_BYTES` stays longer in proportion.
PATIENCE, SMALL_BYTES = 20, 16 << 20


class Trial:
    """Results that nothing has asked for yet. The oldest are dropped once they exceed `room` bytes."""

    def __init__(self, room: float = 0) -> None:
        self.room, self.size = room, 0.0
        self.keys: dict[bytes, None] = {}


class Entry(NamedTuple):
    value: Value
    size: float
    lifetime: float
    expires: float
    trial: Trial | None


class Results:
    def __init__(self, budget: float) -> None:
        self.budget, self.size = budget, 0.0
        self._entries: dict[bytes, Entry] = {}
        self._sightings = Tally()
        self._first_sights = Trial(min(MOST_BYTES_AT_FIRST_SIGHT, SHARE_ALWAYS_ALLOWED * budget))
        self._second_sights = defaultdict[Hashable, Trial](Trial)  # by the step or the function
        self._next_expiry = float("inf")
        self._lock = threading.RLock()  # dropping a value may run a finaliser

    def find(self, key: bytes) -> Value:
        """None if it is not kept."""
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._end_trial(key, entry)
            self._entries[key] = entry._replace(expires=time.monotonic() + entry.lifetime, trial=None)
            return entry.value

    def offer(self, key: bytes, value: Value, seconds: float, maker: Hashable) -> bool:
        """Keep the result of so much work, if that is likely to pay. Returns whether the key is old."""
        size, sightings = size_of(value), self._sightings.add(key, 1)
        with self._lock:
            if sightings > 1 and size < np.inf:
                # A third sighting shows that the maker's results were dropped too soon.
                trial = self._second_sights[maker]
                trial.room = max(trial.room, size) + size * (sightings > 2)
                self.keep(key, value, seconds, trial)
            elif size <= min(seconds / SECONDS_FOR_A_BYTE_AT_FIRST_SIGHT, self._first_sights.room):
                self.keep(key, value, seconds, self._first_sights)
        return sightings > 1

    def keep(self, key: bytes, value: Value, seconds: float, trial: Trial | None = None) -> None:
        """If there is room."""
        size = size_of(value)
        with self._lock:
            is_large = self.size + size > SHARE_ALWAYS_ALLOWED * self.budget
            room = self._room(memory.held() - self.size if is_large else 0)
            if key in self._entries or size > room:
                return
            lifetime = PATIENCE * seconds * (1 + SMALL_BYTES / (size + 1))
            self._entries[key] = entry = Entry(value, size, lifetime, time.monotonic() + lifetime, trial)
            self.size, self._next_expiry = self.size + size, min(self._next_expiry, entry.expires)
            if trial:
                trial.keys[key], trial.size = None, trial.size + size
                while trial.size > trial.room or len(trial.keys) > MOST_ENTRIES / 2:
                    self._drop(next(iter(trial.keys)))
            self._shrink_to(room)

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

    def _room(self, others: float) -> float:
        left = min(self.budget - others, SHARE_OF_BUDGET * self.budget)
        return max(left, SHARE_ALWAYS_ALLOWED * self.budget)

    def _shrink_to(self, room: float) -> None:
        """Too many entries are halved, so that sorting them is rare."""
        most = MOST_ENTRIES if len(self._entries) <= MOST_ENTRIES else MOST_ENTRIES // 2
        if self.size > room or len(self._entries) > most:
            for key in sorted(self._entries, key=lambda key: self._entries[key].expires):
                if self.size > room or len(self._entries) > most:
                    self._drop(key)

    def _drop(self, key: bytes) -> None:
        self._end_trial(key, entry := self._entries.pop(key))
        self.size -= entry.size

    def _end_trial(self, key: bytes, entry: Entry) -> None:
        if entry.trial:
            del entry.trial.keys[key]
            entry.trial.size -= entry.size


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
