"""Respelling nodes in the forms that step through rows, so that kernels can take them."""

from __future__ import annotations

from matfuse.ir import Builder, Graph, Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan.cost import CELLS_IN_CACHE
from matfuse.plan.tiled_forms import is_sparse


def with_rows_exposed(graph: Graph) -> Graph:
    def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if _is_flat_times_tall(node):  # a %*% B is t(t(a)) %*% B, a sum over the rows of B
            return build.add(MATMUL, build.add(TRANSPOSE, build.add(TRANSPOSE, inputs[0])), inputs[1])
        return None

    changes = any(_is_flat_times_tall(node) for node in graph.nodes)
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
