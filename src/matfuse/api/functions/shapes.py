"""Rearranging, joining and making arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from matfuse.api.array import Array, View, as_array, row_by_row
from matfuse.api.exchange import INT, Shape, dtype_for, plane, require_dimensions
from matfuse.api.functions.cells import cells, common_shape, where
from matfuse.api.functions.dispatch import FUNCTIONS, common_type, implements, one_axis, unsupported
from matfuse.api.terms import Term, apply, transposed
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.basics import AS_MATRIX, AS_SCALAR
from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.ops.core.gather import ARANGE
from matfuse.ops.core.view import BROADCAST
from matfuse.ops.library.construction import RESHAPE
from matfuse.ops.library.diagonals import DIAG
from matfuse.support.errors import ShapeError


def relaid(term: Term, old: tuple[int, int], new: tuple[int, int]) -> Term:
    """A matrix's cells, row by row, in other rows and columns."""
    if old == new:
        return term
    return transposed(term) if 1 in old and old == new[::-1] else apply(RESHAPE, term, *new, True)


def reshaped(a: Array, shape: Shape) -> Array:
    require_dimensions(shape)
    if a.shape == shape:
        return a.__copy__()
    term = relaid(a._matrix, a._plane, plane(shape))
    if not shape:
        term = term.inputs[0] if term.op is AS_MATRIX else apply(AS_SCALAR, term)
    return Array(term, shape, a.dtype, a._form.sparse)


def arange(start: int, step: int, count: int) -> Array:
    return Array(apply(ARANGE, start, step, count), (count,), INT)


def _sizes(shape: Any) -> Shape:
    return tuple(map(index, shape)) if isinstance(shape, tuple | list) or np.ndim(shape) else (index(shape),)


def _flipped(a: Array) -> Array:
    return Array(transposed(a._term), a.shape[::-1], a.dtype, a._form.sparse) if a.ndim == 2 else a.__copy__()


def _reversible(
    a: Array, read: Callable[[Array], Array], undo: Callable[[Array], Array], strides: Shape
) -> Array:
    return a._view(View(read, lambda base, value: base._assign(undo(value)), strides))


@implements(np.transpose)
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    order = list(range(a.ndim))[::-1] if axes is None else [one_axis(axis, a.ndim) for axis in np.ravel(axes)]
    if sorted(order) != list(range(a.ndim)):
        raise ShapeError(f"axes {axes} do not match an array of dimension {a.ndim}")
    return _reversible(a, _flipped, _flipped, a._strides[::-1]) if order == [1, 0] else reshape(a, a.shape)


@implements(np.swapaxes, np.moveaxis)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    return reshape(a, a.shape) if one_axis(axis1, a.ndim) == one_axis(axis2, a.ndim) else transpose(a)


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    sizes, old = _sizes(shape), a.shape
    known = math.prod(size for size in sizes if size != -1)
    new = tuple(a.size // known if size == -1 and known else size for size in sizes)
    if math.prod(new) != a.size or sizes.count(-1) > 1 or min(new, default=0) < 0:
        raise ShapeError(f"cannot reshape an array of shape {old} into shape {sizes}")
    if order == "F":
        return _flipped(reshaped(_flipped(a), new[::-1]))
    if order != "C":
        raise unsupported(f"reshape(order={order!r})", 'use "C" or "F"')
    step = a._strides[-1] if a._strides else 1
    if copy or (new != old and a._strides != row_by_row(old, step)):
        return reshaped(a, new)  # NumPy too must copy cells that are not evenly spaced
    strides = a._strides if new == old else row_by_row(new, step)
    return _reversible(a, lambda base: reshaped(base, new), lambda value: reshaped(value, old), strides)


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, -1, order, copy=a._strides != row_by_row(a.shape))


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    units = [place for place, size in enumerate(a.shape) if size == 1]
    dropped = units if axis is None else [one_axis(place, a.ndim) for place in np.ravel(axis)]
    return reshape(a, [size for place, size in enumerate(a.shape) if place not in dropped])


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    return reshape(a, np.expand_dims(np.broadcast_to(False, a.shape), axis).shape)


def _at_least(ndim: int, value: Any) -> Array:
    a = as_array(value)
    return a if a.ndim >= ndim else reshape(a, (1,) * (ndim - a.ndim) + a.shape)


def _each_at_least(ndim: int) -> Callable[..., Any]:
    return lambda *arys: (
        _at_least(ndim, arys[0]) if len(arys) == 1 else tuple(_at_least(ndim, a) for a in arys)
    )


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    shape = _sizes(shape)
    if common_shape(array.shape, shape) != shape:
        raise ShapeError(f"cannot broadcast shape {array.shape} to shape {shape}")
    if array.size == math.prod(shape):
        return reshaped(array, shape)
    if not array.shape:
        return Array(apply(BROADCAST, array._term, *plane(shape)), shape, array.dtype)
    return cells(ADD, Array(apply(BROADCAST, 0.0, *plane(shape)), shape), array, dtype=array.dtype)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_array(array) for array in args]
    return tuple(broadcast_to(array, common_shape(*[a.shape for a in arrays])) for array in arrays)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", shape: Any = None) -> Array:
    cell = as_array(fill_value).astype(dtype_for(a.dtype if dtype is None else dtype))
    return broadcast_to(cell, a.shape if shape is None else shape)


