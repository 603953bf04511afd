"""The same cells under other axes: transposes, reshapes and broadcasts. They are views where NumPy's are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import index
from typing import Any

import numpy as np

from matfuse.frontends.numpy.dispatch import define_each, defines, one_axis, several_axes
from matfuse.frontends.numpy.dtypes import native, widest
from matfuse.frontends.numpy.errors import unsupported
from matfuse.frontends.numpy.layout import Layout, Shape, held_sizes, padded, reshaped_strides
from matfuse.frontends.numpy.maps import common_shape, converted
from matfuse.frontends.numpy.nodes import Recorded, apply, cast
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import Tensor, View, as_tensor
from matfuse.ir.facts import FLOAT64, INT64
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.view import BROADCAST, Transpose
from matfuse.support.errors import ShapeError


def reshaped(a: Tensor, shape: Shape) -> Tensor:
    """Like `permuted` and `spread`, it checks nothing and gives a copy."""
    return a.like(a.node, shape)


def permuted(a: Tensor, order: Sequence[int]) -> Tensor:
    shape, places = tuple([a.shape[axis] for axis in order]), Layout(a.shape).places(order)
    return a.like(a.node if list(places) == sorted(places) else apply(Transpose(places), a.node), shape)


def spread(a: Tensor, shape: Shape) -> Tensor:
    if a.size == math.prod(shape) != 0:
        return reshaped(a, shape)
    source = reshaped(a, padded(a.shape, len(shape))).laid(Layout(shape)) if a.shape else a.node
    return Tensor(apply(BROADCAST, source, *held_sizes(shape)), shape, a.dtype)


def arange(start: int | Recorded, step: int, count: int) -> Tensor:
    """Held as floats, which most of their readers are. A cast makes them ints at no cost."""
    return Tensor(apply(Iota(FLOAT64), start, step, count), (count,), INT64)


def along_one_axis(a: Tensor, axis: int, ndim: int) -> Tensor:
    """All its cells along `axis`, and size 1 along the others."""
    return reshaped(a, tuple([a.size if place == axis else 1 for place in range(ndim)]))


def sizes_from(shape: Any) -> Shape:
    return tuple(map(index, shape)) if isinstance(shape, tuple | list) or np.ndim(shape) else (index(shape),)


def _reversible(
    a: Tensor, read: Callable[[Tensor], Tensor], undo: Callable[[Tensor], Tensor], strides: Shape
) -> Tensor:
    return a.view(View(read, lambda base, value: base.assign(undo(value)), strides))


@defines(np.transpose)
def transpose(a: Tensor, axes: Any = None) -> Tensor:
    order = list(range(a.ndim))[::-1] if axes is None else several_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ShapeError(f"axes {axes} do not match an array of dimension {a.ndim}")
    back, strides = [order.index(axis) for axis in range(a.ndim)], tuple(a.strides[axis] for axis in order)
    return _reversible(a, partial(permuted, order=order), partial(permuted, order=back), strides)


@defines(np.swapaxes)
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    first, second = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@defines(np.moveaxis)
def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    moved, places = several_axes(source, a.ndim), several_axes(destination, a.ndim)
    if len(moved) != len(places):
        raise ShapeError(f"cannot move axes {source} to {destination}")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return transpose(a, order)


@defines(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Tensor) -> Tensor:
    return swapaxes(x, -1, -2) if x.ndim > 1 else transpose(x)


@defines(np.reshape)
def reshape(a: Tensor, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    sizes, old = sizes_from(shape), a.shape
    known = math.prod(size for size in sizes if size != -1)
    new = tuple(a.size // known if size == -1 and known else size for size in sizes)
    if math.prod(new) != a.size or sizes.count(-1) > 1 or min(new, default=0) < 0:
        raise ShapeError(f"cannot reshape an array of shape {old} into shape {sizes}")
    if order == "F":
        return transpose(reshape(transpose(a), new[::-1], copy=copy))
    if order != "C":
        raise unsupported(f"reshape(order={order!r})", 'use "C" or "F"')
    strides = None if copy else reshaped_strides(old, a.strides, new)
    if strides is None:
        return reshaped(a, new)
    return _reversible(a, partial(reshaped, shape=new), partial(reshaped, shape=old), strides)


@defines(np.ravel)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    if order == "F":
        return ravel(transpose(a))
    is_contiguous = a.size <= 1 or reshaped_strides(a.shape, a.strides, (a.size,)) == (1,)
    return reshape(a, a.size, order, copy=not is_contiguous)


@defines(np.squeeze)
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    units = [place for place, size in enumerate(a.shape) if size == 1]
    dropped = units if axis is None else several_axes(axis, a.ndim)
    if not set(dropped) <= set(units):
        raise ShapeError(f"cannot squeeze axis {axis} out of shape {a.shape}")
    return reshape(a, [size for place, size in enumerate(a.shape) if place not in dropped])


@defines(np.expand_dims)
def expand_dims(a: Tensor, axis: Any) -> Tensor:
    shape = list(a.shape)
    for place in sorted(several_axes(axis, a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1))):
        shape.insert(place, 1)
    return reshape(a, shape)


def at_least(ndim: int, value: Any) -> Tensor:
    a = as_tensor(value)
    return a if a.ndim >= ndim else reshape(a, padded(a.shape, ndim))


def at_least_3d(value: Any) -> Tensor:
    a = at_least(2, value)
    return a if a.ndim > 2 else expand_dims(a, 2)


def _each(change: Callable[[Any], Tensor]) -> Callable[..., Any]:
    return lambda *arys: change(arys[0]) if len(arys) == 1 else tuple(map(change, arys))


def require_broadcast(a: Tensor, shape: Shape) -> None:
    if min(shape, default=0) < 0 or common_shape(a.shape, shape) != shape:
        raise ShapeError(f"cannot broadcast shape {a.shape} to shape {shape}")


@defines(np.broadcast_to)
def broadcast_to(array: Tensor, shape: Any) -> Tensor:
    shape = sizes_from(shape)
    require_broadcast(array, shape)
    if shape == array.shape:
        return reshape(array, shape)
    given = zip(padded(array.shape, len(shape)), padded(array.strides, len(shape)))
    strides = tuple([0 if size == 1 else stride for size, stride in given])
    return array.view(View(partial(spread, shape=shape), None, strides))


@defines(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    arrays = [as_tensor(array) for array in args]
    return tuple(broadcast_to(array, common_shape(*[a.shape for a in arrays])) for array in arrays)


@defines(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", shape: Any = None) -> Tensor:
    wanted = (widest if recorder.get().widens else native)(a.dtype if dtype is None else dtype)
    cell, sizes = converted(as_tensor(fill_value), wanted), sizes_from(a.shape if shape is None else shape)
    require_broadcast(cell, sizes)
    filled = spread(Tensor(cast(cell.node, wanted), cell.shape, wanted), sizes)
    filled.is_array = True
    return filled


def _filled_with(cell: bool) -> Callable[..., Tensor]:
    return lambda a, dtype=None, order="K", shape=None: full_like(a, cell, dtype, order, shape)


@defines(np.size)
def size(a: Tensor, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]


define_each(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.atleast_1d: _each(partial(at_least, 1)),
        np.atleast_2d: _each(partial(at_least, 2)),
        np.atleast_3d: _each(at_least_3d),
        np.zeros_like: _filled_with(False),
        np.empty_like: _filled_with(False),
        np.ones_like: _filled_with(True),
    }
)
