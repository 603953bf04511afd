"""Planning the loops over a shape: their order, the axis of the vectors, and the axis that threads split."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from matfuse.compiler.python import code
from matfuse.compiler.python.cells import COST_OF_A_CALL
from matfuse.compiler.python.context import current
from matfuse.compiler.python.foresight import note_scan, typical
from matfuse.compiler.python.formulas import Use, steps_of, uses_in, wraps
from matfuse.compiler.python.runs import Index, Lanes, Ramp, Run, short_gap
from matfuse.compiler.python.values import Array, known, product, same
from matfuse.loops.ir import I64
from matfuse.loops.values import Size

Bounds: TypeAlias = list[tuple[Size, Size]]  # the first position and the end, along each axis

MOST_LANES = 32
LEAST_UNMASKED = 1 << 14  # cells
# Prices are in additions of vectors.
PICOSECONDS = 170  # for each
PRICE_OF_A_ROW, PRICE_OF_A_GATHERED_LANE, PRICE_OF_A_LINE = 12, 3.5, 4
LINE = 64  # bytes
# In picoseconds. A message between two cores takes up to 0.3 microseconds, and moving the data far longer.
LEAST_SHARED, LEAST_BALANCED = 12_000_000, 400_000_000
PARTS_PER_THREAD = 4  # in long work, since a core may be busy with something else
LEAST_SPLIT = 8  # positions along an axis
SPLIT_CELLS = 64  # the inner axis is cut at multiples of this


class Nest:
    """How to visit every index of a shape, to read these operands and spend `cost` more on each cell.

    `axes` go from the outermost loop to the innermost. They are in the given order, unless vectors along
    another axis are cheaper.
    """

    def __init__(
        self,
        shape: Sequence[Size],
        order: Sequence[int],
        operands: Sequence[Any],
        may_be_flat: bool,
        written: Sequence[Array] = (),
        cost: float = 0,
        may_reorder: bool = True,
    ) -> None:
        self.cx, self.k, self._written = current(), current().k, written
        self._uses, self.shape = [*uses_in(*written, *operands)], tuple(shape)
        formulas = [array.formula for array, _ in self._uses if array.formula]
        self._cost = cost + sum(each.cost for each in formulas)
        self.wraps = any(wraps(array) for array, _ in self._uses)
        self.axes = [axis for axis in order if not same(shape[axis], 1)]
        self.is_flat = (
            may_be_flat and not self.cx.worker and len(self.axes) > 1 and all(map(self._is_alike, self._uses))
        )
        if self.is_flat or not shape:
            self.shape, self.axes = (product(shape),), [0]
        self.axes = self.axes or [len(shape) - 1]
        widest = max(
            [array.dtype.itemsize >> (array.dtype.kind == "c") for array, _ in self._uses], default=8
        )
        is_scalar = not self._uses or any(each.cost >= COST_OF_A_CALL for each in formulas)
        self._choose(1 if is_scalar else min(self.k.lanes * 8 // widest, MOST_LANES), may_reorder)
        self.picoseconds = max(int(self._price * PICOSECONDS), 1)  # a cell
        self.traffic = self._traffic()
        note_scan(typical(*shape) * self.picoseconds / 1e12, self.traffic)
        self.cx.spend(product(shape))

    @property
    def inner(self) -> int:
        return self.axes[-1]

    @property
    def bounds(self) -> Bounds:
        return [(0, size) for size in self.shape]

    def _is_alike(self, use: Use) -> bool:
        array, added = use.array, len(self.shape) - use.array.ndim
        if array.formula:
            return use.is_aligned and bool(array.formula.terms)
        is_like = array.is_dense and [axis + added for axis in array.ranked] == self.axes
        return use.is_aligned and (is_like or not array.ranked)

    # Choosing

    def _choose(self, lanes: int, may_reorder: bool) -> None:
        choices = []
        for axis in reversed(self.axes) if may_reorder else self.axes[-1:]:
            length = self.shape[axis]
            steps = [(use.array, self._step(use, axis)) for use in self._uses if not use.array.formula]
            for count in dict.fromkeys([min(lanes, length) or 1 if isinstance(length, int) else lanes, 1]):
                choices.append((self._price_along(axis, count, steps), axis, count))
            if not steps or (
                typical(length) >= 2 * lanes and all(self._is_adjacent(*each) for each in steps)
            ):
                break
        self._price, inner, self.lanes = min(choices, key=lambda choice: choice[0])
        self.axes = [*[axis for axis in self.axes if axis != inner], inner]

    def _step(self, use: Use, axis: int) -> Size | None:
        """In bytes, or None if it depends on data."""
        array = use.array
        if self.is_flat:
            return array.dtype.itemsize * bool(array.ranked)
        steps = steps_of(use, len(self.shape), axis)
        moves = [(steps[each], array.place.strides[each]) for each in array.ranked]
        if any(step is None for step, _ in moves):
            return None
        return known(sum(step * stride for step, stride in moves if step is not None and not same(step, 0)))

    @staticmethod
    def _is_adjacent(array: Array, step: Size | None) -> bool:
        return isinstance(step, int) and step in (0, array.dtype.itemsize)

    def _price_along(self, axis: int, lanes: int, steps: Sequence[tuple[Array, Size | None]]) -> float:
        """Of one cell."""
        each_vector, each_cell, length = self._cost + 1, 0.0, max(typical(self.shape[axis]), 1)
        for array, step in steps:
            if step is not None and same(step, 0):
                continue
            size, parts = array.dtype.itemsize, 1 + (array.dtype.kind == "c")
            gap = 0 if step is None else abs(short_gap(step, size, parts))
            is_written = any(array is each for each in self._written)
            if lanes == 1 or self._is_adjacent(array, step):
                each_vector += parts * parts if lanes > 1 else parts
            elif gap and not is_written:
                each_vector += 2 * gap
            else:
                each_vector += PRICE_OF_A_GATHERED_LANE * lanes * parts * (1 + is_written)
            stride = size if step is None else abs(self.k.expected.typical(step, LINE))
            each_cell += PRICE_OF_A_LINE * min(stride, LINE) / LINE
        whole, rest = divmod(length, lanes)
        count = whole + (bool(rest) if self.k.target.has_masks else rest)
        return (count * each_vector + PRICE_OF_A_ROW + len(steps) + lanes.bit_length()) / length + each_cell

    def _traffic(self) -> int:
        """The bytes that it reads or writes, with the views of an array counted as one."""
        found, cells = dict[int, int](), typical(*self.shape)
        for array, _ in self._uses:
            if not array.formula:
                key = id(array.place.whole.value if array.place.whole else array)
                found[key] = max(found.get(key, 0), min(typical(*array.shape), cells) * array.dtype.itemsize)
        return sum(found.values())

    def moves_along(self, axis: int) -> list[bool]:
        """For each array in memory, whether its address does."""
        steps = [self._step(use, axis) for use in self._uses if not use.array.formula]
        return [step is None or not same(step, 0) for step in steps]

    # Threads

    @property
    def cells(self) -> Size:
        return product(self.shape)

    @property
    def work(self) -> Size:
        """In picoseconds."""
        return known(self.cells * self.picoseconds)

    def is_worth_sharing(self) -> bool:
        """If not, the code says when it meets far more work than this, and is then compiled again."""
        cx, work = self.cx, self.work
        if cx.is_in_parallel:
            return False
        if isinstance(work, int):
            return work >= LEAST_SHARED
        if cx.hint.is_large or typical(*self.shape) * self.picoseconds >= LEAST_SHARED:
            return True
        cx.report_if_outgrown(work > 16 * LEAST_SHARED)
        return False

    def best_to_split(self, among: Sequence[int]) -> int:
        """The outermost that is long enough."""

        def parts(axis: int) -> int:
            return min(typical(self.shape[axis]) // self._unit(axis), LEAST_SPLIT)

        return max([axis for axis in self.axes if axis in among], key=parts)

    def _unit(self, axis: int) -> int:
        return SPLIT_CELLS if axis == self.inner else 1

    @contextmanager
    def on_threads(self, count: Size) -> Iterator[tuple[Size, Size]]:
        """Gives one thread's run of `range(count)`."""
        k, work = self.k, self.k.constant(self.work)
        threads = k.words[code.THREADS]
        most = k.where((work > LEAST_BALANCED) & (threads > 1), threads * PARTS_PER_THREAD, threads)
        parts = k.smaller(k.smaller(most, count), work // (LEAST_SHARED // 2))
        with self.cx.in_parallel(count, parts, k.words.pointer(code.TEAM, I64)) as run:
            yield run

    @contextmanager
    def split(self, axis: int | None) -> Iterator[Bounds]:
        """Gives one thread's part. With no axis, that is the whole."""
        bounds = self.bounds
        if axis is None:
            yield bounds
            return
        length, unit = self.shape[axis], self._unit(axis)
        with self.on_threads((length + (unit - 1)) // unit if unit > 1 else length) as (first, stop):
            bounds[axis] = first * unit, self.k.smaller(stop * unit, length) if unit > 1 else stop
            yield bounds

    def piece(self, axis: int, number: Size, pieces: Size) -> Bounds:
        """One of that many, which depends on the sizes alone."""
        bounds, length, unit = self.bounds, self.shape[axis], self._unit(axis)
        each = (self.k.constant(length) // (pieces * unit) + 1) * unit
        bounds[axis] = self.k.smaller(number * each, length), self.k.smaller((number + 1) * each, length)
        return bounds

    # Loops. Each generator emits them around the `for` that calls it.

    def indices(self, axes: Sequence[int], bounds: Bounds, index: Index | None = None) -> Iterator[Index]:
        found = list(index or [0] * len(self.shape))
        with ExitStack() as loops:
            for axis in axes:
                found[axis] = loops.enter_context(self.k.range(*bounds[axis]))
            yield tuple(found)

    def along(self, index: Index, first: Size) -> Index:
        return *index[: self.inner], Ramp(first), *index[self.inner + 1 :]

    def runs(self, index: Index, first: Size, stop: Size) -> Iterator[tuple[Run, Index]]:
        """Along the inner axis: one run, or one for each stretch in which no index wraps round."""
        if not self.wraps:
            yield Run(stop - first, self.is_flat), self.along(index, first)
            return
        done = self.k.variable(first)
        with self.k.loop() as go_on_while:
            go_on_while((first := done.value) < stop)
            yield (run := Run(stop - first)), self.along(index, first)
            done.value = first + run.length

    def widths(self, length: Size, count: int) -> list[int]:
        """Those of the loops over a run. With masks, the last takes what is left over."""
        if count == 1 or (isinstance(length := known(length), int) and length % count == 0):
            return [count]
        if not self.k.target.has_masks:
            return [*dict.fromkeys([count, self.lanes, 1])]
        # One masked loop halves the code. But it takes up to twice as long, unless the formula hides that.
        is_hot = self.cx.open_loops or typical(*self.shape) >= LEAST_UNMASKED
        is_long = typical(self.shape[self.inner]) >= 4 * count
        return [count] * (1 + bool(is_hot and is_long and self._cost < COST_OF_A_CALL))

    def vectors(self, length: Size, count: int) -> Iterator[Lanes]:
        k, length, widths = self.k, known(length), self.widths(length, count)
        is_even = count == 1 or (isinstance(length, int) and length % count == 0)
        start: Size = 0
        for number, width in enumerate(widths, 1):
            is_last = number == len(widths)
            stop = length if is_last else known(length - length % width)
            if not same(start, stop):
                with k.range(start, stop, width) as first:
                    yield Lanes(
                        first, width, length - first if is_last and width > 1 and not is_even else None
                    )
            start = stop

    def run(
        self, prepare: Callable[[Run, Index], Callable[[Lanes], object]], bounds: Bounds | None = None
    ) -> None:
        """`prepare` begins a run, and gives the work for a vector. With no bounds, threads may share it."""
        axis = self.best_to_split(self.axes) if bounds is None and self.is_worth_sharing() else None
        with self.split(axis) as part:
            part = bounds or part
            for row in self.indices(self.axes[:-1], part):
                for run, index in self.runs(row, *part[self.inner]):
                    body = prepare(run, index)
                    for lanes in self.vectors(run.length, self.lanes):
                        body(lanes)


def each_index(
    shape: Sequence[Size], order: Sequence[int], body: Callable[[Index], object], cost: float | None = None
) -> None:
    """One cell at a time, in that order. Given the `cost` of each, threads may share them."""
    if not shape:
        body(())
        return
    nest = Nest(shape, order, (), may_be_flat=False, cost=cost or 0)
    with nest.split(nest.best_to_split(nest.axes) if cost and nest.is_worth_sharing() else None) as bounds:
        for index in nest.indices(nest.axes, bounds):
            body(index)