def _filled_with(cell: bool) -> Callable[..., Array]:
    return lambda a, dtype=None, order="K", shape=None: full_like(a, cell, dtype, order, shape)


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Array:
    parts = [as_array(array) if axis is not None else ravel(as_array(array)) for array in arrays]
    along = one_axis(axis or 0, parts[0].ndim)
    if len({(part.ndim, part.shape[:along], part.shape[along + 1 :]) for part in parts}) > 1:
        listed = ", ".join(str(part.shape) for part in parts)
        raise ShapeError(f"cannot join shapes {listed} along axis {along}")
    shape = list(parts[0].shape)
    shape[along] = sum(part.shape[along] for part in parts)
    terms = [part._term for part in parts if part.shape[along]] or [parts[0]._term]
    term = apply(CBIND if along else RBIND, *terms) if len(terms) > 1 else terms[0]
    return Array(term, tuple(shape), common_type(*parts), any(part._form.sparse for part in parts))


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Array:
    return concatenate([expand_dims(as_array(array), axis) for array in arrays], axis)


@implements(np.hstack)
def hstack(tup: Sequence[Any]) -> Array:
    return concatenate([_at_least(1, array) for array in tup], -1)


@implements(np.vstack)
def vstack(tup: Sequence[Any]) -> Array:
    return concatenate([_at_least(2, array) for array in tup])


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Array:
    return concatenate([reshaped(a, plane(a.shape)) for a in map(as_array, tup)], 1)


@implements(np.block)
def block(arrays: Any) -> Array:
    if isinstance(arrays[0], list):
        return vstack([hstack([_at_least(2, array) for array in row]) for row in arrays])
    ndim = max(as_array(array).ndim for array in arrays)
    return hstack([_at_least(ndim, array) for array in arrays])


def along(a: Array, axis: int, key: Any) -> Array:
    """`a`, indexed by `key` on one axis."""
    return a[(*[slice(None)] * one_axis(axis, a.ndim), key)]


def _reordering(function: Any) -> Callable[..., Array]:
    """A function that only picks places along an axis, which NumPy works out from their numbers."""

    def reorder(a: Array, amount: Any, axis: int | None = None) -> Array:
        amount = (
            np.asarray(amount) if np.ndim(amount) else amount if isinstance(amount, slice) else index(amount)
        )
        if axis is not None:
            return along(a, axis, function(np.arange(a.shape[one_axis(axis, a.ndim)]), amount))
        flat = ravel(a)[function(np.arange(a.size), amount)]
        return reshaped(flat, a.shape) if function is np.roll else flat

    return reorder


_roll, _repeat, _delete = map(_reordering, (np.roll, np.repeat, np.delete))


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    counts = _sizes(reps)
    result = _at_least(len(counts), A)
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        result = along(result, axis, np.tile(np.arange(result.shape[axis]), count))
    return result


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else [one_axis(place, m.ndim) for place in np.ravel(axis)]
    return m[tuple(slice(None, None, -1 if place in axes else 1) for place in range(m.ndim))]


def _splitting(function: Callable[..., Any]) -> Callable[..., list[Array]]:
    def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
        places = function(np.arange(ary.shape[one_axis(axis, ary.ndim)]), np.asarray(indices_or_sections))
        return [along(ary, axis, slice(part[0], part[-1] + 1) if len(part) else slice(0)) for part in places]

    return split


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0) -> Array:
    if a.ndim != 2:
        raise ShapeError(f"`diagonal` needs a matrix, not an array of shape {a.shape}")
    rows, cols = a.shape
    if offset == 0 and rows == cols > 1:
        return Array(apply(DIAG, a._term), (rows,), a.dtype)
    top, left = max(-int(offset), 0), max(int(offset), 0)
    count = max(min(rows - top, cols - left), 0)
    return a[arange(top, 1, count), arange(left, 1, count)]


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim != 1:
        return diagonal(v, k)
    if k == 0:
        return Array(apply(DIAG, v._term), v.shape * 2, v.dtype)
    result = full_like(v, 0, shape=(len(v) + abs(k),) * 2)
    result[arange(max(-k, 0), 1, len(v)), arange(max(k, 0), 1, len(v))] = v
    return result


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any) -> None:
    places = arange(0, 1, min(a.shape))
    a[places, places] = val


def _triangle(keeps: Callable[[Array, int], Any]) -> Callable[..., Array]:
    def triangle(m: Array, k: int = 0) -> Any:
        offsets = arange(0, 1, m.shape[-1]) - arange(0, 1, m.shape[0])[:, None]
        result = where(keeps(offsets, k), m, False)
        return result.tocsr() if m._form.sparse else result

    return triangle


FUNCTIONS.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
        np.atleast_1d: _each_at_least(1),
        np.atleast_2d: _each_at_least(2),
        np.matrix_transpose: transpose,
        np.zeros_like: _filled_with(False),
        np.empty_like: _filled_with(False),
        np.ones_like: _filled_with(True),
        np.append: lambda arr, values, axis=None: concatenate([arr, values], axis),
        np.roll: lambda a, shift, axis=None: _roll(a, shift, axis),
        np.repeat: lambda a, repeats, axis=None: _repeat(a, repeats, axis),
        np.delete: lambda arr, obj, axis=None: _delete(arr, obj, axis),
        np.flipud: lambda m: flip(m, 0),
        np.fliplr: lambda m: flip(m, 1),
        np.split: _splitting(np.split),
        np.array_split: _splitting(np.array_split),
        np.tril: _triangle(lambda offsets, k: offsets <= k),
        np.triu: _triangle(lambda offsets, k: offsets >= k),
    }
)
