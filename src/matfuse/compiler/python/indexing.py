"""Reading and writing `array[key]`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.folds import reduced, total_of
from matfuse.compiler.python.foresight import as_fast_in_numpy, note_plain, typical
from matfuse.compiler.python.formulas import are_one_formula, cost_of
from matfuse.compiler.python.kinds import BOOL, INT64, completed, laid_out
from matfuse.compiler.python.maps import (
    cast,
    keep_lazy_if_cheap,
    mapped,
    moved,
    require_fits,
    require_writeable,
    selection,
    unselected,
    viewed,
)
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
from matfuse.compiler.python.overlaps import overlap
from matfuse.compiler.python.runs import Index, read, write
from matfuse.compiler.python.scans import assign, store_dear_parts, store_live, stored
from matfuse.compiler.python.scatters import scatter_cells
from matfuse.compiler.python.values import Along, Array, Fails, Picked, Scalar, Term, known, same
from matfuse.loops.ir import I64
from matfuse.loops.values import Size, Value

MOST_CHECKED_TWICE = 4  # the cost of indices that are computed once to check them, and again to use them


def position(index: Size, length: Size) -> Size:
    """Counted from the end if it is negative, and checked."""
    cx = current()
    if isinstance(index, int):
        cx.require(length > index if index >= 0 else length >= -index)
        return index if index >= 0 else known(length + index)
    if not cx.assumes(_is_below(index, length)):
        cx.require(_is_below(index := cx.k.where(index < 0, index + length, index), length))
    return index


def _is_below(index: Value, length: Size) -> Value:
    """And not negative."""
    return index.bits_as("u64") < current().k.constant(length).to("u64")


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

    if same(step, 1) and (start is not None or stop is not None):
        bounds = [0 if start is None else start, length if stop is None else stop]
        begin, end = [known(length + each) if isinstance(each, int) and each < 0 else each for each in bounds]
        count = known(end - begin)
        is_inside = isinstance(stop, Value) or (stop or 0) > 0  # and otherwise it is counted from the end
        tests = [begin >= 0, begin <= end, end <= length if is_inside else True]
        if cx.assumes(*tests):
            return begin, count, 1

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


def complete(key: Any, rank: int) -> list[Any]:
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


def basic(array: Array, items: Sequence[Any], key: Any) -> Array:
    """The view that ints, slices and new axes give."""
    shape, axes = list[Size](), list[Along]()
    for item in items:
        if type(item) is slice:
            first, count, step = sliced(item, array.shape[len(axes)])
            axes.append(Along(len(shape), first, step))
            shape.append(count)
        elif item is None:
            shape.append(1)
        else:
            axes.append(Along(None, position(size(item), array.shape[len(axes)])))
    taken = [item for item in items if item is not None]
    # There are no gaps if it picks along the outer axes, takes a run of the next, and all of the rest.
    by_stride = [taken[axis] for axis in array.ranked]
    runs = by_stride[next((at for at, item in enumerate(by_stride) if type(item) is slice), len(by_stride)) :]
    is_dense = array.is_dense and all(map(_is_whole, runs[1:])) and (not runs or runs[0].step is None)
    order = completed([kept for axis in array.order if (kept := axes[axis].axis) is not None], len(shape))
    return viewed(Term(array, tuple(axes)), shape, order, is_dense, operator.getitem, key)


def _is_cell(key: Any, rank: int) -> bool:
    items = key if type(key) is tuple else (key,)
    return len(items) == rank and all(map(is_integer, items))


def _cell_at(array: Array, key: Any) -> Index:
    items = key if type(key) is tuple else (key,)
    return tuple(position(size(item), length) for item, length in zip(items, array.shape))


def get_item(array: Array, key: Any) -> Any:
    if _is_cell(key, array.ndim):
        return Scalar(array.dtype.type, read(stored(array), _cell_at(array, key)))
    items = complete(key, array.ndim)
    if not any(isinstance(item, Array) for item in items):
        return basic(array, items, key)
    if _is_mask(key):
        _require_whole_mask(array, key)
        return selection(keep_lazy_if_cheap(array), *_counted(key))
    picks = _Picks(stored(array), key, items)
    note_plain(picks.shape, 8, 10)
    return moved(picks.term, picks.shape, picks.order, partial(_picked, order=picks.order), array, key)


def _picked(_: Any, array: Any, key: Any, order: Sequence[int]) -> Any:
    return laid_out(array[key], array.dtype, order)


def set_item(array: Array, key: Any, value: Any) -> None:
    cx, array = current(), require_writeable(array)
    if is_scalar(value):
        require_fits(value, array.dtype)
    expect(dtype_of(value).kind != "c" or array.dtype.kind == "c")
    if _is_cell(key, array.ndim):
        expect(is_scalar(value))
        at = _cell_at(array, key)
        store_live(cx.later(), array)
        write(array, at, read(value))
    elif _is_mask(key) and key.ndim == array.ndim:
        _require_whole_mask(array, key)
        expect(is_scalar(value) or are_one_formula(value.mask, key))
        note_plain(array.shape, 2, 10)
        assign(array, unselected(value), key)
    elif any(isinstance(item, Array) for item in complete(key, array.ndim)):
        scatter(array, key, value)
    else:
        target = basic(array, complete(key, array.ndim), key)
        require_stretches(shape_of(value), target.shape)
        note_plain(target.shape, 2 * target.dtype.itemsize, 0)
        assign(target, value)


def scatter(array: Array, key: Any, value: Any, ufunc: np.ufunc | None = None) -> None:
    """Writes each cell in turn, or folds it in by the ufunc, once all indices are known to be in range."""
    cx, items = current(), complete(key, array.ndim)
    expect(all(each.ndim < 2 or each.is_in_c_order for each in items if isinstance(each, Array)))
    store_live(cx.later(), array, (key, value))

    def steady(each: Any) -> Any:
        """It must not change as the cells are written."""
        if not isinstance(each, Array):
            return each
        hazard = overlap(array, [keep_lazy_if_cheap(each)], is_in_step=False)
        return each if hazard is None or cx.assumes(~hazard) else stored(cast(each, each.dtype))

    picks, value = _Picks(array, key, [*map(steady, items)]), steady(value)
    require_stretches(shape_of(value), picks.shape)
    note_plain(picks.shape, 16, 20)
    scatter_cells(picks.term, picks.shape, picks.order, value, ufunc)


class _Picks:
    """Indexing by arrays of ints. Their broadcast axes are outermost in the result's memory."""

    def __init__(self, array: Array, key: Any, items: list[Any]) -> None:
        expect(all(item is not None and not _is_mask(item) for item in items), "this kind of index")
        picked = [axis for axis, item in enumerate(items) if type(item) is not slice]
        for index in [items[axis] for axis in picked]:
            expect(dtype_of(index).kind in "iu" and dtype_of(index) != np.uint64)
            expect(not isinstance(index, Array) or (index.ndim and index.is_in_c_order))
        slices = tuple(item if type(item) is slice else slice(None) for item in items)
        base, others = (
            basic(array, slices, slices),
            [axis for axis in range(array.ndim) if axis not in picked],
        )
        expect(
            [axis for axis in array.ranked if axis in others]
            == [each for each in others if each in array.ranked]
        )
        together = broadcast(*[shape_of(items[axis]) for axis in picked])
        written = [
            at
            for at, item in enumerate(key if type(key) is tuple else [key])
            if type(item) is not slice and item is not ...
        ]
        first = picked[0] if written[-1] - written[0] < len(written) else 0
        lengths = [base.shape[axis] for axis in others]
        self.shape = [*lengths[:first], *together, *lengths[first:]]
        own = range(first, first + len(together))
        rest = [axis for axis in range(len(self.shape)) if axis not in own]
        self.order = [*own, *rest]
        axes: dict[int, Along | Picked] = dict(zip(others, map(Along, rest)))
        axes |= {axis: picked_by(items[axis], base.shape[axis], own) for axis in picked}
        self.term = Term(base, tuple(axes[axis] for axis in range(base.ndim)))


