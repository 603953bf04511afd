"""Reading and writing `a[key]`, and the functions that pick cells."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.cells import where
from matfuse.frontends.numpy.definitions.shapes import (
    along_one_axis,
    arange,
    moveaxis,
    permuted,
    ravel,
    require_broadcast,
    reshaped,
    spread,
)
from matfuse.frontends.numpy.dispatch import define_each, defines, left_to_numpy, one_axis
from matfuse.frontends.numpy.errors import IndexKindError, unsupported
from matfuse.frontends.numpy.keys import Run, Selection, nonzero, select
from matfuse.frontends.numpy.layout import Layout, Shape
from matfuse.frontends.numpy.maps import common_dtype, common_shape, converted, holding_dtype
from matfuse.frontends.numpy.nodes import Recorded, apply, cast
from matfuse.frontends.numpy.tensor import DEFINITIONS, Tensor, View, as_tensor, constant
from matfuse.ir.facts import FLOAT64, INT64
from matfuse.ops.core.gather import Gather, Scatter
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import Slice
from matfuse.ops.library.diagonals import DIAG
from matfuse.support.errors import KindError, ShapeError
from matfuse.values import Sparse


def read(a: Tensor, key: Any) -> Tensor:
    selection = select(a.shape, key)
    has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
    if selection.arrays or not (selection.sources or has_ellipsis):  # a single cell is a scalar, and a copy
        return _taken(a, selection)
    strides = [
        0 if axis is None else selection.runs[axis].step * a.strides[axis] for axis in selection.sources
    ]
    return a.view(View(partial(_taken, selection=selection), partial(_put, selection), tuple(strides)))


def write(a: Tensor, key: Any, value: Any) -> None:
    value = converted(as_tensor(value), a.dtype)
    masked = _masked_part(a, key) if value.size == 1 else None
    if masked is None:
        _put(select(a.shape, key), a, value)
    else:
        write_where(*masked, reshaped(value, ()))


DEFINITIONS.update({operator.getitem: read, operator.setitem: write})


def mask_in(key: Any, shape: Shape) -> Any:
    """The mask, if the key is one over the leading axes. Those can be used without being counted."""
    mask, *rest = key if isinstance(key, tuple) and key else (key,)
    is_mask = (
        isinstance(mask, Tensor | np.ndarray | np.bool_) or Sparse.is_scipy(mask)
    ) and mask.dtype == bool
    whole = [
        item for item in rest if isinstance(item, slice) and item.start is item.stop is item.step is None
    ]
    if not is_mask or len(whole) + any(item is ... for item in rest) < len(rest):
        return None
    return mask if mask.shape == shape[: mask.ndim] and mask.ndim + len(whole) <= len(shape) else None


def _masked_part(a: Tensor, key: Any) -> tuple[Tensor, Tensor] | None:
    """A view, and a mask of its leading axes that picks the same cells as the key.

    A mask of other axes is only used so if it cannot be counted, since a scatter costs less.
    """
    if (mask := mask_in(key, a.shape)) is not None:
        return a, as_tensor(mask)
    items = key if isinstance(key, tuple) else ()
    arrays = [
        at for at, item in enumerate(items) if not isinstance(item, int | slice | EllipsisType | NoneType)
    ]
    mask = items[arrays[0]] if len(arrays) == 1 else None
    if not (isinstance(mask, Tensor) and mask.dtype == bool and (mask.node.trace or not mask.shape)):
        return None
    before, after = items[: arrays[0]], items[arrays[0] + 1 :]
    part = read(a, (*before, *[slice(None)] * mask.ndim, *after))
    kept_before, kept_after = (sum(isinstance(x, slice | NoneType) for x in side) for side in (before, after))
    first = part.ndim - kept_after - mask.ndim if ... in before else kept_before
    part = moveaxis(part, range(first, first + mask.ndim), range(mask.ndim))
    return (part, mask) if mask.shape == part.shape[: mask.ndim] else None


def write_where(a: Tensor, mask: Tensor, value: Tensor) -> None:
    """`value` broadcasts to all of `a`, and `mask` covers its leading axes."""
    mask = reshaped(mask, mask.shape + (1,) * (a.ndim - mask.ndim))
    a.assign(reshaped(where(mask, converted(value, a.dtype), a), a.shape))


def gathered(a: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """As `Gather` reads them."""
    others = tuple([1 if axis in indices else size for axis, size in enumerate(a.shape)])
    shape = common_shape(others, *[index.shape for index in indices.values()])
    layout = Layout(a.shape, shape, keep=indices)
    nodes = [index.laid(layout, INT64) for index in indices.values()]
    return Tensor(apply(Gather(layout.places(indices)), a.laid(layout), *nodes), shape, a.dtype)


def scatter(a: Tensor, indices: dict[int, Tensor], value: Tensor, adds: bool = False) -> None:
    """As `Scatter` writes them."""
    layout = Layout(a.shape, *[index.shape for index in indices.values()], keep=indices)
    working = a.dtype if adds else holding_dtype([a, value], a.dtype)
    cells = value.laid(layout, working) if value.shape else cast(value.node, working)
    nodes = [index.laid(layout, INT64) for index in indices.values()]
    node = apply(Scatter(layout.places(indices), adds), a.laid(layout, working), cells, *nodes)
    a.assign(a.like(node, a.shape))


def _partial_runs(selection: Selection, shape: Shape) -> dict[int, Run]:
    return {axis: run for axis, run in selection.runs.items() if not run.is_all_of(shape[axis])}


def _window(runs: dict[int, Run], shape: Shape) -> tuple[Layout, Shape, list[int | Recorded | None]]:
    """The layout, steps and bounds for `Slice` and `Update`."""
    layout = Layout(shape, keep=runs)
    held = layout.held([runs.get(axis) for axis in range(len(shape))], None)
    bounds = [bound for run in held for bound in ((run.start, run.size) if run else (None, None))]
    return layout, tuple([run.step if run else 1 for run in held]), bounds


def _index_arrays(selection: Selection) -> dict[int, Tensor]:
    arrays, ndim = selection.arrays, len(selection.counts)
    if selection.are_crossed:
        return {axis: along_one_axis(array, axis, ndim) for axis, array in arrays.items()}
    common = common_shape(*[array.shape for array in arrays.values()])
    return {axis: along_one_axis(spread(array, common), min(arrays), ndim) for axis, array in arrays.items()}


def _taken(a: Tensor, selection: Selection) -> Tensor:
    part = a
    if runs := _partial_runs(selection, a.shape):
        layout, steps, bounds = _window(runs, a.shape)
        shape = tuple([runs[axis].size if axis in runs else size for axis, size in enumerate(a.shape)])
        part = a.like(apply(Slice(steps), a.laid(layout), *bounds), shape)
    indices = _index_arrays(selection)
    for some in [{axis: index} for axis, index in indices.items()] if selection.are_crossed else [indices]:
        part = gathered(part, some)
    part = permuted(part, selection.order) if indices else part
    return Tensor(part.node, selection.shape, a.dtype, a.is_sparse and selection.are_crossed)


def _put(selection: Selection, a: Tensor, value: Tensor, adds: bool = False) -> None:
    value = converted(value, a.dtype)
    while value.ndim > len(selection.shape) and value.shape[0] == 1:
        value = reshaped(value, value.shape[1:])
    require_broadcast(value, selection.shape)
    if 0 in selection.shape:
        return
    runs = _partial_runs(selection, a.shape)
    if not (runs or selection.arrays):
        value = reshaped(spread(value, selection.shape), a.shape)
        a.assign(a + value if adds else value)
        return
    if value.size == 1:
        value = reshaped(value, ())
    else:
        order = selection.order
        value = reshaped(spread(value, selection.shape), tuple([selection.counts[axis] for axis in order]))
        value = permuted(value, [order.index(axis) for axis in range(a.ndim)])
    if selection.arrays or adds:
        places = {axis: along_one_axis(arange(*run), axis, a.ndim) for axis, run in runs.items()}
        scatter(a, dict(sorted((places | _index_arrays(selection)).items())), value, adds)
        return
    layout, steps, bounds = _window(runs, a.shape)
    working = holding_dtype([a, value], a.dtype)
    cells = value.laid(layout, working) if value.shape else cast(value.node, working)
    a.assign(a.like(apply(Update(steps), a.laid(layout, working), cells, *bounds), a.shape))


def along(a: Tensor, axis: int, key: Any) -> Tensor:
    """`a`, indexed by `key` on one axis."""
    return read(a, (*[slice(None)] * one_axis(axis, a.ndim), key))


@defines(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    a = as_tensor(a).__copy__()
    return along(ravel(a) if axis is None else a, axis or 0, indices)


@defines(np.ix_)
def crossed(*args: Any) -> tuple[Tensor, ...]:
    vectors = [as_tensor(nonzero(a)[0]) if a.dtype == bool else a for a in map(as_tensor, args)]
    if any(vector.ndim != 1 for vector in vectors):
        raise ShapeError("`ix_` takes vectors")
    return tuple([along_one_axis(vector, axis, len(args)) for axis, vector in enumerate(vectors)])


def _indices_along(arr: Tensor, indices: Any, axis: int) -> dict[int, Tensor]:
    indices = as_tensor(indices)
    if indices.dtype.kind not in "iu":
        raise IndexKindError(f"`indices` must be integers, not {indices.dtype}")
    if indices.ndim != arr.ndim:
        raise ShapeError(f"indices of shape {indices.shape} do not fit an array of shape {arr.shape}")
    return {one_axis(axis, arr.ndim): indices}


@defines(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    arr = as_tensor(arr)
    return take(arr, indices) if axis is None else gathered(arr, _indices_along(arr, indices, axis))


@defines(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    target = _writable("put_along_axis", arr)
    places, value = _indices_along(target, indices, axis), converted(as_tensor(values), target.dtype)
    shape = gathered(target, places).shape
    require_broadcast(value, shape)
    scatter(target, places, spread(value, shape) if value.shape else value)


def applied_at(cells: Any, places: Any, values: Any, ufunc: np.ufunc) -> Any:
    result = cells.flatten()
    ufunc.at(result, places, values)
    return result


def _at(ufunc: np.ufunc) -> Callable[..., None]:
    def at(a: Any, indices: Any, b: Any) -> None:
        target, value = _writable(f"{ufunc.__name__}.at", a), as_tensor(b).__copy__()
        if ufunc in (np.add, np.subtract) and common_dtype(target, value) == target.dtype:
            value = converted(value, target.dtype)
            _put(select(target.shape, indices), target, value if ufunc is np.add else -value, adds=True)
            return
        places = reshaped(arange(0, 1, target.size), target.shape)[indices]
        require_broadcast(value, places.shape)
        operands = [target, places, value]
        target.assign(left_to_numpy(applied_at, operands, target.shape, dtype=target.dtype, ufunc=ufunc))

    return at


@defines(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    """In a trace no size can depend on the data: it is `minlength`, and a larger value is an error."""
    x, size = as_tensor(x), operator.index(minlength)
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise KindError("`bincount` needs a vector of integers")
    x = converted(x, INT64)
    if x.size and not (x.node.trace and size):
        size = max(size, 1 + int(x.max()._value("the size of `bincount`'s result", "give `minlength`")))
    sums = spread(constant(0, FLOAT64), (size,))
    places = where(x < 0, x - size, x)  # negatives must not wrap
    _put(select(sums.shape, places), sums, as_tensor(1 if weights is None else weights), adds=True)
    return Tensor(sums.node, sums.shape, INT64 if weights is None else FLOAT64)


def _writable(name: str, target: Any) -> Tensor:
    if not isinstance(target, Tensor):
        raise unsupported(
            f"{name}` into an `ndarray", "start from np.zeros_like(X, shape=...), which is traced"
        )
    return target


def diagonal_view(a: Tensor, offset: int, axis1: int, axis2: int, is_writable: bool = False) -> Tensor:
    """The diagonal is the last axis."""
    if a.ndim < 2:
        raise ShapeError(f"`diagonal` needs a matrix, not an array of shape {a.shape}")
    stack = moveaxis(a, (axis1, axis2), (-2, -1))
    *outer, rows, cols = stack.shape
    top, left = max(-offset, 0), max(offset, 0)
    count = max(min(rows - top, cols - left), 0)
    indices = {
        axis: along_one_axis(arange(start, 1, count), a.ndim - 2, a.ndim)
        for axis, start in ((a.ndim - 2, top), (a.ndim - 1, left))
    }

    def read(base: Tensor) -> Tensor:
        is_main = not outer and rows == cols == count > 1
        return base.like(apply(DIAG, base.node) if is_main else gathered(base, indices).node, (*outer, count))

    def write(base: Tensor, value: Tensor) -> None:
        scatter(base, indices, reshaped(value, (*outer, count, 1)))

    strides = (*stack.strides[:-2], sum(stack.strides[-2:]))
    return stack.view(View(read, write if is_writable else None, strides))


@defines(np.diagonal)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """That of a sparse array is a copy, as in SciPy."""
    return diagonal_view(a.__copy__() if a.is_sparse else a, operator.index(offset), axis1, axis2)


@defines(np.diag)
def diag(v: Tensor, k: int = 0) -> Tensor:
    if v.ndim > 2:
        raise ShapeError(f"`diag` needs a vector or a matrix, not an array of shape {v.shape}")
    if v.ndim != 1:
        return diagonal(v, k)
    if k == 0:
        return Tensor(apply(DIAG, v.node), v.shape * 2, v.dtype)
    result = spread(constant(0, v.dtype), (len(v) + abs(k),) * 2)
    diagonal_view(result, k, 0, 1, is_writable=True).assign(v)
    return result


@defines(np.fill_diagonal)
def fill_diagonal(a: Tensor, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"cannot fill the diagonal of an array of shape {a.shape}")
    a[(arange(0, 1, min(a.shape)),) * a.ndim] = val


def _triangle(keeps: np.ufunc) -> Callable[..., Tensor]:
    def triangle(m: Tensor, k: int = 0) -> Tensor:
        rows, cols = (m.shape * 2)[-2:]
        result = where(keeps(arange(0, 1, cols), arange(k, 1, rows)[:, None]), m, False)
        return m.like(result.node, result.shape)

    return triangle


define_each({np.nonzero: nonzero, np.tril: _triangle(np.less_equal), np.triu: _triangle(np.greater_equal)})
define_each({f"{f.__name__}.at": _at(f) for f in (np.add, np.subtract, np.multiply, np.minimum, np.maximum)})
