"""Reductions. A formula is folded as it is computed, and is never stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.compiler.python.cells import ExactMath, constant_cell, converted, element_for, rule_for
from matfuse.compiler.python.context import current
from matfuse.compiler.python.kinds import Dtype, completed
from matfuse.compiler.python.memory import allocate, view
from matfuse.compiler.python.operands import expect, smaller
from matfuse.compiler.python.scans import At, Index, Nest, copy_cells, read, write
from matfuse.compiler.python.values import Array, Cell, Complex, Scalar, same
from matfuse.loops.values import Size, Value, Variable

# A long sum is added up in blocks, and singles as doubles, so that it is about as accurate as NumPy's pairs.
BLOCK = 4096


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


def _identity(ufunc: np.ufunc, dtype: Dtype) -> Any:
    if ufunc.identity is not None:
        return dtype.type(ufunc.identity)
    limits = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1) if dtype.kind == "b" else None
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if ufunc is np.maximum else high)


def combiner(ufunc: np.ufunc, dtype: Dtype) -> Callable[[Cell, Cell], Any]:
    k, formula = current().k, rule_for(ufunc.__name__, dtype).formula
    return lambda total, cell: formula(ExactMath(k, element_for(dtype)), total, converted(k, cell, dtype))


def reduced(ufunc: np.ufunc, x: Array, axes: Sequence[int], dtype: Dtype, keepdims: bool = False) -> Any:
    cx, kept = current(), [axis for axis in range(x.ndim) if axis not in axes]
    expect(x.dtype.kind != "c" or (dtype.kind == "c" and ufunc in (np.add, np.multiply)))
    if ufunc.identity is None:
        cx.require_all(x.shape[axis] > 0 for axis in axes)
    nest = Nest(x.shape, x.order, [x], may_be_flat=not kept)
    if not (kept or keepdims):
        return Scalar(dtype.type, _folded(ufunc, x, nest, None, None, dtype))
    # Where the cells go: an array with all the axes, of which the reduced ones have size 1.
    shape = [x.shape[axis] if axis in kept else 1 for axis in range(x.ndim)]
    if keepdims:
        result = spread = allocate(shape, dtype, x.order)
    else:
        ranked = [kept.index(axis) for axis in x.ranked if axis in kept]
        result = allocate([shape[axis] for axis in kept], dtype, completed(ranked, len(kept)))
        strides = [result.place.strides[kept.index(axis)] if axis in kept else 0 for axis in range(x.ndim)]
        spread = view(result, shape, strides, x.order, is_dense=False)
    if not nest.axes or nest.axes[-1] in axes:
        for index in nest.rows([axis for axis in nest.axes if axis in kept]):
            inner = [axis for axis in nest.axes[:-1] if axis in axes]
            write(spread, At(index), _folded(ufunc, x, nest, inner, index, dtype))
    else:  # whole rows are added to the result, in the order of memory
        copy_cells(result, _identity(ufunc, dtype))
        combine, nest = combiner(ufunc, dtype), Nest(x.shape, x.order, [x, spread], may_be_flat=False)
        nest.run(lambda at: write(spread, at, combine(read(spread, at), read(x, at))))
    return result


def _folded(
    ufunc: np.ufunc, x: Array, nest: Nest, outer: Sequence[int] | None, index: Index | None, dtype: Dtype
) -> Cell:
    """Along the nest's last axis, and the outer ones."""
    k, is_rounded = current().k, ufunc is np.add and dtype.kind in "fc"
    working = np.result_type(dtype, np.float64) if is_rounded else dtype
    identity, combine = constant_cell(k, _identity(ufunc, working), working), combiner(ufunc, working)
    total, lanes = Running(identity), nest.lanes
    if isinstance(nest.count, Value) or nest.count >= 4 * lanes:
        lanes = lanes * 2 if 1 < lanes <= k.lanes else lanes  # two sums hide the latency of an addition

    def fold(row: Index, start: Size, stop: Size, lanes: int) -> None:
        part = Running(identity.spread(lanes) if isinstance(identity, Value) else identity)
        with k.range(start, stop, lanes) as position:
            part.value = combine(part.value, converted(k, read(x, nest.at(row, position, lanes)), dtype))
        cell = part.value
        while lanes > 1:
            lanes //= 2
            cell = combine(cell.shuffle([*range(lanes)]), cell.shuffle([*range(lanes, 2 * lanes)]))
        total.value = combine(total.value, cell)

    rest = nest.whole_vectors(lanes)
    for row in nest.rows(outer, index):
        for start, stop, width in ((0, rest, lanes), (rest, nest.count, 1)):
            if same(start, stop):
                continue
            if is_rounded and width == lanes:
                with k.range(start, stop, BLOCK) as first:
                    fold(row, first, smaller(first + BLOCK, stop), width)
            else:
                fold(row, start, stop, width)
    return converted(k, total.value, dtype)  # type: ignore[no-any-return]
