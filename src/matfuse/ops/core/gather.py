"""The gather and the scatter: cells that are read, or written, at indices which are data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps
from matfuse.ir.facts import FLOAT64, Size, broadcast_size
from matfuse.ir.index_maps import LETTERS, word
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.view import OPERAND
from matfuse.ops.signature import Parameter
from matfuse.support.errors import BoundsError
from matfuse.values import Number, Sparse, Tensor, as_dense
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

INDICES = Parameter.of("indices", Tensor)
FEWEST_ADDED_BY_A_PRODUCT = 1 << 18  # cells
WORK_OF_A_SINGLE_CELL = 10  # against one that is copied with its row


class Indexed(Primitive):
    """Takes int64 indices for each of `axes`. They count from 0, or back from -1, and are checked.

    The indices have the rank of `X`, and broadcast with one another and with the other axes of `X`. At each
    position of that common shape they stand for its coordinates on `axes`, as in `np.take_along_axis`.
    """

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def picks_slices(self, index_sizes: Sequence[Size]) -> bool:
        """Whether whole rows, columns or planes are picked, by a list along the one axis."""
        return all(size == 1 for axis, size in enumerate(index_sizes) if (axis,) != self.axes)

    def _coordinates(self, shape: tuple[int, ...], indices: Sequence[Tensor]) -> tuple[Cells, ...]:
        given = {axis: checked(as_dense(index), shape[axis]) for axis, index in zip(self.axes, indices)}
        return tuple(
            given[axis] if axis in given else np.arange(size).reshape(-1, *[1] * (len(shape) - axis - 1))
            for axis, size in enumerate(shape)
        )


class Gather(Indexed):
    """`Gather(axes)(X, *indices)`. Whole rows or columns of a sparse matrix stay sparse."""

    name = "gather"
    parameters = (OPERAND, INDICES)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, *indices = inputs
        others = [1 if axis in self.axes else size for axis, size in enumerate(X.sizes)]
        sizes = tuple(map(broadcast_size, others, *[index.sizes for index in indices]))
        sparse = X.sparse and (self.picks_slices(indices[0].sizes) if indices[0].is_sized else None)
        return Facts.tensor(sizes, X.dtype, sparse, X.density)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        letters = LETTERS[: result.rank]
        return IndexMaps((word(result.rank, whole=self.axes), *[letters] * len(self.axes)), letters)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return result.stored * (1 if self.picks_slices(inputs[1].sizes) else WORK_OF_A_SINGLE_CELL)

    def reference(self, *values: Any) -> Tensor:
        X, *indices = values
        if len(indices) == 1 and self.picks_slices(indices[0].shape):
            return _slices(X, as_dense(indices[0]).reshape(-1), self.axes[0])
        key = np.broadcast_arrays(*self._coordinates(X.shape, indices))
        require_dense(*key[0].shape, dtype=X.dtype)
        if not isinstance(X, Sparse):
            return np.ascontiguousarray(X[key])
        cells = X.scipy()[key[0].flatten(), key[1].flatten()] if key[0].size else []
        return np.array(cells, X.dtype).reshape(key[0].shape)


class Scatter(Indexed):
    """`Scatter(axes, adds)(X, cells, *indices)`: stores `cells` at, or adds them to, what a gather reads.

    `cells` is a scalar, or broadcasts to the gather's shape. Of several stores to one cell the last stays.
    """

    parameters = (OPERAND, Parameter.of("cells", Tensor | Number), INDICES)

    def __init__(self, axes: tuple[int, ...], adds: bool) -> None:
        self.axes, self.adds, self.name = axes, adds, "scatter_add" if adds else "scatter"

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, written = inputs[0], max([facts.cells for facts in inputs[1:]])
        return Facts.tensor(X.sizes, X.dtype, X.sparse, X.density + written / max(X.cells, 1))

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        letters = word(result.rank, whole=self.axes)
        return IndexMaps(tuple([letters[: facts.rank] for facts in inputs]), letters)

    def reference(self, *values: Any) -> Tensor:
        X, cells, *indices = values
        if not isinstance(X, Sparse):
            return self.overwrite(X.copy(), cells, *indices)
        at, new = self._flat(X, cells, indices)
        at, new = np.append(X.positions(), at), np.append(X.data, new)
        if self.adds:
            return Sparse.from_cells(X.shape, at // X.shape[1], at % X.shape[1], new, X.dtype)
        distinct, last = np.unique(at[::-1], return_index=True)
        return Sparse.from_positions(X.shape, distinct, new[::-1][last], X.dtype)

    def bind_in_place(self) -> Callable[..., Any]:
        return self.overwrite

    def overwrite(self, X: Cells, cells: Any, *indices: Tensor) -> Cells:
        if self._adds_many_rows(X, cells, indices[0]):
            return _with_rows_added(X, cells, checked(as_dense(indices[0]).reshape(-1), len(X)))
        at, new = self._flat(X, cells, indices)
        if not self.adds:
            X.put(at, new)
            return X
        with np.errstate(all="ignore"):
            if X.dtype == FLOAT64 and len(at) >= X.size:  # faster, but it makes a second `X`
                X += np.bincount(at, new, X.size).reshape(X.shape)
            else:
                np.add.at(X.reshape(-1), at, new)
        return X

    def _adds_many_rows(self, X: Cells, cells: Any, index: Tensor) -> bool:
        is_of_rows = (
            self.adds and self.axes == (0,) and self.picks_slices(index.shape) and X.dtype.kind == "f"
        )
        is_whole = type(cells) is np.ndarray and cells.shape == (index.shape[0], *X.shape[1:])
        return (
            is_of_rows and is_whole and cells.size >= max(X.size, FEWEST_ADDED_BY_A_PRODUCT, 2 * len(cells))
        )

    def _flat(self, X: Tensor, cells: Any, indices: Sequence[Tensor]) -> tuple[Cells, Cells]:
        """The place of each write in C order, and its value."""
        key = self._coordinates(X.shape, indices)
        at = sum(index * math.prod(X.shape[axis + 1 :]) for axis, index in enumerate(key))
        at, new = np.broadcast_arrays(at, np.asarray(as_dense(cells), X.dtype))
        return at.flatten(), new.flatten()


def _with_rows_added(X: Cells, rows: Cells, at: Cells) -> Cells:
    """By a product with a matrix of indicators, which needs no index for each cell."""
    import scipy.sparse

    indicators = scipy.sparse.csc_array(
        (np.ones(len(at), X.dtype), at, np.arange(len(at) + 1)), (len(X), len(at))
    )
    with np.errstate(all="ignore"):
        X += (indicators @ rows.reshape(len(at), -1)).reshape(X.shape)
    return X


def checked(indices: Cells, size: int) -> Cells:
    """Counted from 0."""
    low, high = (indices.min(), indices.max()) if indices.size else (0, -1)
    if low < -size or high >= size:
        raise out_of_bounds(high if high >= size else low, size)
    return np.where(indices < 0, indices + size, indices) if low < 0 else indices


def out_of_bounds(index: int, size: int) -> BoundsError:
    return BoundsError(f"index {index} is out of bounds for an axis of size {size}")


def _slices(X: Tensor, indices: Cells, axis: int) -> Tensor:
    at = checked(indices, X.shape[axis])
    if isinstance(X, Sparse):
        return Sparse.from_scipy(X.scipy()[:, at] if axis else X.scipy()[at], X.dtype)
    require_dense(*X.shape[:axis], len(at), *X.shape[axis + 1 :], dtype=X.dtype)
    return X.take(at, axis)
