"""What the key of `a[key]` picks along each axis."""

from __future__ import annotations

import math
from operator import index
from typing import Any, NamedTuple

import numpy as np

from matfuse.frontends.numpy.errors import IndexKindError
from matfuse.frontends.numpy.layout import Shape, padded
from matfuse.frontends.numpy.maps import common_shape, detached
from matfuse.frontends.numpy.nodes import Recorded, apply
from matfuse.frontends.numpy.python_numbers import python_int
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import Tensor, as_tensor
from matfuse.ir.facts import BOOL, INT64
from matfuse.ops.core.call import ScalarCall
from matfuse.ops.core.gather import out_of_bounds
from matfuse.support.errors import BoundsError, Error, KindError

MASK_HINT = "np.where(mask, X, 0) keeps the shape; or find the indices outside `jit`, and pass them in"


class Run(NamedTuple):
    """Evenly spaced places along an axis, all of which exist."""

    start: int | Recorded
    step: int
    size: int

    def is_all_of(self, size: int) -> bool:
        return isinstance(self.start, int) and self == (0, 1, size)


class Selection(NamedTuple):
    """The result is what each axis's pick gives, with the axes put in `order`, reshaped to `shape`.

    Index arrays that are `crossed`, like those of `np.ix_` or one alone, each pick along their own axis.
    Others pick cell by cell, and their common shape is laid along the first of their axes.
    """

    runs: dict[int, Run]
    arrays: dict[int, Tensor]
    are_crossed: bool
    counts: Shape  # the size of the pick along each axis
    order: list[int]
    shape: Shape
    sources: list[int | None]  # if there are only runs, the axis that each of the result's comes from


class Masked(NamedTuple):
    """The places where a mask holds, along an axis that must have its size."""

    places: Any
    size: int


def select(shape: Shape, key: Any) -> Selection:
    items = [part for item in (key if isinstance(key, tuple) else (key,)) for part in _items(item)]
    missing = len(shape) - sum(item is not None and item is not ... for item in items)
    if missing < 0 or sum(item is ... for item in items) > 1:
        raise BoundsError(f"too many indices for an array of shape {shape}")
    picks: list[Run | Tensor] = []
    sources: list[int | None] = []
    # Where the common shape of the ints and arrays goes: in their place, or first if they are not neighbours.
    place, last = 0, None
    for position, item in enumerate(items if any(item is ... for item in items) else [*items, ...]):
        if item is None:
            sources.append(None)
        elif item is ... or isinstance(item, slice):
            for part in [slice(None)] * missing if item is ... else [item]:
                sources.append(len(picks))
                picks.append(_run(part, shape[len(picks)]))
        else:
            picks.append(_pointed(item, shape[len(picks)], len(picks)))
            place, last = len(sources) if last is None else place if last == position - 1 else 0, position
    runs = {axis: pick for axis, pick in enumerate(picks) if isinstance(pick, Run)}
    arrays = {axis: pick for axis, pick in enumerate(picks) if isinstance(pick, Tensor)}
    try:
        common = common_shape(*[array.shape for array in arrays.values()])
    except Error as error:
        raise BoundsError(f"as indices, {error.message}") from None
    varying = [
        at for a in arrays.values() for at, size in enumerate(padded(a.shape, len(common))) if size != 1
    ]
    are_crossed, counts = varying == sorted(set(varying)), [pick.size for pick in picks]
    for number, axis in enumerate(() if are_crossed else arrays):
        counts[axis] = 1 if number else math.prod(common)
    order = [*arrays, *runs] if place == 0 else list(range(len(shape)))
    sizes = [1 if axis is None else counts[axis] for axis in sources]
    sizes[place:place] = common
    return Selection(runs, arrays, are_crossed, tuple(counts), order, tuple(sizes), sources)


def nonzero(a: Tensor) -> tuple[np.ndarray[Any, Any], ...]:
    """How many there are decides a shape, so they are found at once."""
    value = recorder.get().value_of(
        detached(a).node, a.form, "counting the cells that a mask selects", MASK_HINT
    )
    return tuple(value.nonzero())


def _items(item: Any) -> list[Any]:
    """One part of a key, as one item for each axis that it indexes."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return [item]
    array = as_tensor(item)
    if array.dtype == BOOL and array.shape:
        return list(map(Masked, nonzero(array), array.shape))
    if array.dtype.kind not in "iu" and array.size:
        raise IndexKindError(f"an index must be an integer, a slice or an array of them, not {array.dtype}")
    if isinstance(item, Tensor) or array.node.trace:
        return [array]
    return [np.array(item, INT64, copy=recorder.get().copies_indices or None) if array.shape else index(item)]


def _pointed(item: Any, size: int, axis: int) -> Run | Tensor:
    if isinstance(item, Tensor):
        return item.__copy__() if item.shape else Run(apply(POSITION, python_int(item), size), 1, 1)
    if isinstance(item, Masked):
        if item.size != size:
            raise BoundsError(f"a mask of size {item.size} does not match axis {axis}, of size {size}")
        return as_tensor(item.places)
    for extreme in (np.max(item), np.min(item)) if np.size(item) else ():
        if not -size <= extreme < size:
            raise BoundsError(f"index {extreme} is out of bounds for axis {axis}, of size {size}")
    return Run(item % size, 1, 1) if isinstance(item, int) else as_tensor(item)


def _run(part: slice, size: int) -> Run:
    start = part.start
    if isinstance(start, Tensor) and start.dtype.kind in "iu" and start.node.trace and part.step is None:
        # Only the length need be fixed, so a window that moves is traced once.
        stop = (
            python_int(part.stop) if isinstance(part.stop, Tensor) else _indices(slice(part.stop), size).stop
        )
        count = index(Tensor(apply(WINDOW_LENGTH, python_int(start), stop, size), (), INT64))
        return Run(apply(WINDOW_START, python_int(start), size) if 0 < count < size else 0, 1, count)
    places = _indices(part, size)
    return Run(places.start if places else 0, places.step if len(places) > 1 else 1, len(places))


def _indices(part: slice, size: int) -> range:
    try:
        return range(*part.indices(size))
    except (ValueError, TypeError) as refusal:
        if isinstance(refusal, Error):
            raise
        raise KindError(str(refusal)) from None


def position(index: int, size: int) -> int:
    if not -size <= index < size:
        raise out_of_bounds(index, size)
    return index % size


def window_start(start: int, size: int) -> int:
    return range(size)[start:].start


def window_length(start: int, stop: int, size: int) -> np.int64:
    return np.int64(len(range(size)[start:stop]))


POSITION, WINDOW_START = ScalarCall(position, int), ScalarCall(window_start, int)
WINDOW_LENGTH = ScalarCall(window_length, np.int64)
