"""The plumbing that every front end needs: sizes, casts between a scalar and a cell, constant matrices."""

from __future__ import annotations

import numpy as np

from matfuse.ir import Builder, Facts, Kind, Node, Operator
from matfuse.ops.definition import operator
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense, prefers_sparse
from matfuse.values.frame import Frame
from matfuse.values.memory import require_dense


def _size_facts(size: int | None) -> Facts:
    return Facts.scalar(int) if size is None else Facts.constant(size)


@operator("nrow", facts=lambda X: _size_facts(X.rows), reads_cells=False, reads_part=True)
def NROW(X: Matrix | Frame) -> int:
    """The number of rows."""
    return int(X.shape[0])


@operator("ncol", facts=lambda X: _size_facts(X.cols), reads_cells=False, reads_part=True)
def NCOL(X: Matrix | Frame) -> int:
    """The number of columns."""
    return int(X.shape[1])


@operator(
    "length",
    facts=lambda X: _size_facts(None if None in (X.rows, X.cols) else X.cells),
    reads_cells=False,
    reads_part=True,
)
def LENGTH(X: Matrix | Frame) -> int:
    """The number of cells."""
    return int(X.shape[0] * X.shape[1])


def _cell_facts(X: Facts) -> Facts:
    if X.cells != 1:
        raise ShapeError(f"`as.scalar` needs a 1 x 1 matrix, not a {X.size_text} one")
    return Facts.scalar(float)


@operator("as.scalar", "castAsScalar", facts=_cell_facts)
def AS_SCALAR(X: Matrix) -> float:
    """The one cell of a 1 x 1 matrix."""
    return float(as_dense(X)[0, 0])


@operator("as.matrix", facts=lambda x: Facts.matrix(1, 1))
def AS_MATRIX(x: float) -> Dense:
    """A number as a 1 x 1 matrix."""
    return np.array([[x]])


def _fill_facts(value: Facts, rows: Facts, cols: Facts) -> Facts:
    if min(rows.value or 0, cols.value or 0) < 0:
        raise ShapeError(f"a matrix cannot have {min(rows.value or 0, cols.value or 0)} rows or columns")
    if None in (value.value, rows.value, cols.value):
        return Facts.matrix(rows.value, cols.value, False if value.value != 0 else None)
    return Facts.matrix(rows.value, cols.value, _fills_sparse(value.value, rows.value, cols.value), 0.0)


def _fills_sparse(value: float, rows: int, cols: int) -> bool:
    # Untouched zeros cost no memory, and most are about to be written or added to: only vast ones are sparse.
    return value == 0 and prefers_sparse(rows, cols, 0) and rows * cols > 1 << 24 and cols > 64


@operator(facts=_fill_facts, distributed="sources.fill")
def FILL(value: float, rows: int, cols: int) -> Matrix:
    """A matrix with one value in every cell."""
    if _fills_sparse(value, rows, cols):
        return Sparse.zeros(rows, cols)
    require_dense(rows, cols)
    return np.zeros((rows, cols)) if value == 0 else np.full((rows, cols), value)


class Result(Operator):
    """`RESULT(results, i)`: one of an operator's several results, counting from 0."""

    name = "result"
    reads_cells = False

    def __reduce__(self) -> str:
        return "RESULT"

    def facts(self, *inputs: Facts) -> Facts:
        results, position = inputs
        return results.parts[position.value] if position.value < len(results.parts) else Facts()

    def reference(self, *values: Value) -> Value:
        return values[0][values[1]]

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0


class IsSet(Operator):
    """`IS_SET(variable)`: whether it has a value. No other operator may be given an unset variable."""

    name = "exists"
    reads_cells = False

    def __reduce__(self) -> str:
        return "IS_SET"

    def facts(self, *inputs: Facts) -> Facts:
        return Facts.scalar(bool)

    def reference(self, *values: Value) -> bool:
        return values[0] is not None

    def expand(self, build: Builder, *inputs: Node) -> Node:
        return build.literal(inputs[0].facts.kind is not Kind.NOTHING)


RESULT = Result()
IS_SET = IsSet()
