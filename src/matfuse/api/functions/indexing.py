"""Reading and writing `a[key]`."""

from __future__ import annotations

from operator import index
from typing import Any, NamedTuple

import numpy as np

from matfuse.api.array import Array, View, as_array
from matfuse.api.errors import IndexKindError
from matfuse.api.exchange import BOOL, FLOAT, INT, Shape, plane, require_dimensions
from matfuse.api.functions.cells import common_shape, where
from matfuse.api.functions.dispatch import implements, one_axis, unsupported
from matfuse.api.functions.masks import Selected
from matfuse.api.functions.shapes import along, arange, broadcast_to, ravel, reshaped
from matfuse.api.terms import Term, active_trace, apply
from matfuse.frontends.dml.builtins.indexing import INDEX, LEFT_INDEX
from matfuse.ops.core.gather import GATHER, SCATTER, STRIDE, TAKE
from matfuse.support.errors import BoundsError, KindError
from matfuse.values import Sparse

MASK_HINT = "np.where(mask, X, 0) keeps the shape; or find the indices outside `jit`, and pass them in"


class Run(NamedTuple):
    """Evenly spaced places along an axis."""

    start: int | Array  # may follow from a traced function's arguments
    step: int
    size: int

    @property
    def is_contiguous(self) -> bool:
        return self.size == 1 or (self.size > 1 and self.step == 1)

    def places(self) -> Array:
        if isinstance(self.start, Array):
            return self.start + arange(0, self.step, self.size)  # type: ignore[no-any-return]
        return arange(self.start, self.step, self.size)

    def bounds(self) -> tuple[Any, Any]:
        """The first and last place, as `INDEX` counts them."""
        first, last = self.start + 1, self.start + self.size
        return (first._term, last._term) if isinstance(first, Array) else (first, last)  # type: ignore[union-attr]


Pick = Run | Array


class Selection(NamedTuple):
    """What a key takes from the rows and the columns of the matrix that holds an array."""

    rows: Pick
    cols: Pick
    shape: Shape

    @property
    def is_rectangle(self) -> bool:
        """Whether it is every pair of its rows and columns, and not just pairs that correspond."""
        if isinstance(self.rows, Run) or isinstance(self.cols, Run):
            return True
        rows, cols = (1, 1, *self.rows.shape)[-2:], (1, 1, *self.cols.shape)[-2:]
        return rows[1] == cols[0] == 1 or 1 in (self.rows.size, self.cols.size)

    @property
    def plane(self) -> tuple[int, int]:
        """The sizes of the matrix that it gives."""
        if self.is_rectangle:
            return self.rows.size, self.cols.size
        return plane(common_shape(self.rows.shape, self.cols.shape))  # type: ignore[union-attr]

    def pairs(self) -> tuple[Term, Term]:
        """Row and column indices that broadcast to `plane`."""
        rows, cols = (pick.places() if isinstance(pick, Run) else pick for pick in (self.rows, self.cols))
        if self.is_rectangle:
            return reshaped(rows, (rows.size, 1))._term, reshaped(cols, (1, cols.size))._term
        if rows.ndim != cols.ndim:
            rows, cols = (reshaped(pick, (1, *pick.shape)[-2:]) for pick in (rows, cols))
        return rows._term, cols._term


def read(array: Array, key: Any) -> Any:
    mask = _as_mask(array, key)
    if mask is not None and mask._term.trace:
        return Selected(array.__copy__(), mask.__copy__())
    selection = select(array.shape, key)
    if isinstance(selection.rows, Run) and isinstance(selection.cols, Run):
        runs = [run for run, size in zip((selection.rows, selection.cols), array._plane) if size != 1]
        strides = tuple(run.step * stride for run, stride in zip(runs, array._strides) if run.size != 1)
        return array._view(
            View(
                lambda base: _taken(base, selection),
                lambda base, value: _put(base, selection, value),
                strides,
            )
        )
    return _taken(array, selection)


def write(array: Array, key: Any, value: Any) -> None:
    mask = _as_mask(array, key)
    if mask is not None and (
        mask._term.trace or (not isinstance(value, Selected) and as_array(value).size == 1)
    ):
        cells = Selected(array, mask).spread(value).astype(array.dtype)
        mask = mask[:, None] if mask.ndim < array.ndim else mask
        return array._assign(reshaped(where(mask, cells, array), array.shape))
    _put(array, select(array.shape, key), as_array(value).astype(array.dtype))


