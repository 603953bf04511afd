"""Respelling nodes in the forms that step through rows, so that kernels can take them."""

from __future__ import annotations

from matfuse.ir import Builder, Graph, Node
from matfuse.ops.core.contract import MATMUL, TRANSPOSE
from matfuse.ops.core.map import Cellwise
from matfuse.ops.library.indexing import INDEX, shares_rows
from matfuse.plan.cost import CELLS_IN_CACHE
from matfuse.plan.roles import is_sparse


def with_rows_exposed(graph: Graph) -> Graph:
    def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if _is_flat_times_tall(node):  # a %*% B is t(t(a)) %*% B, a sum over the rows of B
            return build.add(MATMUL, build.add(TRANSPOSE, build.add(TRANSPOSE, inputs[0])), inputs[1])
        if _is_large_window(node):  # some columns of a run of whole rows, which needs no copy
            X, top, bottom, left, right = inputs
            every = build.literal(None)
            return build.add(INDEX, build.add(INDEX, X, top, bottom, every, every), every, every, left, right)
        return None

    changes = any(_is_flat_times_tall(node) or _is_large_window(node) for node in graph.nodes)
    return graph.rebuild(visit) if changes else graph


def _is_flat_times_tall(node: Node) -> bool:
    if node.op is not MATMUL or any(source.facts.is_opaque for source in node.inputs):
        return False
    a, B = node.inputs
    if a.op is TRANSPOSE or B.op is TRANSPOSE or is_sparse(a):
        return False
    is_flat = 8 * a.shape[0] <= a.shape[1] and node.facts.cells <= CELLS_IN_CACHE
    is_worth_a_transpose = isinstance(B.op, Cellwise) and 2 * a.facts.cells <= B.facts.cells
    return is_sparse(B) or (is_flat and (a.shape[0] == 1 or is_worth_a_transpose))


def _is_large_window(node: Node) -> bool:
    if node.op is not INDEX or node.facts.is_opaque or node.facts.cells < CELLS_IN_CACHE:
        return False
    X, *bounds = node.inputs
    (rows, cols), (all_rows, all_cols) = node.shape, X.shape
    is_window = rows < all_rows and cols < all_cols and all(bound.is_literal for bound in bounds)
    return is_window and X.facts.sparse is False and shares_rows(rows, all_rows)
