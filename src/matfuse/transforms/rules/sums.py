"""Aggregates of aggregates, and of comparisons."""

from collections.abc import Iterator
from functools import partial

from matfuse.ir import Node, Operator
from matfuse.ir.facts import FLOAT64, INT64
from matfuse.ops.core.arithmetic import AT_LEAST, AT_MOST, EQUAL, GREATER, LESS, UNEQUAL
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reduce import AGGREGATES, COL_SUMS, ROW_SUMS, SUM, Axis, Reduce
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.searching import COUNT_HOLDING
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    IF_CHEAPER,
    UNLESS_DEARER,
    Column,
    Matrix,
    Row,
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