def _as_mask(array: Array, key: Any) -> Array | None:
    """The key, if it is a mask of the array's cells or rows. Those can be used without being counted."""
    match key:
        case tuple([rows, slice(start=None, stop=None, step=None)]):
            key = rows
    is_mask = (isinstance(key, Array | np.ndarray) or Sparse.is_scipy(key)) and key.dtype == bool
    return as_array(key) if is_mask and key.ndim and key.shape == array.shape[: key.ndim] else None


def _taken(array: Array, selection: Selection) -> Array:
    term = array._matrix
    if selection.is_rectangle:
        picks = (selection.rows, selection.cols)
        bounds = [_bounds(pick, size) for pick, size in zip(picks, array._plane)]
        if any(pair and pair[0] is not None for pair in bounds):
            term = apply(INDEX, term, *(bounds[0] or (None, None)), *(bounds[1] or (None, None)))
        for axis, pick in enumerate(picks):
            if isinstance(pick, Array):
                term = apply(TAKE, term, ravel(pick)._term, axis)
            elif bounds[axis] is None:
                start = 0 if isinstance(pick.start, Array) else pick.start  # a moving window here is empty
                term = apply(STRIDE, term, start, pick.step, pick.size, axis)
    else:
        term = apply(GATHER, term, *selection.pairs())
    sparse = array._form.sparse and selection.is_rectangle
    return reshaped(Array(term, selection.plane, array.dtype, sparse), selection.shape)


def _put(array: Array, selection: Selection, value: Array, adds: bool = False) -> None:
    if value.ndim > len(selection.shape) and value.shape[0] == 1:
        value = reshaped(value, value.shape[1:] if selection.shape else ())
    bounds = [_bounds(pick, size) for pick, size in zip((selection.rows, selection.cols), array._plane)]
    by_pairs = adds or bounds[0] is None or bounds[1] is None
    if value.shape or not by_pairs:
        value = reshaped(broadcast_to(value, selection.shape), selection.plane)
    if by_pairs or bounds[0] is None or bounds[1] is None:
        term = apply(SCATTER, array._matrix, *selection.pairs(), value._matrix, adds)
    elif selection.plane == array._plane:
        term = value._term
    else:
        term = apply(LEFT_INDEX, array._term, value._term, *bounds[0], *bounds[1])
    array._assign(reshaped(Array(term, array._plane, array.dtype), array.shape))


def _bounds(pick: Pick, size: int) -> tuple[Any, Any] | None:
    """What `INDEX` needs to take these places, if it can."""
    if isinstance(pick, Array):
        return None
    if pick.size == size and (pick.step == 1 or size <= 1):
        return None, None
    return pick.bounds() if pick.is_contiguous else None


def select(shape: Shape, key: Any) -> Selection:
    items = [part for item in (key if isinstance(key, tuple) else (key,)) for part in _items(item)]
    missing = len(shape) - sum(item is not None and item is not ... for item in items)
    if missing < 0 or sum(item is ... for item in items) > 1:
        raise BoundsError(f"too many indices for an array of shape {shape}")
    picks: list[Pick] = []
    sizes: list[int] = []
    pointed: list[Shape] = []  # the shapes of the ints and arrays, which broadcast together
    place, last = 0, -1  # where those go among the sizes, and the last of them among the items
    for position, item in enumerate(items if any(item is ... for item in items) else [*items, ...]):
        if item is None:
            sizes.append(1)
        elif item is ... or isinstance(item, slice):
            for part in [slice(None)] * missing if item is ... else [item]:
                picks.append(_run(part, shape[len(picks)]))
                sizes.append(picks[-1].size)
        else:
            picks.append(_pointed(item, shape[len(picks)], len(picks)))
            place, last = len(sizes) if not pointed else place if last == position - 1 else 0, position
            pointed.append(picks[-1].shape if isinstance(picks[-1], Array) else ())
    sizes[place:place] = common_shape(*pointed)
    require_dimensions(tuple(sizes))
    rows, cols, *_ = *picks, Run(0, 1, 1), Run(0, 1, 1)
    return Selection(rows, cols, tuple(sizes))


