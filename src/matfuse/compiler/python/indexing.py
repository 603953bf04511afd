"""Reading and writing `array[key]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.folds import reduced
from matfuse.compiler.python.kinds import BOOL, INT64, completed
from matfuse.compiler.python.maps import cast, require_fits, require_writeable, where
from matfuse.compiler.python.memory import allocate, view
from matfuse.compiler.python.operands import (
    broadcast,
    dtype_of,
    expect,
    is_integer,
    is_scalar,
    larger,
    require_equal,
    require_stretches,
    shape_of,
    size,
    smaller,
)
from matfuse.compiler.python.scans import (
    At,
    Index,
    assign,
    each_index,
    read,
    store_live,
    stored,
    tabulated,
    write,
)
from matfuse.compiler.python.values import Array, Fails, Scalar, known, same
from matfuse.loops.ir import I64
from matfuse.loops.values import Size, Value


def position(index: Size, length: Size) -> Size:
    """Counted from the end if it is negative, and checked."""
    cx = current()
    if isinstance(index, int):
        cx.require(length > index if index >= 0 else length >= -index)
        return index if index >= 0 else known(length + index)
    index = cx.k.where(index < 0, index + length, index)
    cx.require(index.bits_as("u64") < cx.k.constant(length).to("u64"))
    return index


def sliced(part: slice, length: Size) -> tuple[Size, Size, Size]:
    """The first position, the count and the step."""
    cx, k = current(), current().k
    start, stop, step = [None if each is None else size(each) for each in (part.start, part.stop, part.step)]
    step = 1 if step is None else step
    cx.require(step > 0 if isinstance(step, Value) else step != 0)
    is_backward = isinstance(step, int) and step < 0
    ends = (-1, length - 1) if is_backward else (0, length)
    if not any(isinstance(each, Value) for each in (start, stop, step)) and step == 1:
        first = start or 0
        if stop == (first + 1 or None):  # `x[:1]` is taken to have one cell, so that it broadcasts
            return position(first, length), 1, 1

    def clipped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if isinstance(bound, int):
            return larger(bound + length, ends[0]) if bound < 0 else smaller(bound, ends[1])
        return k.where(bound < 0, larger(bound + length, ends[0]), smaller(bound, ends[1]))

    begin, end = clipped(start, ends[is_backward]), clipped(stop, ends[not is_backward])
    if start is None and stop is None and isinstance(step, int) and abs(step) == 1:
        return begin, length, step
    span, stride = larger(begin - end if is_backward else end - begin, 0), -step if is_backward else step
    if isinstance(stride, Value):
        cx.require(stride < 1 << 31)
    return begin, span if same(stride, 1) else known((span + stride - 1) // stride), step


def _complete(key: Any, rank: int) -> list[Any]:
    """With one item for each axis, and one for each new axis."""
    items = list(key) if type(key) is tuple else [key]
    taken = sum(each.ndim if _is_mask(each) else each is not None and each is not ... for each in items)
    gaps = [at for at, each in enumerate(items) if each is ...]
    if taken > rank or len(gaps) > 1:
        raise Fails
    at = gaps[0] if gaps else len(items)
    items[at : at + 1] = [slice(None)] * (rank - taken)
    return items


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype == BOOL


def _is_whole(item: Any) -> bool:
    return type(item) is slice and item.start is item.stop is item.step is None


def basic(array: Array, items: Sequence[Any]) -> Array:
    """The view that ints, slices and new axes give."""
    place, shape, strides = stored(array).place, list[Size](), list[Size]()
    offset: Size = 0
    taken, moved = [item for item in items if item is not None], {}
    axes = iter(range(array.ndim))
    for item in items:
        if item is None:
            shape.append(1)
            strides.append(0)
        elif type(item) is slice:
            first, count, step = sliced(item, array.shape[axis := next(axes)])
            offset, moved[axis] = offset + first * place.strides[axis], len(shape)
            shape.append(count)
            strides.append(place.strides[axis] * step)
        else:
            axis = next(axes)
            offset = offset + position(size(item), array.shape[axis]) * place.strides[axis]
    # There are no gaps if it picks along the outer axes, takes a run of the next, and all of the rest.
    by_stride = [taken[axis] for axis in array.ranked]
    runs = by_stride[next((at for at, item in enumerate(by_stride) if type(item) is slice), len(by_stride)) :]
    is_dense = place.is_dense and all(map(_is_whole, runs[1:])) and (not runs or runs[0].step is None)
    order = completed([moved[axis] for axis in array.order if axis in moved], len(shape))
    return view(array, shape, strides, order, is_dense, offset)


def _is_cell(key: Any, rank: int) -> bool:
    items = key if type(key) is tuple else (key,)
    return len(items) == rank and all(map(is_integer, items))


def _cell_at(array: Array, key: Any) -> At:
    items = key if type(key) is tuple else (key,)
    return At(tuple(position(size(item), length) for item, length in zip(items, array.shape)))


def get_item(array: Array, key: Any) -> Any:
    if _is_cell(key, array.ndim):
        return Scalar(array.dtype.type, read(stored(array), _cell_at(array, key)))
    items = _complete(key, array.ndim)
    if not any(isinstance(item, Array) for item in items):
        return basic(array, items)
    if _is_mask(key):
        return _compressed(array, key)
    picks = _Picks(array, key, items)
    return tabulated(picks.shape, array.dtype, lambda *index: read(picks.base, picks.at(index)), picks.order)


def set_item(array: Array, key: Any, value: Any) -> None:
    cx, array = current(), require_writeable(array)
    if is_scalar(value):
        require_fits(value, array.dtype)
    expect(dtype_of(value).kind != "c" or array.dtype.kind == "c")
    if _is_cell(key, array.ndim):
        expect(is_scalar(value))
        at = _cell_at(array, key)
        store_live(cx.later(), array)
        write(array, at, read(value, At(())))
    elif _is_mask(key) and key.ndim == array.ndim and is_scalar(value):
        for given, wanted in zip(key.shape, array.shape):
            require_equal(given, wanted)
        assign(array, where(key, cast(value, array.dtype), array, array.dtype))
    elif any(isinstance(item, Array) for item in _complete(key, array.ndim)):
        scatter(array, key, value, lambda target, at, cell: write(target, at, cell))
    else:
        target = basic(array, _complete(key, array.ndim))
        require_stretches(shape_of(value), target.shape)
        assign(target, value)


def scatter(array: Array, key: Any, value: Any, update: Any) -> None:
    """Calls `update(target, at, cell)` for each index in turn, once all of them are known to be in range."""
    cx = current()
    expect(
        all(
            each.ndim < 2 or each.is_in_c_order
            for each in _complete(key, array.ndim)
            if isinstance(each, Array)
        )
    )
    # The copies keep the indices and the values from changing as the cells are written.
    items = [_copy(each) for each in _complete(key, array.ndim)]
    picks, value = _Picks(array, key, items), _copy(value)
    require_stretches(shape_of(value), picks.shape)
    picks.check()
    store_live(cx.later(), array)
    each_index(
        picks.shape,
        picks.order,
        lambda index: update(picks.base, picks.at(index, False), read(value, At(index))),
    )


def _copy(value: Any) -> Any:
    return stored(cast(value, value.dtype)) if isinstance(value, Array) else value


class _Picks:
    """Indexing by arrays of ints. Their broadcast axes are outermost in the result's memory."""

    def __init__(self, array: Array, key: Any, items: list[Any]) -> None:
        expect(all(item is not None and not _is_mask(item) for item in items), "this kind of index")
        self.picked = [axis for axis, item in enumerate(items) if type(item) is not slice]
        self.indices = [items[axis] for axis in self.picked]
        for index in self.indices:
            expect(dtype_of(index).kind in "iu" and dtype_of(index) != np.uint64)
            expect(not isinstance(index, Array) or (index.ndim and index.is_in_c_order))
        self.base = basic(array, [item if type(item) is slice else slice(None) for item in items])
        self.sliced = [axis for axis in range(array.ndim) if axis not in self.picked]
        expect(
            [axis for axis in array.ranked if axis in self.sliced]
            == [each for each in self.sliced if each in array.ranked]
        )
        self.together = broadcast(*map(shape_of, self.indices))
        current().require_all(length > 0 for length in (*self.together, *self.base.shape))
        written = [
            at
            for at, item in enumerate(key if type(key) is tuple else [key])
            if type(item) is not slice and item is not ...
        ]
        self.first = self.picked[0] if written[-1] - written[0] < len(written) else 0
        lengths = [self.base.shape[axis] for axis in self.sliced]
        self.shape = [*lengths[: self.first], *self.together, *lengths[self.first :]]
        self.own = range(self.first, self.first + len(self.together))
        self.order = [*self.own, *[axis for axis in range(len(self.shape)) if axis not in self.own]]

    def check(self) -> None:
        each_index(self.together, range(len(self.together)), lambda index: self._positions(index, True))

    def _positions(self, index: Index, is_checked: bool) -> list[Size]:
        k, lengths = current().k, [self.base.shape[axis] for axis in self.picked]
        found = [known(read(each, At(index)).to(I64)) for each in self.indices]
        if is_checked:
            return [*map(position, found, lengths)]
        return [k.where(k.constant(each) < 0, each + length, each) for each, length in zip(found, lengths)]

    def at(self, index: Index, is_checked: bool = True) -> At:
        found = dict(zip(self.picked, self._positions(tuple(index[axis] for axis in self.own), is_checked)))
        found |= dict(zip(self.sliced, [each for axis, each in enumerate(index) if axis not in self.own]))
        return At(tuple(found[axis] for axis in range(self.base.ndim)))


def compress(mask: Array, dtypes: Sequence[Any], cells: Any) -> list[Array]:
    """Vectors of what `cells(index)` gives wherever the mask holds, in C order."""
    k, mask = current().k, stored(mask)
    count = size(reduced(np.add, mask, range(mask.ndim), INT64))
    results, filled = [allocate([count], dtype) for dtype in dtypes], k.variable(0)

    def keep(index: Index) -> None:
        with k.when(read(mask, At(index)) & (filled.value < count)):
            for result, cell in zip(results, cells(index)):
                write(result, At((filled.value,)), cell)
            filled.value = filled.value + 1

    each_index(mask.shape, range(mask.ndim), keep)
    return results


def _compressed(array: Array, mask: Array) -> Array:
    expect(mask.ndim == array.ndim > 0)
    for given, wanted in zip(mask.shape, array.shape):
        require_equal(given, wanted)
    return compress(mask, [array.dtype], lambda index: [read(array, At(index))])[0]
