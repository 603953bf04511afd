"""Sums, pushed into the products and the linear expressions that they add up."""

from collections.abc import Iterator
from functools import partial

from matfuse.ir import Node, Operator
from matfuse.ir.facts import FLOAT64, INT64
from matfuse.ops.core.arithmetic import ADD, AT_LEAST, AT_MOST, EQUAL, GREATER, LESS, SUBTRACT, UNEQUAL
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reduce import AGGREGATES, COL_SUMS, ROW_SUMS, SUM, Axis, Reduce
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.searching import COUNT_HOLDING
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    UNLESS_DEARER,
    Column,
    Matrix,
    Number,
    Operand,
    Row,
    any_structured,
    col_sums,
    diag,
    has_shape_of_product,
    has_structure,
    is_wide_and_tall,
    row_sums,
    spread_sum,
    t,
    total,
)

SUMS = (SUM, ROW_SUMS, COL_SUMS)
MIRRORED: dict[Operator, Operator] = {
    LESS: GREATER,
    AT_MOST: AT_LEAST,
    GREATER: LESS,
    AT_LEAST: AT_MOST,
    EQUAL: EQUAL,
    UNEQUAL: UNEQUAL,
}


@rule(IF_CHEAPER, example="R = rowSums(A %*% B) * sum(B %*% C)")
def sum_of_product(A: Matrix, B: Matrix) -> Iterator[Rewrite]:
    """The factors are added up first, so m*k*n multiplications become m*k + k*n additions."""
    yield Rewrite(total(A @ B), becomes=total(t(col_sums(A)) * row_sums(B)))
    yield Rewrite(row_sums(A @ B), becomes=A @ row_sums(B))
    yield Rewrite(col_sums(A @ B), becomes=col_sums(A) @ B)


@rule(IF_CHEAPER, example="R = A * sum((V %*% t(V)) * (U %*% t(V)))")
def sum_of_weighted_product(W: Matrix, U: Matrix, H: Matrix) -> Iterator[Rewrite]:
    """The weights are multiplied by one factor instead: the cyclic law of the trace."""
    when = [has_shape_of_product(W, U, H), any_structured(W), is_wide_and_tall(W)]
    yield Rewrite(total(W * (U @ H)), becomes=total(U * (W @ t(H))), when=when)
    yield Rewrite(total(W * (U @ H)), becomes=total(H * (t(U) @ W)), when=when[:2])
    yield Rewrite(row_sums(W * (U @ H)), becomes=row_sums(U * (W @ t(H))), when=when)
    yield Rewrite(col_sums(W * (U @ H)), becomes=col_sums(H * (t(U) @ W)), when=when)


@procedure(IF_CHEAPER, Reduce, over=[ADD, SUBTRACT], example="R = rowSums(S - U %*% t(V) + 1)")
def sum_of_terms(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`sum(A + B)` is `sum(A) + sum(B)`, and likewise for `-`, for rows and for columns.

    A term that broadcasts is added up once and multiplied by the number of its copies.
    """
    (inner,), op = node.inputs, node.op
    assert isinstance(op, Reduce)

    def build() -> Node:
        return rewriter.make(
            inner.op, *[spread_sum(rewriter, op, term, inner.shape) for term in inner.inputs]
        )

    if op in SUMS and all(map(Operand.admits, inner.inputs)) and has_structure(rewriter, inner):
        yield build


@rule(IF_CHEAPER, example="R = rowSums(A %*% B / 2) + sum((U %*% t(V)) * x)")
def sum_of_scaled(X: Matrix, s: Number, v: Column, r: Row) -> Iterator[Rewrite]:
    """A factor that is the same for all the cells added up is applied to their sum."""
    structured = [any_structured(X)]
    for sums in (total, row_sums, col_sums):
        yield Rewrite(sums(X * s), becomes=sums(X) * s, when=structured)
        yield Rewrite(sums(X / s), becomes=sums(X) / s, when=structured)
        yield Rewrite(sums(-X), becomes=-sums(X), when=structured)
    when = [is_wide_and_tall(X), *structured]
    for vector, sums in ((v, row_sums), (r, col_sums)):
        yield Rewrite(sums(X * vector), becomes=sums(X) * vector, when=when)
        yield Rewrite(sums(X / vector), becomes=sums(X) / vector, when=when)
        yield Rewrite(total(X * vector), becomes=total(sums(X) * vector), when=when)
        yield Rewrite(total(X / vector), becomes=total(sums(X) / vector), when=when)


@rule(IF_CHEAPER, example='R = rowSums(outer(x, t(y), "*"))')
def sum_of_outer(v: Column, r: Row) -> Iterator[Rewrite]:
    """Each vector is added up by itself."""
    yield Rewrite(total(v * r), becomes=total(v) * total(r))
    yield Rewrite(row_sums(v * r), becomes=v * total(r))
    yield Rewrite(col_sums(v * r), becomes=r * total(v))


@rule(ALWAYS, example="R = rowSums(diag(x)) + sum(diag(y))")
def sum_of_diagonal_matrix(v: Column) -> Iterator[Rewrite]:
    """The zeros add nothing."""
    yield Rewrite(total(diag(v)), becomes=total(v))
    yield Rewrite(row_sums(diag(v)), becomes=v)
    yield Rewrite(col_sums(diag(v)), becomes=t(v))


@rule(UNLESS_DEARER, example="R = A * sum(rowSums(B)) + max(colMaxs(C))")
def aggregate_of_aggregates(X: Matrix) -> Iterator[Rewrite]:
    """The partial results need not exist."""
    for (fold, axis), op in AGGREGATES.items():
        if axis is not Axis.ALL:
            whole = partial(Apply, AGGREGATES[fold, Axis.ALL])
            yield Rewrite(whole(Apply(op, X)), becomes=whole(X))


@procedure(
    IF_CHEAPER,
    Reduce,
    over=[*MIRRORED, Cast(FLOAT64), Cast(INT64)],
    example='R = rowSums(outer(x, matrix(A, 1, length(A)), ">"))',
)
def count_by_search(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """Comparing all pairs only to count them, as for ranks, is a sort and a binary search."""
    (test,), make = node.inputs, rewriter.make
    test = test.inputs[0] if isinstance(test.op, Cast) else test
    holds_counts = node.facts.dtype in (FLOAT64, INT64)
    if not (node.op in SUMS and holds_counts and test.op in MIRRORED and test.facts.dtype.kind != "c"):
        return

    def build(v: Node, r: Node, op: Operator) -> Node:
        if node.op is COL_SUMS:
            v, r, op = make(TRANSPOSE, r), make(TRANSPOSE, v), MIRRORED[op]
        counts = make(COUNT_HOLDING, v, r, rewriter.literal(op.name))
        if node.op is not ROW_SUMS:
            counts = make(SUM if node.op is SUM else TRANSPOSE, counts)
        return counts if node.facts.dtype == FLOAT64 else make(Cast(node.facts.dtype), counts)

    a, b = test.inputs
    for v, r, op in ((a, b, test.op), (b, a, MIRRORED[test.op])):
        if Column.admits(v) and Row.admits(r):
            yield partial(build, v, r, op)