class Masked(NamedTuple):
    """The places where a mask holds, along an axis that must have its size."""

    places: Any
    size: int


def _items(item: Any) -> list[Any]:
    """One part of a key, as one item for each axis that it indexes."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return [item]
    array = as_array(item)
    if array.dtype is BOOL and array.shape:
        return list(map(Masked, nonzero(array), array.shape))
    if array.dtype is not INT and array.size:
        raise IndexKindError(f"an index must be an integer, a slice or an array of them, not {array.dtype}")
    if isinstance(item, Array) or array._term.trace:
        return [array]
    # A lazy array keeps the indices as they are now; a traced function sees them as they are at each call.
    return [
        np.array(item, np.int64, copy=None if active_trace.get() else True) if array.shape else index(item)
    ]


def _pointed(item: Any, size: int, axis: int) -> Pick:
    if isinstance(item, Array):
        return item.__copy__()
    if isinstance(item, Masked):
        if item.size != size:
            raise BoundsError(f"a mask of size {item.size} does not match axis {axis}, of size {size}")
        return as_array(item.places)
    for extreme in (np.max(item), np.min(item)) if np.size(item) else ():
        if not -size <= extreme < size:
            raise BoundsError(f"index {extreme} is out of bounds for axis {axis}, of size {size}")
    return Run(item % size, 1, 1) if isinstance(item, int) else as_array(item)


def _run(part: slice, size: int) -> Run:
    if (
        isinstance(part.start, Array)
        and part.start.dtype is INT
        and part.step is None
        and part.start._term.trace
    ):
        # Only the length need be fixed, so a window that moves is traced once.
        start, stop = (
            _clamped(bound, size) for bound in (part.start, size if part.stop is None else part.stop)
        )
        return Run(start, 1, index(np.maximum(stop - start, 0)))
    try:
        places = range(*part.indices(size))
    except (ValueError, TypeError) as refusal:
        if hasattr(refusal, "span"):
            raise
        raise KindError(str(refusal)) from None
    return Run(places.start, places.step, len(places))


def _clamped(bound: Any, size: int) -> Any:
    bound = as_array(bound)
    return np.clip(where(bound < 0, bound + size, bound), 0, size)


@implements(np.nonzero)
def nonzero(a: Array) -> tuple[np.ndarray[Any, Any], ...]:
    """How many there are decides a shape, so they are found at once."""
    return a._value("counting the cells that a mask selects", MASK_HINT).nonzero()  # type: ignore[no-any-return]


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Array:
    return ravel(as_array(a))[indices] if axis is None else along(as_array(a), axis, indices)


def _along_axis_key(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if arr.ndim == 1:
        return (indices,)
    if one_axis(axis, 2) == 1:
        return arange(0, 1, arr.shape[0])[:, None], indices
    return indices, arange(0, 1, arr.shape[1])[None, :]


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    return take(arr, indices) if axis is None else as_array(arr)[_along_axis_key(arr, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    _writable("put_along_axis", arr)[_along_axis_key(arr, indices, axis)] = values


@implements("add.at")
def add_at(a: Any, indices: Any, b: Any) -> None:
    target = _writable("add.at", a)
    _put(target, select(target.shape, indices), as_array(b), adds=True)


@implements("subtract.at")
def subtract_at(a: Any, indices: Any, b: Any) -> None:
    add_at(a, indices, -as_array(b))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    """Under `jit` no size can depend on the data: it is `minlength`, and a larger value is an error."""
    x, size = as_array(x), index(minlength)
    if x.ndim != 1 or x.dtype is FLOAT:
        raise KindError("`bincount` needs a vector of integers")
    if x.size and not (x._term.trace and size):
        size = max(size, 1 + int(x.max()._value("the size of `bincount`'s result", "give `minlength`")))
    counts = broadcast_to(as_array(0 if weights is None else 0.0), (size,))
    add_at(counts, where(x < 0, x - size, x), 1 if weights is None else weights)  # negatives must not wrap
    return counts


def _writable(name: str, target: Any) -> Array:
    if not isinstance(target, Array):
        raise unsupported(
            f"{name}` into an `ndarray", "start from np.zeros_like(X, shape=...), which is traced"
        )
    return target
