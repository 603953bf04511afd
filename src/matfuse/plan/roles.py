"""Which nodes can be computed a tile of rows at a time, and how each reads its operands."""

from __future__ import annotations

from typing import NamedTuple

from matfuse.ir import Facts, Node
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Axis, Reduce
from matfuse.ops.core.view import SLICE, TRANSPOSE
from matfuse.plan.cost import CELLS_IN_CACHE


class Operand(NamedTuple):
    node: Node
    tiled: bool  # read one tile of rows at a time; otherwise whole
    flipped: bool = False  # the operator takes its transpose, which is never stored


def is_sparse(node: Node) -> bool:
    """Whether kernels hold it by its non-zeros. They never do for a column."""
    return bool(node.facts.sparse) and node.shape[1] > 1


def rows_scanned(node: Node) -> int | None:
    """The number of rows that a kernel would step through to compute the node; None if none can."""
    if (
        not node.inputs
        or node.facts.is_opaque
        or any(n.facts.dtype != "float64" or n.facts.rank > 2 for n in (node, *node.inputs))
        or not all(_is_numeric(source.facts) for source in node.inputs)
    ):
        return None
    op, first = node.op, node.inputs[0]
    if isinstance(op, Cellwise):
        return node.shape[0] if op.fusable and node.facts.is_matrix else None
    if isinstance(op, Reduce):
        return first.shape[0]
    if op is SLICE:
        takes_columns = node.inputs[1].facts.kind == "nothing" and all(
            bound.is_literal for bound in node.inputs[1:]
        )
        return node.shape[0] if takes_columns and not first.facts.sparse else None
    if op is not MATMUL or node.facts.sparse:
        return None
    if sums_over_rows(node):
        return first.shape[1]
    return (
        None if is_sparse(node.inputs[1]) or (first.op is TRANSPOSE and is_sparse(first)) else node.shape[0]
    )


def sums_over_rows(product: Node) -> bool:
    """Whether it is a `t(A) %*% B` to which each tile of both adds a term."""
    left, B = product.inputs
    if left.op is not TRANSPOSE:
        return False
    A = left.inputs[0]
    if is_sparse(A) or is_sparse(B):
        return is_sparse(A) != is_sparse(B)
    return product.facts.cells <= CELLS_IN_CACHE or (1 in product.shape and A.shape[0] > 1)


def is_symmetric(product: Node) -> bool:
    """Whether a sum over rows is `t(X) %*% X`, perhaps with a weight for each row: half of it is enough."""
    A, B = product.inputs[0].inputs[0], product.inputs[1]

    def unweighted(side: Node) -> set[Node]:
        if side.op is not MULTIPLY:
            return {side}
        return {side} | {X for X, weight in (side.inputs, side.inputs[::-1]) if weight.shape[1] == 1}

    shared = unweighted(A) & unweighted(B)
    return not (is_sparse(A) or is_sparse(B)) and any(X.shape == A.shape == B.shape for X in shared)


def operands(node: Node) -> list[Operand]:
    """How a kernel reads the inputs of a node that `rows_scanned` allows."""
    first = node.inputs[0]
    if node.op is MATMUL:
        second = node.inputs[1]
        if sums_over_rows(node):
            return [Operand(first.inputs[0], True, True), Operand(second, True)]
        flipped = second.op is TRANSPOSE
        return [Operand(first, True), Operand(second.inputs[0] if flipped else second, False, flipped)]
    rows = node.shape[0] if isinstance(node.op, Cellwise) else first.shape[0]
    return [Operand(source, source.facts.is_matrix and source.shape[0] == rows) for source in node.inputs]


def fold_over_rows(node: Node) -> Cellwise | None:
    """What combines the results of two tiles, for a node that is complete only when the scan ends."""
    if isinstance(node.op, Reduce):
        return None if node.op.axis is Axis.ROW else node.op.fold
    return ADD if node.op is MATMUL and sums_over_rows(node) else None


def _is_numeric(facts: Facts) -> bool:
    if facts.is_matrix:
        return not facts.is_opaque and facts.cells > 0
    return facts.scalar_type in (float, int, bool) or facts.kind == "nothing"
