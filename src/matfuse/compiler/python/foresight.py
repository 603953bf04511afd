"""How long a step will take in NumPy and as machine code, from the sizes that it is likely to meet."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.kinds import Dtype
from matfuse.compiler.python.work import Cost
from matfuse.loops.values import Size

UNKNOWN_SIZE = {False: 1000, True: 8}  # the guess for one that depends on data, outside a loop and inside
# These are on the low side, so that a gain that is foreseen is seldom missed.
SECONDS_PER_BYTE = {0: 6e-12, 1 << 20: 1.1e-11, 1 << 24: 2.5e-11}  # by the least bytes of a pass
SECONDS_PER_ADDITION = 4e-11  # on one cell
TIMED_CELLS, SECONDS_PER_CALL = 1000, 1e-6
SECONDS_PER_ROW = 6e-9  # where NumPy cannot merge the axes
SECONDS_PER_FRESH_BYTE, LEAST_FRESH = 6e-11, 1 << 25  # C's allocator gives a result of that size new pages


def typical(*sizes: Size) -> int:
    """The likely value of their product."""
    cx = current()
    return math.prod(
        [max(cx.k.expected.typical(size, UNKNOWN_SIZE[bool(cx.open_loops)]), 0) for size in sizes]
    )


def cost_of_step() -> Cost:
    cx = current()
    if (key := (cx.path, cx.step)) not in cx.work.steps:
        cx.work.steps[key] = Cost(tuple(loop for loop, _ in cx.open_loops), cx.is_sure)
    return cx.work.steps[key]


def _seconds_to_move(count: int) -> float:
    return count * max(rate for least, rate in SECONDS_PER_BYTE.items() if count >= least)


def note_plain(
    shape: Sequence[Size], size: int, additions: float, allocated: int = 0, row: Size | None = None
) -> None:
    """A pass that NumPy makes: bytes, additions and new bytes for each cell, and the length of a row."""
    likely = current().k.expected.typical
    cells = math.prod([max(likely(each, 1), 0) for each in shape]) * current().counts_plain
    rows = 0 if row is None else cells / max(likely(row, cells), 1)
    busy = cells * additions * SECONDS_PER_ADDITION + rows * SECONDS_PER_ROW
    fresh = cells * allocated * SECONDS_PER_FRESH_BYTE * (cells * allocated >= LEAST_FRESH)
    cost_of_step().plain += max(busy, _seconds_to_move(cells * size)) + fresh


@cache
def additions_in_numpy(ufunc: np.ufunc, dtype: Dtype) -> float:
    """For a cell, by timing it. Whether NumPy has vector code for a function depends on the processor."""
    cells, seconds = _ordinary(dtype), math.inf
    with np.errstate(all="ignore"):
        for _ in range(3):
            start = time.perf_counter()
            ufunc(*[cells] * ufunc.nin)
            seconds = min(seconds, time.perf_counter() - start)
    return max(seconds - SECONDS_PER_CALL, 0) / TIMED_CELLS / SECONDS_PER_ADDITION


def _ordinary(dtype: Dtype) -> Any:
    """Numbers for which no function has a shortcut."""
    fractions = np.arange(1, TIMED_CELLS + 1) / (TIMED_CELLS + 1)
    return (fractions * {"c": 1 + 1j, "f": 1}.get(dtype.kind, 99) + (dtype.kind in "iu")).astype(dtype)


def note_scan(seconds: float, traffic: int) -> None:
    """A pass of ours: its time in cache, and its bytes."""
    cx, cost, seconds = current(), cost_of_step(), max(seconds, _seconds_to_move(traffic))
    cx.check_time()
    cx.work.scans += 1
    cost.native += seconds
    cost.plain += seconds * (not cx.counts_plain)


@contextmanager
def as_fast_in_numpy() -> Iterator[None]:
    """For work that NumPy does not do as our definition has it, but in one pass of its own."""
    cx = current()
    counted, cx.counts_plain = cx.counts_plain, False
    try:
        yield
    finally:
        cx.counts_plain = counted
