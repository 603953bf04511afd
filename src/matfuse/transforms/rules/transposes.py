"""Moving transposes to where they cost nothing: onto vectors, under products and aggregates, or together."""

from collections.abc import Iterator
from functools import partial

from matfuse.ir import Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import AGGREGATES, Axis, Reduce
from matfuse.ops.core.view import BROADCAST, TRANSPOSE
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    UNLESS_DEARER,
    Matrix,
    is_cellwise_matrix,
    is_full,
    t,
)

DEEPEST_FLIP = 6


@rule(ALWAYS, example="R = rowSums(t(A)) * max(t(B))")
def aggregate_of_transpose(X: Matrix) -> Iterator[Rewrite]:
    """At most the result is transposed."""
    for (fold, axis), op in AGGREGATES.items():
        other = Apply(AGGREGATES[fold, axis.other], X)
        yield Rewrite(Apply(op, t(X)), becomes=other if axis is Axis.ALL else t(other))


@procedure(UNLESS_DEARER, TRANSPOSE, example="R = t(t(A) %*% t(B) - C)")
def transpose_inwards(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`t(A %*% B)` is `t(B) %*% t(A)`, and `t(A op B)` is `t(A) op t(B)` for every cellwise operator.

    So `t(t(A) %*% t(B) op C)` is `B %*% A op t(C)`.
    """
    (inner,) = node.inputs
    if inner.op is BROADCAST or (min(node.shape) > 1 and _holds(inner, (TRANSPOSE, MATMUL))):
        yield lambda: rewriter.simplify(_flipped(rewriter, inner))


@procedure(IF_CHEAPER, Reduce, example="R = rowSums(exp(t(A)) * t(B))")
def aggregate_other_way(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """An aggregate of cellwise work on transposes is the other aggregate of that work on the originals."""
    (inner,), op = node.inputs, node.op
    assert isinstance(op, Reduce)

    def build() -> Node:
        other = rewriter.make(AGGREGATES[op.fold, Axis(op.axes).other], _flipped(rewriter, inner))
        return other if op.axis is Axis.ALL else rewriter.make(TRANSPOSE, other)

    if op.axis and min(inner.shape) > 1 and is_cellwise_matrix(inner) and _holds(inner, (TRANSPOSE,)):
        yield build


@procedure(IF_CHEAPER, MATMUL, example="R = exp(t(A)) %*% x")
def transpose_across_factor(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A factor's transposes move up to the product, which reads them for free."""

    def build(position: int) -> Node:
        inputs = list(node.inputs)
        inputs[position] = rewriter.transposed(rewriter.simplify(_flipped(rewriter, inputs[position])))
        return rewriter.make(MATMUL, *inputs)

    for position, factor in enumerate(node.inputs):
        if min(factor.shape) > 1 and is_cellwise_matrix(factor) and _holds(factor, (TRANSPOSE,)):
            yield partial(build, position)


def _holds(node: Node, ops: tuple[object, ...], depth: int = DEEPEST_FLIP) -> bool:
    """Whether one of `ops` makes it, or makes a whole operand of the cellwise work that does."""
    if node.op in ops:
        return True
    return (
        depth > 0
        and is_cellwise_matrix(node)
        and any(_holds(source, ops, depth - 1) for source in node.inputs if is_full(source, node))
    )


def _flipped(rewriter: Rewriter, node: Node, depth: int = DEEPEST_FLIP) -> Node:
    """The transpose, taken of the operands."""
    if not node.facts.is_matrix or node.facts.cells == 1:
        return node
    if node.op is BROADCAST and node.inputs[0].facts.is_scalar:
        value, rows, cols = node.inputs
        return rewriter.plain(BROADCAST, value, cols, rows)
    if depth > 0 and node not in rewriter.estimator.kept:
        if node.op is MATMUL:
            return rewriter.plain(MATMUL, *map(rewriter.transposed, reversed(node.inputs)))
        if is_cellwise_matrix(node):
            inputs = [_flipped(rewriter, n, depth - 1 if is_full(n, node) else 0) for n in node.inputs]
            return rewriter.plain(node.op, *inputs)
    return rewriter.transposed(node)
