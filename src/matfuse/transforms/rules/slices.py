"""Slices, diagonals and traces, pushed into the work whose result they mostly discard."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from matfuse.ir import Node
from matfuse.ops.core.contract import MATMUL, TRANSPOSE
from matfuse.ops.core.reduce import Aggregate, Axis
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.ops.library.guards import CHECKED_INDEX
from matfuse.ops.library.indexing import INDEX
from matfuse.transforms.patterns import Apply, computed
from matfuse.transforms.rule import Candidate, Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    Column,
    Matrix,
    diag,
    is_cellwise_matrix,
    is_wide_and_tall,
    row_sums,
    t,
    total,
)

if TYPE_CHECKING:
    from matfuse.transforms.rewriter import Rewriter

Range = tuple[Node, ...]  # two bounds


@computed("`{0} %*% {1}` is square")
def is_square_product(_: Rewriter, A: Node, B: Node) -> bool:
    return A.shape[0] == B.shape[1] > 1


@procedure(IF_CHEAPER, INDEX, example="P = exp(A %*% t(B)) + x; R = P[2, 3:5]")
def slice_inwards(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`(A %*% B)[i, j]` is `A[i, ] %*% B[, j]`. Slices also enter cellwise work, transposes and aggregates.

    An index outside the matrix is still an error, in the same words.
    """
    source, rows, cols = node.inputs[0], node.inputs[1:3], node.inputs[3:]
    op = source.op

    def part(operand: Node, rows: Range | None, cols: Range | None) -> Node:
        everything = (rewriter.literal(None),) * 2
        rows, cols = rows or everything, cols or everything
        return operand if rows == cols == everything else rewriter.make(INDEX, operand, *rows, *cols)

    def operand_part(operand: Node) -> Node:
        if not operand.facts.is_matrix:
            return operand
        has_rows, has_cols = (mine == whole for mine, whole in zip(operand.shape, source.shape))
        return part(operand, rows if has_rows else None, cols if has_cols else None)

    def checked(bounds: Range, side: int) -> Range:
        """For use on another side or size. Only a single index can be unknown where the shape is known."""
        if bounds[0].is_literal:
            return bounds
        size, what = rewriter.literal(source.shape[side]), rewriter.literal(("row", "column")[side])
        return (rewriter.plain(CHECKED_INDEX, bounds[0], size, what),) * 2

    if not Matrix.admits(source) or not all(bound.facts.scalar_type is not str for bound in node.inputs):
        return
    if any(bound.facts.is_matrix for bound in (*rows, *cols)):
        return
    if op is MATMUL:
        a, b = source.inputs
        yield lambda: rewriter.make(MATMUL, part(a, rows, None), part(b, None, cols))
    elif op is TRANSPOSE:
        yield lambda: rewriter.make(TRANSPOSE, part(source.inputs[0], checked(cols, 1), checked(rows, 0)))
    elif is_cellwise_matrix(source):
        yield lambda: rewriter.make(op, *map(operand_part, source.inputs))
    elif isinstance(op, Aggregate) and (cols if op.axis is Axis.ROW else rows)[0].is_literal:
        kept = (rows, None) if op.axis is Axis.ROW else (None, cols)
        yield lambda: rewriter.make(op, part(source.inputs[0], *kept))


@rule(IF_CHEAPER, example="R = diag(A %*% B)")
def diagonal_of_product(A: Matrix, B: Matrix) -> Rewrite:
    """Only the diagonal is read, so n*n*k multiplications become n*k."""
    return Rewrite(diag(A @ B), becomes=row_sums(A * t(B)), when=[is_square_product(A, B)])


@rule(ALWAYS, example="R = diag(t(A)) + diag(diag(x))")
def diagonal_unchanged(A: Matrix, v: Column) -> Iterator[Rewrite]:
    """Neither a transpose nor the zeros around it change a diagonal."""
    yield Rewrite(diag(t(A)), becomes=diag(A), when=[is_wide_and_tall(A)])
    yield Rewrite(diag(diag(v)), becomes=v)


@procedure(IF_CHEAPER, DIAG, example="R = diag(exp(A %*% B) + t(x))")
def diagonal_of_cellwise(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`diag(A op B)` is `diag(A) op diag(B)`. A vector that broadcasts is its own diagonal."""
    (source,) = node.inputs

    def diagonal(operand: Node) -> Node:
        if operand.shape[1] == 1:
            return operand
        return rewriter.make(TRANSPOSE if operand.shape[0] == 1 else DIAG, operand)

    if is_cellwise_matrix(source) and source.shape[1] > 1:
        yield lambda: rewriter.make(source.op, *map(diagonal, source.inputs))


@rule(IF_CHEAPER, example="R = A * trace(A %*% B)")
def trace_as_sum(A: Matrix) -> Rewrite:
    """The rules for diagonals then apply: `trace(A %*% B)` ends as `sum(A * t(B))`."""
    return Rewrite(Apply(TRACE, A), becomes=total(diag(A)), when=[is_wide_and_tall(A)])
