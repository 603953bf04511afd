"""The search of a row for its largest or smallest cell, as `rowIndexMax` and `rowIndexMin` choose it."""

from __future__ import annotations

import math
from collections.abc import Callable

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I64
from matfuse.loops.values import Pointer, Size, Value

CELLS_AHEAD = 256  # the processor's own prefetching stops at the end of each page


class Leader:
    """In each lane, the best number offered so far and its place. A later one wins a tie; NaN never wins.

    Places must rise. They are doubles, so that they use the same registers and masks as the numbers.
    """

    def __init__(self, k: Kernel, largest: bool, lanes: int = 1) -> None:
        self.k, self.largest = k, largest
        self.better = k.larger if largest else k.smaller
        self.best, self.place = k.variable(-math.inf if largest else math.inf, lanes), k.variable(0.0, lanes)

    def offer(self, number: Value, place: Value) -> None:
        best = self.best.value
        wins = number >= best if self.largest else number <= best
        # A mask and a maximum: LLVM may turn a plain selection into a branch, which is often mispredicted.
        self.place.value = self.k.larger(self.k.where(wins, place, 0.0), self.place.value)
        self.best.value = self.better(number, best)

    def overall_place(self) -> Value:
        """The last place of the best number in any lane."""
        best = self.best.value
        places = self.k.where(best == _across_lanes(self.better, best), self.place.value, 0.0)
        return _across_lanes(self.k.larger, places).lane(0)


def last_extreme(k: Kernel, row: Pointer, width: Size, largest: bool) -> Value:
    """The place, an integer from 0, of the last of the row's largest or smallest numbers.

    NaN is passed over. A row with no number, or with no cell, gives 0.
    """
    if isinstance(width, int):
        return _search(k, row, width, largest, min(k.lanes, 1 << max(width.bit_length() - 1, 0)))
    place = k.variable(0)
    with k.when(width >= k.lanes) as otherwise:
        place.value = _search(k, row, width, largest, k.lanes)
        otherwise()
        place.value = _search(k, row, width, largest, 1)
    return place.value


def _search(k: Kernel, row: Pointer, width: Size, largest: bool, lanes: int) -> Value:
    """The row has at least `lanes` cells, or none. Its last vector overlaps the one before."""
    leader = Leader(k, largest, lanes)
    offsets = k.vector([k.constant(float(lane), F64) for lane in range(lanes)])
    with k.range(0, width, lanes) as start:
        at = k.smaller(start, width - lanes) if lanes > 1 else start
        row.prefetch(at + CELLS_AHEAD)
        leader.offer(row.load(at, lanes), at.to(F64) + offsets)
    return leader.overall_place().to(I64)


def _across_lanes(fold: Callable[[Value, Value], Value], vector: Value) -> Value:
    """The fold of all the lanes, in each of them."""
    distance = vector.lanes
    while distance := distance // 2:
        vector = fold(vector, vector.shuffle([lane ^ distance for lane in range(vector.lanes)]))
    return vector
