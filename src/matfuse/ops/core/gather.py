"""Operators on whole arrays that NumPy has and DML lacks. Their indices count from 0, or back from -1."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matfuse.ir import Builder, Facts, IndexMaps, Node, Operator
from matfuse.ops.checks import FactorisationError
from matfuse.ops.core.arithmetic import EQUAL, IF_ELSE, IS_NAN, OR
from matfuse.ops.core.reduce import ROW_MAXS, ROW_MINS
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.support.errors import ArgumentError, BoundsError
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

WIDEST_FUSED_ARGMAX = 256


def _checked(indices: Dense, size: int) -> Indices:
    whole = indices.astype(np.int64)
    low, high = (whole.min(), whole.max()) if whole.size else (0, -1)
    if low < -size or high >= size:
        raise BoundsError(
            f"index {high if high >= size else low} is out of bounds for an axis of size {size}"
        )
    return np.where(whole < 0, whole + size, whole) if low < 0 else whole


@operator(facts=lambda start, step, count: Facts.matrix(count.value, 1), distributed="sources.arange")
def ARANGE(start: int, step: int, count: int) -> Dense:
    """A column of evenly spaced whole numbers."""
    return np.arange(start, start + step * count, step, dtype=np.float64).reshape(-1, 1)


def _take_facts(X: Facts, indices: Facts, axis: Facts) -> Facts:
    rows, cols = (X.rows, indices.rows) if axis.value else (indices.rows, X.cols)
    return Facts.matrix(rows, cols, X.sparse, X.density)


@operator(facts=_take_facts, work=lambda result, *_: result.stored)
def TAKE(X: Matrix, indices: Dense, axis: int) -> Matrix:
    """The rows (axis 0) or columns (axis 1) that a column of indices names."""
    at = _checked(indices[:, 0], X.shape[axis])
    if isinstance(X, Sparse):
        return Sparse.from_scipy(X.scipy()[:, at] if axis else X.scipy()[at])
    require_dense(len(at), X.shape[1 - axis])
    return X.take(at, axis)


def _stride_facts(X: Facts, start: Facts, step: Facts, count: Facts, axis: Facts) -> Facts:
    return _take_facts(X, Facts.matrix(count.value, 1), axis)


@operator(facts=_stride_facts, work=lambda result, *_: result.stored)
def STRIDE(X: Matrix, start: int, step: int, count: int, axis: int) -> Matrix:
    """`count` evenly spaced rows (axis 0) or columns (axis 1), all of which exist."""
    if isinstance(X, Sparse):
        taken: Matrix = TAKE(X, ARANGE(start, step, count), axis)
        return taken
    return (X[:, start::step][:, :count] if axis else X[start::step][:count]).copy()


def _gather_facts(X: Facts, rows: Facts, cols: Facts) -> Facts:
    return Facts.matrix(
        cols.rows if rows.rows == 1 else rows.rows, cols.cols if rows.cols == 1 else rows.cols
    )


@operator(facts=_gather_facts, work=lambda result, *_: 10 * result.cells)
def GATHER(X: Matrix, rows: Dense, cols: Dense) -> Dense:
    """The cell at each pair of indices, which broadcast together."""
    i, j = np.broadcast_arrays(_checked(rows, X.shape[0]), _checked(cols, X.shape[1]))
    if not isinstance(X, Sparse):
        return np.ascontiguousarray(X[i, j])
    return np.array(X.scipy()[i.flatten(), j.flatten()] if i.size else [], np.float64).reshape(i.shape)


@operator(facts=lambda X, *_: Facts.matrix(X.rows, X.cols, X.sparse, X.density))
def SCATTER(X: Matrix, rows: Dense, cols: Dense, cells: Dense, adds: bool) -> Matrix:
    """`X` with `cells` stored at, or added to, each pair of indices. Of several stores the last stays."""
    i, j, values = np.broadcast_arrays(_checked(rows, X.shape[0]), _checked(cols, X.shape[1]), cells)
    at, values = (i * X.shape[1] + j).ravel(), values.ravel()
    if not isinstance(X, Sparse):
        if adds:
            return X + np.bincount(at, values, X.size).reshape(X.shape)
        result = X.copy()
        result.put(at, values)
        return result
    at, values = np.append(X.positions(), at), np.append(X.data, values)
    if adds:
        return Sparse.from_cells(X.shape, at // X.shape[1], at % X.shape[1], values)
    distinct, last = np.unique(at[::-1], return_index=True)
    return Sparse.from_positions(X.shape, distinct, values[::-1][last])


def _fusable_argmax(build: Builder, X: Node) -> Node | None:
    width = X.shape[1]
    if X.facts.sparse or not 0 < width <= WIDEST_FUSED_ARGMAX:
        return None
    columns = build.add(TRANSPOSE, build.add(ARANGE, *map(build.literal, (0, 1, width))))
    wins = build.add(OR, build.add(EQUAL, X, build.add(ROW_MAXS, X)), build.add(IS_NAN, X))
    return build.add(ROW_MINS, build.add(IF_ELSE, wins, columns, build.literal(float(width))))


@operator(
    facts=lambda X: Facts.matrix(X.rows, 1), expand=_fusable_argmax, index_maps=IndexMaps(("i_",), "i_")
)
def ROW_ARGMAX(X: Matrix) -> Dense:
    """The column of each row's first NaN or, if it has none, of its first maximum."""
    if not isinstance(X, Sparse):
        return np.asarray(X.argmax(axis=1, keepdims=True), np.float64)
    rows, largest = X.row_of_each(), ROW_MAXS.compute(X)[:, 0]
    first = np.full(X.shape[0], X.shape[1], np.int64)
    wins = (X.data == largest[rows]) | np.isnan(X.data)
    np.minimum.at(first, rows[wins], X.indices[wins])
    # A row's first zero comes just after the cells that are stored without a gap from column 0.
    gapless = X.indices == np.arange(X.nnz) - X.indptr[rows]
    first_zero = np.bincount(rows[gapless], minlength=X.shape[0])
    return np.where(largest == 0, first_zero, first).astype(np.float64).reshape(-1, 1)


@dataclass(frozen=True, repr=False)
class NumpyCall(Operator):
    """A NumPy function that is left to NumPy, on dense operands. A vector comes and goes as a column."""

    function: Callable[..., Any]
    ndims: tuple[int, ...]  # of the operands
    options: tuple[tuple[str, Any], ...]
    shapes: tuple[tuple[int, ...], ...]  # of the results

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function.__name__

    def facts(self, *inputs: Facts) -> Facts:
        parts = [
            Facts.matrix(shape[0], (*shape, 1)[1]) if shape else Facts.scalar(float) for shape in self.shapes
        ]
        return parts[0] if len(parts) == 1 else Facts.several(*parts)

    def reference(self, *values: Value) -> Value:
        operands = [
            as_dense(value)[:, 0] if ndim == 1 else as_dense(value) for value, ndim in zip(values, self.ndims)
        ]
        try:
            with np.errstate(all="ignore"):
                results = self.function(*operands, **dict(self.options))
        except ValueError as refusal:
            kind = FactorisationError if isinstance(refusal, np.linalg.LinAlgError) else ArgumentError
            raise kind(f"`{self.name}` failed: {refusal}") from None
        parts = tuple(
            np.ascontiguousarray(result, np.float64).reshape((*shape, 1)[:2])
            if shape
            else float(result.item())
            for result, shape in zip(results if len(self.shapes) > 1 else [results], self.shapes)
        )
        return parts[0] if len(parts) == 1 else parts
