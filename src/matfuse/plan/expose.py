"""Respelling nodes in the forms that step through rows, so that kernels can take them."""

from __future__ import annotations

from matfuse.ir import Builder, Graph, Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan.cost import CELLS_IN_CACHE
from matfuse.plan.fusion import THINNEST_FOR_BLAS
from matfuse.plan.tiled_forms import is_sparse


def with_rows_exposed(graph: Graph) -> Graph:
    def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if _is_flat_times_tall(node):  # a %*% B is t(t(a)) %*% B, a sum over the rows of B
            return build.add(MATMUL, build.add(TRANSPOSE, build.add(TRANSPOSE, inputs[0])), inputs[1])
        if _is_flat_times_flipped(node):  # a %*% t(B) is t(B %*% t(a)), row by row of B
            return build.add(
                TRANSPOSE, build.add(MATMUL, inputs[1].inputs[0], build.add(TRANSPOSE, inputs[0]))
            )
        return None

    changes = any(_is_flat_times_tall(node) or _is_flat_times_flipped(node) for node in graph.nodes)
    return graph.rebuild(visit) if changes else graph


def _is_flat_times_tall(node: Node) -> bool:
    if node.op is not MATMUL or any(source.facts.is_opaque for source in node.inputs):
        return False
    a, B = node.inputs
    if a.op is TRANSPOSE or B.op is TRANSPOSE or is_sparse(a):
        return False
    is_flat = 8 * a.shape[0] <= a.shape[1] and node.facts.cells <= CELLS_IN_CACHE
    is_worth_a_transpose = isinstance(B.op, Cellwise) and 2 * a.facts.cells <= B.facts.cells
    is_worth_a_transpose |= _is_thin_beside(a, a, B)
    return is_sparse(B) or (is_flat and (a.shape[0] == 1 or is_worth_a_transpose))


def _is_flat_times_flipped(node: Node) -> bool:
    if node.op is not MATMUL or any(source.facts.is_opaque for source in node.inputs):
        return False
    a, B = node.inputs
    if B.op is not TRANSPOSE or a.facts.sparse or node.facts.sparse or a.op is TRANSPOSE:
        return False
    return (bool(B.facts.sparse) or a.facts.cells <= CELLS_IN_CACHE) and _is_thin_beside(a, node, B)


def _is_thin_beside(a: Node, transposed: Node, B: Node) -> bool:
    """Whether a kernel repays a transpose. BLAS would copy all of B for the sake of a few rows of `a`."""
    is_large = B.facts.cells >= max(4 * transposed.facts.cells, 8 * CELLS_IN_CACHE)
    return is_large and 1 < a.shape[0] <= THINNEST_FOR_BLAS
