"""Joining, splitting, repeating and reordering along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.indexing import along
from matfuse.frontends.numpy.definitions.shapes import (
    at_least,
    at_least_3d,
    expand_dims,
    ravel,
    reshaped,
    sizes_from,
)
from matfuse.frontends.numpy.dispatch import define_each, defines, one_axis, several_axes
from matfuse.frontends.numpy.layout import Layout
from matfuse.frontends.numpy.maps import common_dtype, converted, holding_dtype
from matfuse.frontends.numpy.nodes import apply
from matfuse.frontends.numpy.tensor import Tensor, as_tensor
from matfuse.ops.core.concat import Concat
from matfuse.support.errors import ShapeError


@defines(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    parts = [as_tensor(array) if axis is not None else ravel(as_tensor(array)) for array in arrays]
    place = one_axis(axis or 0, parts[0].ndim)
    if len({(part.ndim, part.shape[:place], part.shape[place + 1 :]) for part in parts}) > 1:
        listed = ", ".join(str(part.shape) for part in parts)
        raise ShapeError(f"cannot join shapes {listed} along axis {place}")
    shape = (*parts[0].shape[:place], sum(part.shape[place] for part in parts), *parts[0].shape[place + 1 :])
    dtype, sparse = common_dtype(*parts), any(part.is_sparse for part in parts)
    parts = [converted(part, dtype) for part in [part for part in parts if part.shape[place]] or parts[:1]]
    layout, working = Layout(shape), holding_dtype(parts, dtype)
    nodes = [part.laid(layout, working) for part in parts]
    node = apply(Concat(*layout.places([place])), *nodes) if len(nodes) > 1 else nodes[0]
    return Tensor(node, shape, dtype, sparse)


@defines(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(as_tensor(array), axis) for array in arrays], axis)


@defines(np.hstack)
def hstack(tup: Sequence[Any]) -> Tensor:
    parts = [at_least(1, array) for array in tup]
    return concatenate(parts, int(parts[0].ndim > 1))


@defines(np.vstack)
def vstack(tup: Sequence[Any]) -> Tensor:
    return concatenate([at_least(2, array) for array in tup])


@defines(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Tensor:
    return concatenate([a if a.ndim > 1 else reshaped(a, (a.size, 1)) for a in map(as_tensor, tup)], 1)


@defines(np.block)
def block(arrays: Any) -> Tensor:
    """The innermost lists are joined along the last axis, those around them along the one before."""

    def joined(item: Any) -> tuple[Tensor, int]:
        if not isinstance(item, list):
            return as_tensor(item).__copy__(), 0
        parts, depths = zip(*map(joined, item))
        depth = 1 + max(depths)
        ndim = max(depth, *[part.ndim for part in parts])
        return concatenate([at_least(ndim, part) for part in parts], -depth), depth

    return joined(arrays)[0]


def _reordering(function: Any) -> Callable[..., Tensor]:
    """A function that only picks places along an axis, which NumPy works out from their numbers."""

    def reorder(a: Tensor, amount: Any, axis: int | None = None) -> Tensor:
        amount = (
            np.asarray(amount) if np.ndim(amount) else amount if isinstance(amount, slice) else index(amount)
        )
        if axis is not None and a.shape:
            return along(a, axis, function(np.arange(a.shape[one_axis(axis, a.ndim)]), amount))
        return ravel(a)[function(np.arange(a.size), amount)]

    return reorder


_roll, _repeat, _delete = map(_reordering, (np.roll, np.repeat, np.delete))


@defines(np.roll)
def roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return reshaped(_roll(a, shift), a.shape)
    a = a.__copy__()
    for amount, place in np.broadcast(sizes_from(shift), sizes_from(axis)):
        a = _roll(a, amount, place)
    return a


@defines(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    counts = sizes_from(reps)
    result = at_least(len(counts), A).__copy__()
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        result = along(result, axis, np.tile(np.arange(result.shape[axis]), count))
    return result


@defines(np.flip)
def flip(m: Tensor, axis: Any = None) -> Tensor:
    axes = range(m.ndim) if axis is None else several_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if place in axes else 1) for place in range(m.ndim))]


def _splitting(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
        places = function(np.arange(ary.shape[one_axis(axis, ary.ndim)]), np.asarray(indices_or_sections))
        return [along(ary, axis, slice(part[0], part[-1] + 1) if len(part) else slice(0)) for part in places]

    return split


@defines(np.diff)
def diff(a: Tensor, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


define_each(
    {
        np.dstack: lambda tup: concatenate([*map(at_least_3d, tup)], 2),
        np.append: lambda arr, values, axis=None: concatenate([arr, values], axis),
        np.repeat: lambda a, repeats, axis=None: _repeat(as_tensor(a), repeats, axis),
        np.delete: lambda arr, obj, axis=None: _delete(as_tensor(arr), obj, axis),
        np.flipud: lambda m: flip(m, 0),
        np.fliplr: lambda m: flip(m, 1),
        np.split: _splitting(np.split),
        np.array_split: _splitting(np.array_split),
    }
)