def picked_by(indices: Any, length: Size, axes: Sequence[int]) -> Along | Picked:
    """Positions along an axis, from indices that are broadcast to those axes of the result."""
    if not isinstance(indices, Array):
        return Along(None, position(size(indices), length))
    cx, k = current(), current().k
    term = Term(keep_lazy_if_cheap(indices), tuple(map(Along, axes[len(axes) - indices.ndim :])))
    if cost_of(indices) > MOST_CHECKED_TWICE:
        stored(indices)

    def are_all(test: Callable[[Value], Value]) -> Any:
        with as_fast_in_numpy():
            tests = mapped(lambda cell: test(cell.to(I64)), [indices], BOOL, np.ones_like)
            return read(reduced(np.logical_and, tests, range(tests.ndim), BOOL))

    limit = k.constant(length)
    if cx.may_assume() and cx.assumes(are_all(lambda index: _is_below(index, limit))):
        return Picked(term, None)
    cx.require(are_all(lambda index: (index < limit) & (index >= 0 - limit)))
    return Picked(term, length)


def _require_whole_mask(array: Array, mask: Array) -> None:
    expect(mask.ndim == array.ndim > 0)
    for given, wanted in zip(mask.shape, array.shape):
        require_equal(given, wanted)


def _counted(mask: Array) -> tuple[Array, Size]:
    """The mask, or the same one as a live selection has it; and the number of cells at which it holds."""
    cx = current()
    note_plain(mask.shape, 10, 10)
    for value in cx.reachable(cx.env):
        if isinstance(value, Array) and value.mask is not None and are_one_formula(value.mask, mask):
            return value.mask, value.shape[0]
    store_dear_parts([keep_lazy_if_cheap(mask)])
    count = cx.k.variable(0)
    with cx.k.only_for(count), as_fast_in_numpy():
        count.value = total_of(np.add, mask, INT64)
    cx.k.expected.set(found := count.value, typical(*mask.shape) // 4)
    return mask, found
