"""Loops over the cells of arrays, in the order of their memory. Adjacent cells are taken as vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from matfuse.compiler.python.cells import constant_cell, converted, element_for
from matfuse.compiler.python.context import current
from matfuse.compiler.python.exits import Environment
from matfuse.compiler.python.kinds import NUMBERS, Dtype
from matfuse.compiler.python.memory import allocate
from matfuse.compiler.python.values import (
    Array,
    Cell,
    Complex,
    Formula,
    Place,
    Scalar,
    arrays_read_by,
    known,
    product,
    same,
)
from matfuse.loops.ir import I64, MASK
from matfuse.loops.values import Pointer, Size, Value

Index = tuple[Size, ...]


class At(NamedTuple):
    """Some cells: `lanes` of them from `index` on, along the axis that is `inner` from the end.

    If it `is_flat`, all the arrays are dense and alike, and the one index counts their cells.
    """

    index: Index  # type: ignore[assignment]
    lanes: int = 1
    inner: int = -1
    is_flat: bool = False


def _address(array: Array, at: At) -> tuple[Pointer, int]:
    """Of the first cell, and how many lanes differ. The array is broadcast to the index."""
    k, place, element = current().k, array.place, element_for(array.dtype)
    data, lanes = k.bytes_at(place.data), at.lanes
    if at.is_flat:
        data += at.index[0] * array.dtype.itemsize
    else:
        for axis in array.ranked:
            data += at.index[axis - array.ndim] * place.strides[axis]
        lanes = lanes if array.ndim + at.inner in array.ranked else 1
    return Pointer(data.address, "u8" if element == MASK else element), lanes


def read(value: Any, at: At) -> Any:
    """The cells of an array, a scalar or a constant."""
    cell: Any
    if isinstance(value, Scalar):
        cell = value.cell
    elif not isinstance(value, Array):
        cell = constant_cell(current().k, value, NUMBERS[type(value)])
    elif isinstance(formula := value.cells, Formula):
        cell = formula.cell(*[read(operand, at) for operand in formula.operands])
    else:
        address, lanes = _address(value, at)
        cell, kind = address.load(0, lanes), value.dtype.kind
        cell = Complex(cell, address.load(1, 1)) if kind == "c" else cell != 0 if kind == "b" else cell
    return cell if isinstance(cell, Complex) else cell.spread(at.lanes)


def write(array: Array, at: At, cell: Cell) -> None:
    address, cell = _address(array, at)[0], converted(current().k, cell, array.dtype)
    if isinstance(cell, Complex):
        address[0], address[1] = cell
    else:
        address[0] = cell.spread(at.lanes)


def _terms(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Array) and isinstance(value.cells, Formula):
        for operand in value.cells.operands:
            yield from _terms(operand)


def cost_of(value: Any) -> float:
    """Of computing one cell."""
    return sum(each.cells.cost for each in _terms(value) if isinstance(getattr(each, "cells", None), Formula))


def size_of_formula(value: Any) -> int:
    return sum(1 for _ in _terms(value))


class Nest:
    """How to visit every index of a shape, with the axes in that order, for these operands."""

    def __init__(
        self, shape: Sequence[Size], order: Sequence[int], operands: Sequence[Any], may_be_flat: bool
    ):
        cx, terms = current(), [term for operand in operands for term in _terms(operand)]
        arrays = [term for term in terms if isinstance(term, Array)]
        self.shape, self.axes = tuple(shape), [axis for axis in order if not same(shape[axis], 1)]
        in_memory = [array for array in arrays if isinstance(array.cells, Place)]
        self.is_flat = may_be_flat and all(
            array.is_dense and [axis + len(shape) - array.ndim for axis in array.ranked] == self.axes
            for array in in_memory
        )
        self.inner = (self.axes[-1] if self.axes else 0) - len(shape)
        self.count = product(shape) if self.is_flat or not self.axes else shape[self.inner]
        is_adjacent = self.is_flat or all(
            same(array.place.strides[self.inner], array.dtype.itemsize)
            for array in in_memory
            if array.ndim + self.inner in array.ranked
        )
        dtypes = [term.dtype if isinstance(term, Array | Scalar) else NUMBERS[type(term)] for term in terms]
        is_vector = is_adjacent and all(dtype.kind != "c" for dtype in dtypes)
        is_vector &= all(array.cells.is_vector for array in arrays if isinstance(array.cells, Formula))
        widest = max([array.dtype.itemsize for array in arrays], default=8)
        self.lanes = min(cx.k.lanes * 8 // widest, 32) if is_vector and arrays else 1
        if isinstance(self.count, int) and self.count < self.lanes:
            self.lanes = 1
        cx.work.scans += 1
        cx.spend(product(shape))

    def rows(self, outer: Sequence[int] | None = None, index: Index | None = None) -> Iterator[Index]:
        """Emits loops over all axes but the last, or over those given, around the `for` that calls it."""
        found = list(index or [0] * len(self.shape))
        with ExitStack() as loops:
            for axis in (self.axes[:-1] if outer is None else outer) if not self.is_flat else ():
                found[axis] = loops.enter_context(current().k.range(0, self.shape[axis]))
            yield tuple(found)

    def at(self, row: Index, position: Size, lanes: int) -> At:
        if self.is_flat:
            return At((position,), lanes, is_flat=True)
        index = list(row)
        if self.axes:
            index[self.inner] = position
        return At(tuple(index), lanes, self.inner)

    def whole_vectors(self, lanes: int) -> Size:
        """The number of cells in them."""
        return known(self.count & -lanes) if lanes > 1 else 0

    def run(self, body: Callable[[At], object]) -> None:
        k, rest = current().k, self.whole_vectors(self.lanes)
        for row in self.rows():
            for start, stop, lanes in ((0, rest, self.lanes), (rest, self.count, 1)):
                if not same(start, stop):
                    with k.range(start, stop, lanes) as position:
                        body(self.at(row, position, lanes))


def each_index(shape: Sequence[Size], order: Sequence[int], body: Callable[[Index], object]) -> None:
    """One cell at a time."""
    Nest(shape, order, (), may_be_flat=False).run(lambda at: body(at.index))


def copy_cells(target: Array, source: Any) -> None:
    """The source is broadcast, and does not overlap the target."""
    nest = Nest(target.shape, target.order, (target, source), may_be_flat=True)
    nest.run(lambda at: write(target, at, read(source, at)))


def tabulated(
    shape: Sequence[Size], dtype: Dtype, cell: Callable[..., Cell], order: Sequence[int] | None = None
) -> Array:
    """A new array that has `cell(*index)` at each index."""
    result = allocate(shape, dtype, order)
    each_index(shape, result.order, lambda index: write(result, At(index), cell(*index)))
    return result


def stored(array: Array) -> Array:
    """The same array, now in memory."""
    if isinstance(array.cells, Formula):
        copy_cells(result := allocate(array.shape, array.dtype, array.order), array)
        array.cells = result.cells
        current().forget_failure()
    return array


def store_live(env: Environment | None = None, target: Array | None = None) -> None:
    """Compute the arrays that variables hold: before a branch, or those that read a target before a write."""
    cx = current()
    env = cx.env if env is None else env
    held = {id(value) for value in cx.reachable(env, looks_into_formulas=False) if isinstance(value, Array)}
    for value in [each for each in cx.reachable(env) if id(each) in held]:
        if target is None or any(_may_overlap(each, target) for each in arrays_read_by(value)):
            stored(value)


def _may_overlap(a: Array, b: Array) -> bool:
    return a.place.origin == b.place.origin or None in (a.place.origin, b.place.origin)


def _bounds(array: Array) -> tuple[Value, Value]:
    k = current().k
    low = high = array.place.data.to(I64)
    for axis in array.ranked:
        reach = k.constant((array.shape[axis] - 1) * (stride := array.place.strides[axis]))
        is_ascending = array.is_dense or (isinstance(stride, int) and stride > 0)
        low, high = (
            (low, high + reach) if is_ascending else (low + k.smaller(reach, 0), high + k.larger(reach, 0))
        )
    return low, high + array.dtype.itemsize


def overlap(target: Array, source: Any, is_aligned: bool = True) -> Value | None:
    """Whether writing the target could change cells that have yet to be read. None if it is known not to.

    A source that `is_aligned` is read at the index that is written, so it may be the target itself.
    """
    k, hazards = current().k, []
    for array in {id(each): each for each in arrays_read_by(source) if _may_overlap(each, target)}.values():
        is_alike = is_aligned and array.ndim == target.ndim and array.dtype.itemsize == target.dtype.itemsize
        is_alike = is_alike and sorted(array.ranked) == sorted(target.ranked)
        mine, theirs = (
            [each.place.data, *[each.place.strides[axis] for axis in sorted(each.ranked)]]
            for each in (array, target)
        )
        pairs = [(a, b) for a, b in zip(mine, theirs) if not same(a, b)]
        if is_alike and not pairs:
            continue
        (low, high), (first, last) = _bounds(array), _bounds(target)
        hazard = (low < last) & (first < high)
        if is_alike:
            hazard &= ~reduce(and_, [k.constant(a).to(I64) == k.constant(b).to(I64) for a, b in pairs])
        hazards.append(hazard)
    return reduce(or_, hazards) if hazards else None


def assign(target: Array, source: Any) -> None:
    """`target[...] = source`, which reads all its cells before it writes any. Nothing may fail after it."""
    cx = current()
    store_live(cx.later(), target)
    if source is target:
        return
    if (hazard := overlap(target, source)) is None:
        is_itself = (
            isinstance(source, Array) and isinstance(source.cells, Place) and source.dtype == target.dtype
        )
        if not (is_itself and source.place.data is target.place.data):
            copy_cells(target, source)
        return
    if target.ndim == 1 and isinstance(source, Array) and isinstance(source.cells, Place) and source.ndim:
        # NumPy copies one vector to another without a spare, which shows if they cross at different strides.
        cx.require(~hazard | (cx.k.constant(source.place.strides[-1]) == target.place.strides[0]))
    k, spare = cx.k, allocate(target.shape, target.dtype, target.order, only_if=hazard)
    pairs = zip((spare.place.data, *spare.place.strides), (target.place.data, *target.place.strides))
    data, *strides = [a if same(a, b) else k.where(hazard, a, b) for a, b in pairs]
    place = target.place._replace(data=k.constant(data), strides=tuple(strides))
    copy_cells(Array(target.dtype, target.shape, target.order, place), source)
    with k.when(hazard):
        each_index(target.shape, target.order, lambda index: write(target, At(index), read(spare, At(index))))
