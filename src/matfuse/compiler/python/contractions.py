"""Sums of products: the order of their factors, and for each step BLAS or a loop of our own.

The factors all have the same rank, with a size of 1 along the axes that they lack. Prices are in
multiply-adds at the speed of BLAS, and are worked out for the likely sizes.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import library
from matfuse.compiler.python.context import current
from matfuse.compiler.python.folds import order_of_result, reduced
from matfuse.compiler.python.foresight import as_fast_in_numpy, note_plain, typical
from matfuse.compiler.python.formulas import row_length
from matfuse.compiler.python.kinds import BOOL, Dtype
from matfuse.compiler.python.maps import by_ufunc, cast
from matfuse.compiler.python.memory import allocate
from matfuse.compiler.python.merging import chosen
from matfuse.compiler.python.operands import broadcast, shape_of, smaller
from matfuse.compiler.python.overlaps import negated
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import stored
from matfuse.compiler.python.values import Array, product, same
from matfuse.loops.values import Size
from matfuse.ops.core.ordering import Ordering

PRICE_OF_A_CALL, PRICE_OF_A_CELL = 1e6, 30  # of BLAS, through Python; of storing a cell, or packing it
PRICE_IN_CACHE, PRICE_OTHERWISE = 2, 12  # of a multiply-add in our loop, if it loads its vectors from cache
LARGEST_PANEL = 1 << 18  # the bytes of a factor that stays in cache
LEAST_FOR_BLAS = 1 << 15  # multiply-adds, in each matrix of a batch
LEAST_READS_OF_A_COPY = 16


class Factor(NamedTuple):
    axes: frozenset[int]
    adjacent: int | None  # the axis along which its cells are


class Step(NamedTuple):
    """One loop, or one call of BLAS, over its `parts`; or with none, the factor at `place`."""

    result: Factor
    price: float = 0
    parts: tuple[Step, ...] = ()
    uses_blas: bool = False
    place: int = 0


def factors_of(x: Array) -> list[Array]:
    """Those of a formula that multiplies arrays of its own type and rank."""
    formula = x.formula
    if not formula or formula.replay is not np.multiply:
        return [x]
    if not all(isinstance(each, Array) and each.ndim and each.dtype == x.dtype for each in formula.operands):
        return [x]
    found = [factor for each in formula.operands for factor in factors_of(each)]
    return [each if each.ndim == x.ndim else each[(None,) * (x.ndim - each.ndim)] for each in found]


def contracted(
    factors: Sequence[Array],
    axes: Sequence[int],
    dtype: Dtype,
    keepdims: bool = False,
    order: Sequence[int] | None = None,
    whole: Array | None = None,
) -> Any:
    """`reduced` of their product, which may be given as `whole`. Only then may the order be left out."""
    shape = broadcast(*map(shape_of, factors))
    planner = _Planner(shape, frozenset(axes), dtype)
    factors = [each if each.dtype == dtype else cast(each, dtype) for each in factors]
    step = planner.best([*map(_outline, factors)])
    is_regrouped = any(part.parts for part in step.parts)

    def operand(part: Step) -> Array:
        if not part.parts:
            return factors[part.place]
        pair = [*map(operand, part.parts)]
        own = _union([each.result for each in part.parts]) - part.result.axes
        return stored(planner.multiplied(pair, sorted(own), part.uses_blas, True, range(len(shape))))

    factors = [*map(operand, step.parts)]
    if whole is not None and not (is_regrouped or planner.could_use_blas(factors)):
        return reduced(np.add, whole, axes, dtype, keepdims, order)
    if whole is not None:
        note_plain(shape, dtype.itemsize, 2, row=row_length(whole.shape, whole.order))
        order = order_of_result(whole, axes, keepdims)
    result = planner.multiplied(factors, sorted(axes), step.uses_blas, keepdims, order)
    if (is_regrouped and dtype.kind == "f") or dtype.kind == "c":
        _require_finite(result)
    return result


def _require_finite(result: Any) -> None:
    """Regrouping changes where infinities give NaN, and BLAS has its own way with complex ones."""
    finite = by_ufunc(np.isfinite, stored(result) if isinstance(result, Array) else result)
    with as_fast_in_numpy():
        every = reduced(np.logical_and, finite, range(finite.ndim), BOOL) if shape_of(finite) else finite
    current().require(read(every))


def _outline(array: Array) -> Factor:
    axes = frozenset(axis for axis, size in enumerate(array.shape) if not same(size, 1))
    return Factor(axes, array.ranked[-1] if array.ranked else None)


class _Planner:
    def __init__(self, shape: Sequence[Size], summed: frozenset[int], dtype: Dtype) -> None:
        self.shape, self.summed, self.dtype = shape, summed, dtype
        self._sizes = [typical(size) for size in shape]

    def _cells(self, axes: frozenset[int]) -> int:
        return math.prod([self._sizes[axis] for axis in axes])

    def best(self, factors: Sequence[Factor]) -> Step:
        """One loop over them all, or the cheapest order two at a time."""
        given = [Step(factor, place=place) for place, factor in enumerate(factors)]
        kept = _union(factors) - self.summed
        whole = self._step(given, kept)
        if len(factors) <= 2:
            return whole
        ordering = Ordering[Step](lambda a, b, axes: self._step([a, b], axes), lambda step: step.price)
        groups = ordering.cheapest([(step, step.result.axes) for step in given], kept) or given
        last = self._step(groups if len(groups) > 1 else groups[0].parts, kept)
        return min(whole, last, key=lambda step: step.price)

    def _step(self, parts: Sequence[Step], kept: Collection[Hashable]) -> Step:
        factors = [part.result for part in parts]
        axes = _union(factors).intersection(kept)
        summed, work = _union(factors) - axes, self._cells(_union(factors))
        before = sum(
            part.price + PRICE_OF_A_CELL * (self._cells(part.result.axes) + 1000)
            for part in parts
            if part.parts
        )
        is_cached = self._panel(factors, summed) is not None
        price = work * (PRICE_IN_CACHE if is_cached else PRICE_OTHERWISE) * (len(factors) + 2) / 4
        own = Step(Factor(axes, max(axes, default=None)), before + price, tuple(parts))
        if not self._is_matrix_product(factors, summed):
            return own
        a, b = [each.axes for each in factors]
        by_blas = PRICE_OF_A_CALL + work + PRICE_OF_A_CELL * sum(map(self._cells, (a, b, axes)))
        is_large = work >= LEAST_FOR_BLAS * self._cells((a & b) - summed)
        reuse = min(self._cells(a - b), self._cells(b - a))
        if is_large and (by_blas < price or (not is_cached and reuse >= 4 and work > PRICE_OF_A_CALL)):
            return own._replace(price=before + by_blas, uses_blas=True)
        return own

    def _panel(self, factors: Sequence[Factor], summed: frozenset[int]) -> int | None:
        """The best kept axis for our loop's vectors, of those along which it can load them all from cache.

        A factor that is read many times may be copied so that it lies along that axis. One that lacks the
        axis may be large, if it is read in the order of its memory.
        """
        work, prices = self._cells(_union(factors)), {}
        batch = frozenset.intersection(*[each.axes for each in factors]) - summed
        lanes = current().k.lanes * 8 // self.dtype.itemsize
        for axis in sorted(_union(factors) - summed - batch, reverse=True):
            loaded = [each for each in factors if axis in each.axes]
            copied = sum(self._cells(each.axes) for each in loaded if each.adjacent != axis)
            is_small = all(
                self._cells(each.axes - batch) * self.dtype.itemsize <= LARGEST_PANEL
                for each in factors
                if axis in each.axes or each.adjacent not in summed
            )
            if is_small and (not copied or work >= max(LEAST_READS_OF_A_COPY * copied, LEAST_FOR_BLAS)):
                length = max(self._sizes[axis], 1)
                prices[axis] = work * -(-length // lanes) * lanes / length + PRICE_OF_A_CELL * copied
        return min(prices, key=prices.__getitem__, default=None)

    def _packed(self, factors: Sequence[Array], summed: frozenset[int]) -> list[Array]:
        axis = self._panel([*map(_outline, factors)], summed)
        return [
            stored(cast(each, each.dtype, [*[other for other in each.order if other != axis], axis]))
            if axis in each.ranked[:-1] and len(each.ranked) == len(_outline(each).axes)
            else each
            for each in factors
        ]

    def _is_matrix_product(self, factors: Sequence[Factor], summed: frozenset[int]) -> bool:
        if len(factors) != 2 or self.dtype.kind not in "fc":
            return False
        a, b = [each.axes for each in factors]
        return bool(a - b and b - a and a & b & summed and not (a ^ b) & summed)

    def could_use_blas(self, factors: Sequence[Array]) -> bool:
        return self._is_matrix_product([*map(_outline, factors)], self.summed)

    def multiplied(
        self,
        factors: Sequence[Array],
        axes: Sequence[int],
        prefers_blas: bool,
        keepdims: bool,
        order: Sequence[int] | None,
    ) -> Any:
        """If the sizes turn out far from the likely ones, the code is written again with both ways."""
        cx, outlines = current(), [*map(_outline, factors)]

        def by_loop() -> Any:
            with as_fast_in_numpy():
                return reduced(
                    np.add,
                    reduce(partial(by_ufunc, np.multiply), self._packed(factors, frozenset(axes))),
                    axes,
                    self.dtype,
                    keepdims,
                    order,
                )

        if not self._is_matrix_product(outlines, frozenset(axes)):
            return by_loop()
        assert order is not None
        by_blas = partial(_by_blas, factors[0], factors[1], axes, keepdims, order)
        a, b = [each.axes for each in outlines]
        rows, inner, columns = [
            cx.k.constant(product(self.shape[axis] for axis in each))
            for each in (a - b, a & b & {*axes}, b - a)
        ]
        if prefers_blas:
            needs_blas = rows * inner * columns >= LEAST_FOR_BLAS // 8
        else:
            needs_blas = (
                cx.k.constant(smaller(rows, columns) * inner) * self.dtype.itemsize > 4 * LARGEST_PANEL
            )
        if cx.assumes(needs_blas if prefers_blas else negated(needs_blas)):
            return by_blas() if prefers_blas else by_loop()
        if needs_blas.number is not None:
            return by_blas() if needs_blas.number else by_loop()
        for each in factors:
            stored(each)
        return chosen([(needs_blas, by_blas), (None, lambda: stored(by_loop()))])


def _union(factors: Sequence[Factor]) -> frozenset[int]:
    return frozenset().union(*[each.axes for each in factors])


def _by_blas(a: Array, b: Array, summed: Sequence[int], keepdims: bool, order: Sequence[int]) -> Array:
    shape = broadcast(a.shape, b.shape)
    shown = [axis for axis in range(len(shape)) if keepdims or axis not in summed]
    result = allocate([1 if axis in summed else shape[axis] for axis in shown], a.dtype, order)
    ranked = [shown[axis] for axis in result.ranked]

    def merged(own: Array, other: Array) -> tuple[int, ...]:
        """Its own innermost axes that lie together in it and in the result, and so are one axis to BLAS."""
        free = [axis for axis in ranked if axis not in _outline(other).axes]
        found = free[-1:]
        for axis in reversed(free[:-1]):
            if not all(
                axis in each and each[each.index(axis) + 1 :][:1] == found[:1]
                for each in (ranked, own.ranked)
            ):
                break
            found.insert(0, axis)
        return tuple(found)

    inner = tuple(axis for axis in max(a, b, key=lambda each: typical(*each.shape)).order if axis in summed)
    groups = merged(stored(a), stored(b)), inner, merged(b, a)
    library.call(blas, [a, b, result, groups], {}, type(None), data=[a, b, result])
    return result


def blas(a: Any, b: Any, result: Any, groups: tuple[tuple[int, ...], ...]) -> None:
    """Runs when the code does. Each group is of the axes that are rows, summed, and columns."""
    rows, inner, columns = groups
    batch = [axis for axis in range(a.ndim) if axis not in (*rows, *inner, *columns)]

    def matrices(x: Any, down: tuple[int, ...], across: tuple[int, ...], absent: tuple[int, ...]) -> Any:
        sizes = [math.prod([x.shape[axis] for axis in group]) for group in (down, across)]
        return x.transpose(*batch, *down, *across, *absent).reshape(
            *[x.shape[axis] for axis in batch], *sizes
        )

    whole = result if result.ndim == a.ndim else np.expand_dims(result, inner)
    with np.errstate(all="ignore"):
        np.matmul(
            matrices(a, rows, inner, columns),
            matrices(b, inner, columns, rows),
            matrices(whole, rows, columns, inner),
        )
