"""Views."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.definitions.creation import checked
from matfuse.compiler.python.kinds import MOST_AXES, completed
from matfuse.compiler.python.maps import viewed
from matfuse.compiler.python.memory import dense_strides, view
from matfuse.compiler.python.operands import (
    array,
    axes_of,
    axis_of,
    constant,
    defines,
    expect,
    require_equal,
    require_stretches,
    shape_of,
    sizes,
    smaller,
)
from matfuse.compiler.python.scans import stored
from matfuse.compiler.python.values import Along, Array, Term, apply, integer, known, product, same

ALL = slice(None)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that takes this part of one axis."""
    return *[ALL] * axis, part


@defines(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    moved = axes_of(axes, array(a).ndim)[:: -1 if axes is None else 1]
    expect(len(moved) == a.ndim)
    shape, order = [a.shape[axis] for axis in moved], [*map(moved.index, a.order)]
    if not (a.is_writeable or a.is_dense):  # windows: axes with equal strides rank as they now stand
        strides = [a.place.strides[axis] for axis in moved]
        for outer, inner in pairwise(map(moved.index, a.ranked)):
            if outer > inner:
                current().require_all([strides[outer] != sign * strides[inner] for sign in (1, -1)])
    term = Term(a, tuple(Along(moved.index(axis)) for axis in range(a.ndim)))
    return viewed(term, shape, order, a.is_dense, np.transpose, tuple(moved))


@defines("transpose")
def transpose_method(a: Any, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@defines(np.swapaxes, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    axes, i, j = list(range(array(a).ndim)), axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    axes[i], axes[j] = j, i
    return transpose(a, tuple(axes))


@defines(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    expect(array(x).ndim > 1)
    return swapaxes(x, -1, -2)


@defines(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    axes = list(range(array(a).ndim))
    axes.insert(axis_of(destination, a.ndim), axes.pop(axis_of(source, a.ndim)))
    return transpose(a, tuple(axes))


@defines(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    return array(a)[along(axis_of(axis, a.ndim + 1), None)]


@defines(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    flipped = axes_of(axis, array(m).ndim)
    return m[tuple(slice(None, None, -1) if each in flipped else ALL for each in range(m.ndim))]


@defines(np.reshape)
def reshape(a: Any, /, shape: Any) -> Array:
    """Whether another layout gives a view or a copy depends on its sizes, so NumPy decides."""
    cx, lengths = current(), sizes(shape)
    expect(array(a).is_dense and a.is_in_c_order and 0 < len(lengths) <= MOST_AXES, "this layout")
    free = [axis for axis, length in enumerate(lengths) if same(length, -1)]
    rest = product(checked([length for axis, length in enumerate(lengths) if axis not in free[:1]]))
    if free:
        cx.require(rest > 0)
        lengths[free[0]] = a.size if same(rest, 1) else known(a.size // rest)
    require_equal(product(lengths), a.size)
    order = range(len(lengths))
    return view(stored(a), lengths, dense_strides(lengths, a.dtype, order), order, is_dense=True)


@defines("reshape")
def reshape_method(a: Any, first: Any, /, *more: Any) -> Array:
    return reshape(a, (first, *more) if more else first)


@defines(np.ravel, "ravel")
def ravel(a: Any) -> Array:
    return reshape(a, -1)


@defines("flatten")
def flatten(a: Any) -> Any:
    return apply(np.copy, ravel(a))


@defines(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    expect(isinstance(array, Array))
    lengths = checked(sizes(shape))
    require_stretches(array.shape, lengths)
    new = len(lengths) - stored(array).ndim
    strides = [0] * new + [
        0 if same(length, 1) else stride for length, stride in zip(array.shape, array.place.strides)
    ]
    result = view(
        array, lengths, strides, completed([axis + new for axis in array.order], len(lengths)), False
    )
    result.is_writeable = False
    return result


@defines(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    """Only of a vector, since the order of the axes in memory is otherwise not fixed."""
    (window, *more), length = sizes(window_shape), array(x).shape[0]
    expect(x.ndim == 1 and not more and constant(axis) in (None, 0, -1))
    current().require_all([window >= 0, window <= length])
    result = view(stored(x), [length - window + 1, window], x.place.strides * 2, (0, 1), is_dense=False)
    result.is_writeable = False
    return result


@defines(np.diagonal, "diagonal")
def diagonal(a: Any) -> Array:
    expect(stored(array(a)).ndim == 2)
    result = view(a, [smaller(*a.shape)], [a.place.strides[0] + a.place.strides[1]], (0,), is_dense=False)
    result.is_writeable = False
    return result


@defines(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(integer, shape_of(array(a))))


@defines(np.size)
def count(a: Any) -> Any:
    return integer(array(a).size)
