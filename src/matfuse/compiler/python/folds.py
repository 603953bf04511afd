"""Reductions. A formula is folded as it is computed, and is never stored.

If the vectors lie along a reduced axis, their lanes are combined at the end. If they lie along a kept one,
each lane is a result, and stays in a register through a block of rows. That is also the kernel of a small
product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

import numpy as np

from matfuse.compiler.python.cells import (
    ExactMath,
    constant_cell,
    converted,
    element_for,
    rule_for,
    selected,
    spread,
)
from matfuse.compiler.python.context import current
from matfuse.compiler.python.foresight import note_plain, typical
from matfuse.compiler.python.formulas import cost_of, row_length, uses_in, wraps
from matfuse.compiler.python.kinds import Dtype, completed, laid_out
from matfuse.compiler.python.memory import allocate, on_stack, view
from matfuse.compiler.python.nests import LEAST_SHARED, LEAST_SPLIT, MOST_LANES, Bounds, Nest
from matfuse.compiler.python.operands import expect, larger, smaller
from matfuse.compiler.python.runs import Index, Lanes, Run, in_lanes, read, write
from matfuse.compiler.python.scans import store_dear_parts, stored, tabulated
from matfuse.compiler.python.values import Along, Array, Cell, Complex, Formula, Scalar, Term, product
from matfuse.loops.values import Size, Value, Variable

# A long sum is added up in blocks of vectors, and those as doubles, to be about as accurate as NumPy's pairs.
BLOCK = 64
SINGLES, MOST_ADDED_AS_SINGLES = (np.float32, np.complex64), 2048  # one after another
MOST_UNROLLED, MOST_UNROLLED_TERMS = 9, 120
MOST_PIECES = 64  # of a reduced axis that threads share. Their number depends on the sizes alone
MOST_MASKED = 64  # numbers in a vector
LEAST_IN_A_PIECE = 64  # rows
ROWS_AT_ONCE = 8  # more streams than this are not prefetched
CACHED = 1 << 18  # bytes
JAMMED, LEAST_JAMMED = (
    4,
    1024,
)  # rows of a product that share each load of the other factor; and its least terms


class Running:
    """A cell that a loop changes."""

    def __init__(self, initial: Cell) -> None:
        self._parts = [Variable(current().k, part) for part in _parts(initial)]

    @property
    def value(self) -> Any:
        parts = [part.value for part in self._parts]
        return Complex(*parts) if len(parts) == 2 else parts[0]

    @value.setter
    def value(self, cell: Cell) -> None:
        for variable, part in zip(self._parts, _parts(cell)):
            variable.value = part


def _parts(cell: Cell) -> Sequence[Value]:
    return cell if isinstance(cell, Complex) else (cell,)


def neutral_of(ufunc: np.ufunc, dtype: Dtype) -> Any:
    if ufunc.identity is not None:
        return dtype.type(ufunc.identity)
    limits = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1) if dtype.kind == "b" else None
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if ufunc is np.maximum else high)


def combiner(ufunc: np.ufunc, dtype: Dtype) -> Callable[[Cell, Cell], Any]:
    k, formula = current().k, rule_for(ufunc.__name__, dtype).formula
    return lambda total, cell: formula(ExactMath(k, element_for(dtype)), total, converted(k, cell, dtype))


def reduced(
    ufunc: np.ufunc,
    x: Array,
    axes: Sequence[int],
    dtype: Dtype,
    keepdims: bool = False,
    order: Sequence[int] | None = None,
) -> Any:
    """`order` is that of the result's axes in memory, if it is not the one that NumPy's `sum` would give."""
    cx, kept, only = current(), [axis for axis in range(x.ndim) if axis not in axes], x.mask
    expect(x.dtype.kind != "c" or (dtype.kind == "c" and ufunc in (np.add, np.multiply)))
    if ufunc.identity is None:
        cx.require_all(x.shape[axis] > 0 for axis in axes)
    note_plain(x.shape, x.dtype.itemsize, 2, row=row_length(x.shape, x.order) if kept else None)
    if not kept:
        cells = x.formula.terms[0].value if x.formula and x.is_selection else x
        store_dear_parts([cells, only])
        total = total_of(ufunc, cells, dtype, only)
        return tabulated([1] * x.ndim, dtype, lambda *_: total) if keepdims else Scalar(dtype.type, total)
    shown = range(x.ndim) if keepdims else kept
    shape = [x.shape[axis] if axis in kept else 1 for axis in shown]
    order = order or order_of_result(x, axes, keepdims)
    if _is_short(x, axes):
        return _unrolled(ufunc, x, axes, dtype, shown, order)
    for array, _ in uses_in(x):
        if wraps(array):
            stored(array)
    store_dear_parts([x])
    fold, result = _Fold(ufunc, x, axes, dtype), allocate(shape, dtype, order)
    strides = [result.place.strides[shown.index(axis)] if axis in kept else 0 for axis in range(x.ndim)]
    fold.into(view(result, fold.kept_shape, strides, x.order, is_dense=False))
    return result


def order_of_result(x: Array, axes: Sequence[int], keepdims: bool) -> Sequence[int]:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return (
        x.order if keepdims else completed([kept.index(axis) for axis in x.ranked if axis in kept], len(kept))
    )


def total_of(ufunc: np.ufunc, x: Array, dtype: Dtype, only: Array | None = None) -> Any:
    """Of all the cells, or of those at which `only` holds. It stores nothing."""
    return _Fold(ufunc, x, range(x.ndim), dtype, only).total()


def _is_short(x: Array, axes: Sequence[int]) -> bool:
    lengths = [x.shape[axis] for axis in axes]
    if not all(isinstance(length, int) for length in lengths) or any(wraps(each) for each, _ in uses_in(x)):
        return False
    count: Any = math.prod(lengths)
    return bool(0 < count <= MOST_UNROLLED and count * len([*uses_in(x)]) <= MOST_UNROLLED_TERMS)


def _unrolled(
    ufunc: np.ufunc, x: Array, axes: Sequence[int], dtype: Dtype, shown: Sequence[int], order: Sequence[int]
) -> Array:
    """A few cells of each row make a formula, whose vectors can lie along a longer axis."""
    cx, combine = current(), combiner(ufunc, dtype)
    terms = []
    for positions in itertools.product(*[range(typical(x.shape[axis])) for axis in axes]):
        fixed = dict(zip(axes, positions))
        terms.append(
            Term(
                x,
                tuple(
                    Along(None, fixed[axis]) if axis in fixed else Along(shown.index(axis))
                    for axis in range(x.ndim)
                ),
            )
        )

    def cell(first: Cell, *others: Cell) -> Any:
        first = converted(cx.k, first, dtype)
        if ufunc is np.add and dtype.kind in "fc":  # a sum of negative zeros is 0
            first = combine(first, constant_cell(cx.k, 0, dtype))
        return reduce(combine, others, first)

    fold = partial(ufunc.reduce, axis=tuple(axes), dtype=dtype, keepdims=len(shown) == x.ndim)
    formula = Formula(cell, tuple(terms), lambda real: laid_out(fold(real), dtype, order), (x,), len(terms))
    cx.fresh.append(
        result := Array(dtype, [1 if axis in axes else x.shape[axis] for axis in shown], order, formula)
    )
    return result


class _Fold:
    """Of the cells at which `only` holds, if that is given."""

    def __init__(
        self, ufunc: np.ufunc, x: Array, axes: Sequence[int], dtype: Dtype, only: Array | None = None
    ) -> None:
        self.k, self.ufunc, self.x, self.dtype, self.only = current().k, ufunc, x, dtype, only
        self.running = dtype  # that of the totals that stay in registers
        self.kept = [axis for axis in range(x.ndim) if axis not in axes]
        self.kept_shape = [x.shape[axis] if axis in self.kept else 1 for axis in range(x.ndim)]
        self.nest = Nest(x.shape, x.order, [x, only], may_be_flat=not self.kept, cost=1)
        self.reduced = [axis for axis in self.nest.axes if axis not in self.kept]

    def total(self) -> Any:
        nest = self.nest
        if not nest.is_worth_sharing():
            return self._along(None, nest.bounds)
        totals = on_stack(MOST_PIECES, self.dtype)
        with self._pieces(pieces := self._count_pieces(MOST_PIECES)) as (piece, bounds):
            write(totals, (piece,), self._along(None, bounds))
        total, combine = Running(self._identity(self.dtype)), combiner(self.ufunc, self.dtype)
        with self.k.range(0, pieces) as piece:
            total.value = combine(total.value, read(totals, (piece,)))
        return total.value

    def into(self, result: Array, may_share: bool = True) -> None:
        """The result has all the axes, of which the reduced ones have size 1."""
        nest, kept = self.nest, [axis for axis in self.nest.axes if axis in self.kept]
        if nest.inner in self.kept and self.ufunc is np.add and self.dtype in SINGLES:
            count = product(nest.shape[axis] for axis in self.reduced)
            if not (may_share and current().assumes(count <= MOST_ADDED_AS_SINGLES)):
                self.running = np.result_type(self.dtype, np.float64)
        is_shared = may_share and nest.is_worth_sharing()
        rows = typical(*[nest.shape[axis] for axis in self.reduced])
        has_outer = any(typical(nest.shape[axis]) >= LEAST_SPLIT for axis in kept if axis != nest.inner)
        if not is_shared or (kept and (has_outer or rows < 4 * LEAST_IN_A_PIECE)):
            with nest.split(nest.best_to_split(kept) if is_shared else None) as bounds:
                self._write(result, (), bounds)
            return
        # Each piece of the rows gets a result of its own, and those are then folded.
        pieces = self._count_pieces(nest.shape[nest.best_to_split(self.reduced)] // LEAST_IN_A_PIECE)
        parts = allocate([pieces, *result.shape], self.dtype, [0, *[axis + 1 for axis in result.order]])
        with self._pieces(pieces) as (piece, bounds):
            self._write(parts, (piece,), bounds)
        last = _Fold(self.ufunc, parts, [0], self.dtype)
        last.into(
            view(result, last.kept_shape, (0, *result.place.strides), parts.order, False), may_share=False
        )

    def _count_pieces(self, most: Size) -> Size:
        return larger(smaller(smaller(self.nest.work // (LEAST_SHARED // 2), most), MOST_PIECES), 1)

    @contextmanager
    def _pieces(self, count: Size) -> Iterator[tuple[Size, Bounds]]:
        with self.nest.on_threads(count) as (first, stop), self.k.range(first, stop) as piece:
            yield piece, self.nest.piece(self.nest.best_to_split(self.reduced), piece, count)

    def _identity(self, dtype: Dtype, lanes: int = 1) -> Any:
        return spread(constant_cell(self.k, neutral_of(self.ufunc, dtype), dtype), lanes)

    def _write(self, result: Array, piece: Index, bounds: Bounds) -> None:
        nest = self.nest
        if nest.inner in self.kept:
            self._across(result, piece, bounds)
            return
        for index in nest.indices([axis for axis in nest.axes if axis in self.kept], bounds):
            write(result, (*piece, *index), self._along(index, bounds))

    # Vectors along a reduced axis

    def _along(self, index: Index | None, bounds: Bounds) -> Any:
        k, nest, dtype, lanes = self.k, self.nest, self.dtype, self.nest.lanes
        length = typical(nest.shape[nest.inner])
        if 1 < lanes < MOST_LANES and length >= 8 * lanes and cost_of(self.x) < 8:
            lanes *= 2  # two sums hide the latency of an addition
        # Small ints are counted in 32 bits, which one block cannot overflow.
        is_narrow = self.ufunc is np.add and dtype.kind in "iu" and self.x.dtype.itemsize < 4 < dtype.itemsize
        is_rounded = self.ufunc is np.add and dtype.kind in "fc"
        block = BLOCK * max(lanes, 16)
        is_blocked = (is_narrow or is_rounded) and (
            isinstance(nest.shape[nest.inner], Value) or length > block
        )
        outer = np.result_type(dtype, np.float64) if is_rounded else dtype
        inner = np.dtype(np.int32) if is_narrow else dtype
        total = Running(self._identity(outer))
        for row in nest.indices(self.reduced[:-1], bounds, index):
            first, stop = bounds[nest.inner]
            with k.range(first, stop, block) if is_blocked else nullcontext(first) as start:
                for run, at in nest.runs(row, start, smaller(start + block, stop) if is_blocked else stop):
                    self._fold_run(run, at, lanes, inner, total, outer)
        return converted(k, total.value, dtype)

    def _fold_run(
        self, run: Run, index: Index, count: int, inner: Dtype, total: Running, outer: Dtype
    ) -> None:
        k, combine = self.k, combiner(self.ufunc, inner)
        cells, masks = run.cells(self.x, index), None if self.only is None else run.cells(self.only, index)
        parts = {
            width: Running(self._identity(inner, width)) for width in self.nest.widths(run.length, count)
        }
        for lanes in self.nest.vectors(run.length, count):
            part, mask = parts[lanes.count], lanes.mask()
            if masks is not None:
                mask = in_lanes(masks, lanes) if mask is None else in_lanes(masks, lanes) & mask
            with nullcontext() if masks is None or mask is None else k.when(mask.any()):
                cell = in_lanes(cells, lanes)
                cell = combine(
                    before := part.value,
                    cell if inner.itemsize < self.dtype.itemsize else converted(k, cell, self.dtype),
                )
                part.value = cell if mask is None else selected(k, mask, cell, before)
        for part in parts.values():
            total.value = combiner(self.ufunc, outer)(total.value, self._of_lanes(part.value, inner))

    def _of_lanes(self, cell: Any, dtype: Dtype) -> Any:
        combine, lanes = combiner(self.ufunc, dtype), _parts(cell)[0].lanes
        if dtype.kind == "b":
            return cell.any() if not neutral_of(self.ufunc, dtype) else ~(~cell).any()

        def picked(order: range) -> Any:
            parts = [part.shuffle([*order]) for part in _parts(cell)]
            return Complex(*parts) if len(parts) == 2 else parts[0]

        if lanes & lanes - 1:
            return reduce(combine, [picked(range(lane, lane + 1)) for lane in range(lanes)])
        while lanes := lanes // 2:
            cell = combine(picked(range(lanes)), picked(range(lanes, 2 * lanes)))
        return cell

    # Vectors along a kept axis

    def _across(self, result: Array, piece: Index, bounds: Bounds) -> None:
        k, nest, jammed = self.k, self.nest, self._axis_to_jam()
        length, lanes = nest.shape[nest.inner], nest.lanes
        registers = 4 if jammed is None else k.target.registers // 8
        filled = 2 * typical(length) - 1 if k.target.has_masks else typical(length)
        most = MOST_MASKED // (1 + (self.dtype.kind == "c"))
        while 2 < 2 * lanes <= min(filled, most, registers * nest.lanes) and cost_of(self.x) < 8:
            lanes *= 2
        rows = typical(*[nest.shape[axis] for axis in self.reduced[1:]])
        is_blocked = (
            self.reduced
            and typical(length) > lanes
            and rows < ROWS_AT_ONCE
            and nest.traffic > CACHED
            and jammed is None
        )
        # Between two blocks a total is rounded. NumPy does that too, but not along the innermost axis.
        is_blocked = is_blocked and (self.running == self.dtype or self.x.ranked[-1] in self.kept)
        index, within, is_first = list[Size]([0] * len(nest.shape)), list(bounds), None
        with ExitStack() as loops:
            for axis in nest.axes[:-1]:
                first, stop = bounds[axis]
                if axis in self.kept:
                    index[axis] = loops.enter_context(k.range(first, stop, JAMMED if axis == jammed else 1))
                elif is_blocked and axis == self.reduced[0]:
                    block = ROWS_AT_ONCE // max(rows, 1)
                    start = loops.enter_context(k.range(first, larger(stop, first + 1), block))
                    within[axis], is_first = (start, smaller(start + block, stop)), start == first
            first, stop = bounds[nest.inner]
            indices = [nest.along(tuple(index), first)]
            if jammed is not None:
                for extra in range(1, JAMMED):  # the last row may be computed again
                    index[jammed] = smaller(indices[0][jammed] + extra, bounds[jammed][1] - 1)
                    indices.append(nest.along(tuple(index), first))
            for each in nest.vectors(stop - first, lanes):
                self._fold_block(result, piece, indices, within, each, is_first)

    def _axis_to_jam(self) -> int | None:
        """A kept axis along which some vector that is loaded stays the same."""
        nest = self.nest
        if (
            nest.lanes == 1
            or cost_of(self.x) > 4
            or self.dtype.kind == "c"
            or typical(*nest.shape) < LEAST_JAMMED
        ):
            return None
        loaded = nest.moves_along(nest.inner)
        for axis in reversed(nest.axes[:-1]):
            is_reused = any(
                is_loaded and not moves for is_loaded, moves in zip(loaded, nest.moves_along(axis))
            )
            if axis in self.kept and typical(nest.shape[axis]) >= JAMMED and is_reused:
                return axis
        return None

    def _two_factors(self) -> Sequence[Array]:
        """Those of a sum of products, which take one instruction for each term."""
        formula = self.x.formula
        if not (
            formula and formula.replay is np.multiply and self.ufunc is np.add and self.dtype.kind == "f"
        ):
            return ()
        is_plain = all(isinstance(each, Array) and each.dtype == self.running for each in formula.operands)
        return formula.operands if is_plain else ()

    def _fold_block(
        self,
        result: Array,
        piece: Index,
        indices: list[Index],
        bounds: Bounds,
        lanes: Lanes,
        is_first: Value | None,
    ) -> None:
        k, outer, combine = self.k, Run(), combiner(self.ufunc, self.running)
        starts = [self._identity(self.running, lanes.count)] * len(indices)
        if is_first is not None:
            starts = [
                selected(
                    k,
                    is_first,
                    starts[0],
                    converted(k, in_lanes(outer.cells(result, (*piece, *index)), lanes), self.running),
                )
                for index in indices
            ]
        totals, factors = [*map(Running, starts)], self._two_factors()
        for row in self.nest.indices(self.reduced, bounds):
            run = Run()
            for total, index in zip(totals, indices):
                at = tuple(row[axis] if axis in self.reduced else each for axis, each in enumerate(index))
                cells = [in_lanes(run.cells(each, at), lanes) for each in factors or [self.x]]
                total.value = (
                    k.multiply_add(cells[0], cells[1], total.value)
                    if factors
                    else combine(total.value, *cells)
                )
        for total, index in zip(totals, indices):
            outer.writer(result, (*piece, *index))(lanes, total.value)
