"""Making a matrix: from a number, a string, a list, a sequence or another matrix's cells."""

from __future__ import annotations

import math

import numpy as np

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ir.facts import known_unequal
from matfuse.ops.checks import require_at_least, sized, stored_as, times
from matfuse.ops.core import reshape
from matfuse.ops.core.view import BROADCAST, TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.library.casts import to_double
from matfuse.ops.library.lists import column_of
from matfuse.ops.signature import facts_of
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Matrix, Sparse, prefers_sparse
from matfuse.values.lists import DmlList
from matfuse.values.memory import require_dense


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


def _reshape_expansion(build: NodeBuilder, data: Node, rows: Node, cols: Node, byrow: Node) -> Node | None:
    shape = (rows.value, cols.value)
    if None in (*shape, byrow.value):
        return None
    height, width = [build.literal(int(size)) for size in shape]
    if byrow.value:
        return build.add(reshape.RESHAPE, data, height, width)
    return build.add(TRANSPOSE, build.add(reshape.RESHAPE, build.add(TRANSPOSE, data), width, height))


@operator("matrix", facts=_reshape_facts, expand=_reshape_expansion)
def RESHAPE(data: Matrix, rows: int, cols: int, byrow: bool = True) -> Matrix:
    """The same cells in another shape. With `byrow=FALSE` they are both read and placed by column."""
    if not byrow:
        flipped: Matrix = TRANSPOSE(RESHAPE(TRANSPOSE(data), cols, rows))
        return stored_as(_reshape_facts(*map(facts_of, (data, rows, cols, byrow))), flipped)
    if not isinstance(data, Sparse):
        return data.reshape(rows, cols)
    if not prefers_sparse(rows, cols, data.nnz):
        return data.to_dense().reshape(rows, cols)
    return Sparse.from_positions((rows, cols), data.positions(), data.data)


@operator("matrix", facts=_reshape_facts)
def MATRIX_OF_VALUES(data: str | DmlList, rows: int, cols: int, byrow: bool = True) -> Dense:
    """A matrix filled row by row, from a list of numbers or a string of them separated by spaces."""
    if isinstance(data, DmlList):
        cells = column_of(data)
    else:
        cells = np.array([math.nan if word == "NA" else to_double(word) for word in data.split()], np.float64)
    if cells.size != rows * cols:
        raise ShapeError(f"a {rows} x {cols} matrix needs {rows * cols} numbers, not {cells.size}")
    return cells.reshape(rows, cols)


def sequence_steps(first: float, last: float, step: float | None) -> tuple[float, int]:
    """The step that `seq` takes, and how many values it gives."""
    if not all(map(math.isfinite, (first, last, step or 0))):
        raise ArgumentError("the bounds and step of `seq` must be finite")
    if step is None or step == 1:
        step = 1.0 if first <= last else -1.0
    if first == last:
        return step, 1
    if step == 0 or (step > 0) != (last > first):
        raise ArgumentError(f"`seq` cannot get from {first:g} to {last:g} in steps of {step:g}")
    steps = last / step - first / step
    if not steps < 2**62:
        raise ArgumentError(f"`seq` from {first:g} to {last:g} in steps of {step:g} has too many values")
    count = math.floor(steps) + 1
    beyond = first + count * step
    return step, count + (beyond <= last if step > 0 else beyond >= last)


def _seq_facts(first: Facts, last: Facts, step: Facts) -> Facts:
    if first.value is None or last.value is None or (step.is_scalar and step.value is None):
        return Facts.matrix(None, 1)
    return Facts.matrix(sequence_steps(first.value, last.value, step.value)[1], 1)


@operator("seq", facts=_seq_facts, distributed="sources.seq")
def SEQ(from_: float, to: float, incr: float | None = None) -> Dense:
    """A column counting from one number to another by repeated addition; by default in steps of 1 or -1."""
    step, count = sequence_steps(from_, to, incr)
    require_dense(count, 1)
    if from_.is_integer() and step.is_integer() and max(abs(from_), abs(to)) < 2**52:
        return np.arange(from_, from_ + count * step, step).reshape(count, 1) if step else np.array([[from_]])
    values = np.full((count, 1), step)
    values[0] = from_
    return np.cumsum(values, axis=0, out=values)
