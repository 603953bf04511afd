"""Making a matrix: from a number, a string, a list or another matrix's cells."""

import math
from typing import Any

import numpy as np

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ir.facts import known_unequal
from matfuse.ops.checks import require_at_least, sized, times
from matfuse.ops.composite import Interpreter, building, evaluate
from matfuse.ops.core.arithmetic import SUBTRACT
from matfuse.ops.core.basics import size_node
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, Slice
from matfuse.ops.definition import operator
from matfuse.ops.library.casts import to_double
from matfuse.ops.library.lists import column_of
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix
from matfuse.values.lists import DmlList


@operator(
    "matrix",
    facts=lambda data, rows, cols, byrow: BROADCAST.facts(data, rows, cols),
    expand=lambda build, data, rows, cols, byrow: build.add(BROADCAST, data, rows, cols),
)
def MATRIX_OF_NUMBER(data: float, rows: int, cols: int, byrow: bool = True) -> Matrix:
    """A matrix with one number in every cell."""
    filled: Matrix = BROADCAST(data, rows, cols)
    return filled


def _reshape_facts(data: Facts, rows: Facts, cols: Facts, byrow: Facts) -> Facts:
    require_at_least("matrix", 0, rows=rows, cols=cols)
    if data.is_matrix and known_unequal(times(data.rows, data.cols), times(rows.value, cols.value)):
        raise ShapeError(
            f"cannot reshape a {data.size_text} matrix to {rows.value} x {cols.value}",
            label=f"{data.cells} cells, and room for {rows.value * cols.value}",
            hint="as.scalar() gives a number to fill with" if data.cells == 1 else None,
        )
    if not data.is_matrix or data.sparse is False:
        return Facts.matrix(rows.value, cols.value)
    return sized(rows.value, cols.value, None if data.is_opaque else data.stored)


def _reshaped(apply: Interpreter, data: Any, rows: Any, cols: Any, byrow: bool) -> Any:
    if byrow:
        return apply(RESHAPE, data, rows, cols)
    return apply(TRANSPOSE, apply(RESHAPE, apply(TRANSPOSE, data), cols, rows))


def _expand_reshape(build: NodeBuilder, data: Node, rows: Node, cols: Node, byrow: Node) -> Node | None:
    if byrow.value is None or (None in (rows.value, cols.value) and not data.facts.is_opaque):
        return None
    height, width = [size if size.value is None else int(size.value) for size in (rows, cols)]
    reshaped: Node = _reshaped(building(build), data, height, width, bool(byrow.value))
    return reshaped


@operator("matrix", facts=_reshape_facts, expand=_expand_reshape, expands_at_any_size=True)
def MATRIX_OF_MATRIX(data: Matrix, rows: int, cols: int, byrow: bool = True) -> Matrix:
    """The same cells in another shape. With `byrow=FALSE` they are both read and placed by column."""
    reshaped: Matrix = _reshaped(evaluate, data, rows, cols, byrow)
    return reshaped


@operator("matrix", facts=_reshape_facts)
def MATRIX_OF_VALUES(data: str | DmlList, rows: int, cols: int, byrow: bool = True) -> Dense:
    """A matrix filled row by row, from a list of numbers or a string of them separated by spaces.

    A string of one number fills every cell.
    """
    if isinstance(data, DmlList):
        cells = column_of(data)
    else:
        cells = np.array([math.nan if word == "NA" else to_double(word) for word in data.split()], np.float64)
    if isinstance(data, str) and cells.size == 1:  # as from a cell of a frame
        return np.full((rows, cols), cells[0])
    if cells.size != rows * cols:
        raise ShapeError(f"a {rows} x {cols} matrix needs {rows * cols} numbers, not {cells.size}")
    return cells.reshape(rows, cols)


UPSIDE_DOWN = Slice((-1, 1))


def _expand_rev(build: NodeBuilder, X: Node) -> Node:
    rows, apply = size_node(build, X, 0), building(build)
    return X if rows.value in (0, 1) else apply(UPSIDE_DOWN, X, apply(SUBTRACT, rows, 1), rows, None, None)


@operator("rev", facts=lambda X: X._replace(remote=False), expand=_expand_rev, expands_at_any_size=True)
def REV(X: Matrix) -> Matrix:
    """The rows in the opposite order."""
    rows = X.shape[0]
    turned: Matrix = X if rows <= 1 else UPSIDE_DOWN.reference(X, rows - 1, rows, None, None)
    return turned
