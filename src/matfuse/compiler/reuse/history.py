"""What one run remembers. Between runs the caller may change its arrays, so no two runs share anything."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from matfuse.compiler.reuse.tally import Tally
from matfuse.values import Structured, Value, lineage
from matfuse.values.joined import Joined
from matfuse.values.lists import DmlList

if TYPE_CHECKING:
    from matfuse.compiler.reuse.results import Results

BYTES_HASHED_FOR_A_SECOND = 30e6  # of the work that might be saved, of which hashing then takes 3%
ALWAYS_HASHED = 4096  # bytes
DEEPEST_LIST = 4

CURRENT: ContextVar[History | None] = ContextVar("history", default=None)


class History:
    """Put it in force with `with`. The threads of a `parfor` share it."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.losses = Tally()  # the seconds that a result would have saved, if it had been made
        self.joins = Tally()  # of large matrices, at each place in the script
        self.joins_in_vain = Tally()  # those that were put off since the last one by which a product gained
        self.under_way: set[bytes] = set()  # the keys of what some thread is computing
        self.once_compressed: set[bytes] = set()
        self._marks: dict[int, lineage.Mark] = {}
        self._serials = itertools.count()
        self._numbers: dict[Hashable, bytes] = {}

    def __enter__(self) -> None:
        self._token = CURRENT.set(self)

    def __exit__(self, *_: object) -> None:
        CURRENT.reset(self._token)
        self.drop_results()
        self._marks.clear()

    @cached_property
    def results(self) -> Results:
        from matfuse.compiler.reuse.results import Results

        return Results(self.budget)

    def drop_results(self) -> None:
        vars(self).pop("results", None)

    def key(self, work: Hashable, *digests: bytes) -> bytes:
        """The digest of what some work makes of values with these digests."""
        number = self._numbers.get(work) or self._numbers.setdefault(work, self._unique())
        return _hash(number, *digests)

    def digest(self, value: Value, seconds: float = 0, depth: int = 0) -> bytes:
        """Values with one digest are equal. `seconds` of work depend on it, and pay for hashing its cells."""
        if isinstance(value, tuple):
            return self.key(tuple, *[self.digest(each, seconds, depth) for each in value])
        if not isinstance(value, np.ndarray | Structured):
            return self.key(type(value).__name__, repr(value).encode())
        if (digest := lineage.marked(value, self._marks)) is None:
            lineage.mark(value, digest := self._first_digest(value, seconds, depth), self._marks)
        return digest

    def name(self, result: Value, key: bytes) -> None:
        """Give a result the digest of the work that made it, so that work on it is recognised in its turn."""
        if isinstance(result, tuple):
            for position, each in enumerate(result):
                self.name(each, self.key(position, key))
        elif isinstance(result, np.ndarray | Structured) and not lineage.marked(result, self._marks):
            lineage.mark(result, key, self._marks)

    def _first_digest(self, value: Any, seconds: float, depth: int) -> bytes:
        if isinstance(value, Joined):
            return self.key((Joined, value.axis), *[self.digest(part, seconds) for part in value.parts])
        if isinstance(value, DmlList) and depth < DEEPEST_LIST:
            share = seconds / max(len(value), 1)
            return self.key((DmlList, value.names), *[self.digest(x, share, depth + 1) for x in value.stored])
        if type(value) is not np.ndarray:
            return self._unique()
        if value.nbytes <= max(ALWAYS_HASHED, BYTES_HASHED_FOR_A_SECOND * seconds):
            return self.key(value.dtype, repr(value.shape).encode(), value.tobytes())
        if type(base := value.base) is np.ndarray:  # which nothing overwrites while the view lives
            window = value.ctypes.data - base.ctypes.data, value.shape, value.strides
            return self.key(("view", value.dtype, base.strides), self.digest(base), repr(window).encode())
        return self._unique()

    def _unique(self) -> bytes:
        return b"%d" % next(self._serials)


def with_nothing_kept(function: Callable[..., Value], *values: Value) -> Value:
    """For a barrier: what a script times must really be done."""
    if history := CURRENT.get():
        history.drop_results()
    return function(*values)


def with_room(needed: float, function: Callable[..., Value], *values: Value) -> Value:
    if history := CURRENT.get():
        history.results.make_room(needed)
    return function(*values)


def _hash(*parts: bytes) -> bytes:
    from hashlib import blake2b  # 2 ms, which a short script need not wait for

    hashed = blake2b(b"%a" % [*map(len, parts)], digest_size=20)
    for part in parts:
        hashed.update(part)
    return hashed.digest()
