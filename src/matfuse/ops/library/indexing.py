"""Reading and replacing a rectangle of a matrix.

Both take four bounds, which count from 1 and include both ends. A single index is the same node twice,
and an omitted one is None twice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ir import Builder, Facts, Kind, Node
from matfuse.ir.facts import known_unequal
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import Parameter, describe, facts_of, truncate
from matfuse.support import settings
from matfuse.support.errors import ArgumentError, BoundsError, KindError, ShapeError
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense, as_sparse, prefers_sparse

SHARE_OF_MEMORY_FOR_WRITING = 1 / 8


class Bound(Parameter):
    def mismatch(self, operator: str, facts: Facts) -> ArgumentError:
        hint = 'removeEmpty(target=X, margin="rows", select=mask) keeps the rows that a mask marks'
        return KindError(
            f"an index must be a number, not {describe(facts)}", hint=hint if facts.is_matrix else None
        )


TARGET = Parameter.of("target", Matrix)
BOUNDS = tuple(Bound.of(name, int | None) for name in ("top", "bottom", "left", "right"))


def to_range(low: Value, high: Value, size: int, what: str) -> tuple[int, int]:
    """Checked bounds along one side, as a Python range."""
    if low is None:
        return 0, size
    if type(low) is not int or type(high) is not int:
        for parameter, bound in zip(BOUNDS, (low, high)):
            if not parameter.fits(facts_of(bound), loosely=True):
                raise parameter.mismatch("[]", facts_of(bound))
        low, high = BOUNDS[0].convert(low), BOUNDS[1].convert(high)
    if not 1 <= low <= high <= size:
        if 1 <= high < low <= size:
            raise BoundsError(f"the {what} range {low}:{high} runs backwards")
        index = f"{what} {low}" if low == high else f"the {what} range {low}:{high}"
        raise BoundsError(
            f"{index} is outside the {size} {what}s that there are",
            label="indices start at 1" if low < 1 else None,
        )
    return low - 1, high


def extent(low: Facts, high: Facts, size: int | None, what: str) -> int | None:
    """How many rows or columns the bounds take, if that is known."""
    if low.kind is Kind.NOTHING:
        return size
    if low.value is None or high.value is None:
        return None
    if size is None:
        return max(truncate(high.value) - truncate(low.value) + 1, 1)
    start, stop = to_range(low.value, high.value, size, what)
    return stop - start


def shares_rows(rows: int, all_rows: int) -> bool:
    """A view keeps all of its matrix alive and bars writes to it, so only long runs of rows are shared."""
    return 4 * rows >= all_rows


class Index(Builtin):
    name = "[]"
    distributed = "rectangles.index"
    reads_part = True
    parameters = (TARGET, *BOUNDS)
    doc = "A rectangle of a matrix: `X[top:bottom, left:right]`."

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, top, bottom, left, right = inputs
        return self._sized(X, extent(top, bottom, X.rows, "row"), extent(left, right, X.cols, "column"))

    def infer(self, *inputs: Node) -> Facts:
        X, top, bottom, left, right = inputs
        facts = super().infer(*inputs)
        rows = 1 if facts.rows is None and top is bottom and not top.is_literal else facts.rows
        cols = 1 if facts.cols is None and left is right and not left.is_literal else facts.cols
        return self._sized(X.facts, rows, cols)

    def expand(self, build: Builder, *inputs: Node) -> Node | None:
        X, *bounds = inputs
        return (
            X if all(bound.is_literal for bound in bounds) and self.infer(*inputs).shape == X.shape else None
        )

    def work(self, result: Facts, *inputs: Facts) -> float:
        X = inputs[0]
        if X.sparse:
            return X.stored * result.shape[0] / max(X.shape[0], 1)
        return 0 if result.cols == X.cols and shares_rows(result.shape[0], X.shape[0]) else result.cells

    def sharing(self, *values: Value) -> Matrix:
        """`reference`, for a matrix that will outlive the result unchanged: whole rows are never copied."""
        return self.reference(*values, outlived=True)

    def reference(self, *values: Value, outlived: bool = False) -> Matrix:
        X, top, bottom, left, right = values
        if type(X) is not np.ndarray:
            self.check_kinds([facts_of(X)])
        r0, r1 = to_range(top, bottom, X.shape[0], "row")
        c0, c1 = to_range(left, right, X.shape[1], "column")
        if isinstance(X, Sparse):
            part = _sparse_columns(X.row_range(r0, r1), c0, c1)
            return part if prefers_sparse(*part.shape, 0) else part.to_dense()
        part_of_dense: Dense = X[r0:r1, c0:c1]
        shares = c1 - c0 == X.shape[1] and (outlived or shares_rows(r1 - r0, X.shape[0]))
        return part_of_dense if shares else part_of_dense.copy()

    @staticmethod
    def _sized(X: Facts, rows: int | None, cols: int | None) -> Facts:
        sparse = X.sparse and (None if rows is None or cols is None else prefers_sparse(rows, cols, 0))
        return Facts.matrix(rows, cols, sparse, X.density)


class LeftIndex(Builtin):
    name = "[]="
    distributed = "rectangles.left_index"
    reads_part = True
    parameters = (TARGET, Parameter.of("value", Matrix | float), *BOUNDS)
    doc = "A matrix with one rectangle replaced: `X[top:bottom, left:right] = value`."

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, value, top, bottom, left, right = inputs
        if value.kind is not Kind.UNKNOWN:
            _check_fit(value, extent(top, bottom, X.rows, "row"), extent(left, right, X.cols, "column"))
        sparse = X.sparse and (None if X.is_opaque else _stays_sparse(*X.shape))
        return Facts.matrix(X.rows, X.cols, sparse, X.density + value.stored / max(X.cells, 1))

    def work(self, result: Facts, *inputs: Facts) -> float:
        return result.stored if result.sparse else inputs[1].cells

    def reference(self, *values: Value) -> Matrix:
        X, value, *bounds = values
        self.check_kinds([facts_of(X)])
        if not isinstance(X, Sparse):
            return self.overwrite(X.copy(), value, *bounds)
        if not _stays_sparse(*X.shape):
            return self.overwrite(X.to_dense(), value, *bounds)
        (r0, r1), (c0, c1) = self._place(X, value, *bounds)
        cells = np.array([[float(value)]]) if isinstance(value, int | float) else value
        return _sparse_replace(X, as_sparse(cells), r0, r1, c0, c1)

    def bind_in_place(self) -> Callable[..., Value]:
        return self.overwrite

    def overwrite(self, X: Dense, value: Any, *bounds: Value) -> Dense:
        (r0, r1), (c0, c1) = self._place(X, value, *bounds)
        X[r0:r1, c0:c1] = as_dense(value)
        return X

    def _place(self, X: Matrix, value: Value, *bounds: Value) -> tuple[tuple[int, int], tuple[int, int]]:
        rows = to_range(bounds[0], bounds[1], X.shape[0], "row")
        cols = to_range(bounds[2], bounds[3], X.shape[1], "column")
        shape = value.shape if type(value) is np.ndarray else (1, 1) if type(value) in (int, float) else None
        if shape != (rows[1] - rows[0], cols[1] - cols[0]):
            self.check_kinds([facts_of(X), facts_of(value)])
            _check_fit(facts_of(value), rows[1] - rows[0], cols[1] - cols[0])
        return rows, cols


def _check_fit(value: Facts, rows: int | None, cols: int | None) -> None:
    given = (1, 1) if value.is_scalar else (value.rows, value.cols)
    if known_unequal(given[0], rows) or known_unequal(given[1], cols):
        what = "a scalar" if value.is_scalar else f"a {value.size_text} matrix"
        place = f"a range of {cols} columns" if rows is None else f"a range of {rows} rows"
        raise ShapeError(
            f"cannot assign {what} to {place if None in (rows, cols) else f'a {rows} x {cols} range'}",
            hint="matrix(value, rows, cols) fills a range" if value.is_scalar else None,
        )


def _stays_sparse(rows: int, cols: int) -> bool:
    """A matrix written piece by piece is dense if it fits, since a sparse write copies every row."""
    return 8 * rows * cols > SHARE_OF_MEMORY_FOR_WRITING * settings.current().memory


def _sparse_columns(X: Sparse, start: int, stop: int) -> Sparse:
    if stop - start == X.shape[1]:
        return X
    kept = np.flatnonzero((X.indices >= start) & (X.indices < stop))
    indptr = np.searchsorted(kept, X.indptr)
    return Sparse((X.shape[0], stop - start), indptr, X.indices[kept] - start, X.data[kept])


def _sparse_replace(X: Sparse, value: Sparse, r0: int, r1: int, c0: int, c1: int) -> Sparse:
    old, cols = X.row_range(r0, r1), X.shape[1]
    kept = (old.indices < c0) | (old.indices >= c1)
    placed = value.row_of_each().astype(np.int64) * cols + value.indices + c0
    positions = np.concatenate([old.positions()[kept], placed])
    order = np.argsort(positions, kind="stable")
    new = Sparse.from_positions(
        old.shape, positions[order], np.concatenate([old.data[kept], value.data])[order]
    )
    first, last = int(X.indptr[r0]), int(X.indptr[r1])
    indptr = X.indptr.astype(np.int64)
    indptr[r0 : r1 + 1] = new.indptr.astype(np.int64) + first
    indptr[r1 + 1 :] += new.nnz - old.nnz
    indices = np.concatenate([X.indices[:first], new.indices, X.indices[last:]])
    return Sparse(X.shape, indptr, indices, np.concatenate([X.data[:first], new.data, X.data[last:]]))


INDEX = Index()
INDEX.register(["[]"])
LEFT_INDEX = LeftIndex()
LEFT_INDEX.register(["[]="])
