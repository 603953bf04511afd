"""Choosing the work that a native loop does once. Its matrices are small, so all that took work is kept."""

from __future__ import annotations

from matfuse.ir import Builder, Graph, Kind, Node
from matfuse.ir.split import Halves, split
from matfuse.loops.nest.operators import is_foreign, is_native
from matfuse.loops.nest.program import TAG_OF_TYPE
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.view import COMPACT, SLICE, TRANSPOSE, View

LARGEST_HOISTED = 1 << 16  # cells, unless an operand has more
SHORTEST_TURNED = 32  # rows
LARGEST_TURNED = 64 << 20  # bytes


def worth_hoisting(graph: Graph, invariant: set[Node]) -> list[Node]:
    """The last invariant values that took work, as long as they are small and of a known type."""
    took_work: set[Node] = set()
    for node in graph.nodes:
        if node in invariant and not node.is_leaf:
            is_free = _is_view(node) or isinstance(node.op, Iota) or not node.op.reads_cells
            on_tensors = any(x.facts.is_tensor and x.facts.sizes != (1, 1) for x in node.inputs)
            if is_foreign(node) or (on_tensors and not is_free) or not took_work.isdisjoint(node.inputs):
                took_work.add(node)
    needed, chosen = {*graph.outputs.values(), *graph.effects}, []
    for node in reversed(graph.nodes):
        if node in needed:
            if node in took_work and _can_keep(node):
                chosen.append(node)
            else:
                needed.update(node.inputs)
    return chosen


def _can_keep(node: Node) -> bool:
    facts = node.facts
    if not facts.is_tensor:
        return facts.scalar_type in TAG_OF_TYPE and not node.op.checks_bounds
    if _is_view(node) or facts.sparse or not is_native(facts):
        return False
    if not facts.is_sized:
        return not node.op.is_quadratic or 1 in facts.sizes
    return facts.cells <= max(LARGEST_HOISTED, *[source.facts.stored for source in node.inputs])


def invariant_nodes(graph: Graph, assigned: frozenset[str]) -> set[Node]:
    found, effects = set[Node](), set(graph.effects)
    for node in graph.nodes:
        if node.name not in assigned and node not in effects and found.issuperset(node.inputs):
            found.add(node)
    return found


def _is_view(node: Node) -> bool:
    return isinstance(node.op, View) and node.op is not COMPACT


def without(graph: Graph, chosen: list[Node]) -> Halves:
    """Only the chosen values are kept. Views and numbers that they needed are made again where others do."""
    return split(graph, chosen, lambda node: node not in chosen)


def reading_columns_as_rows(graph: Graph, assigned: frozenset[str], trips: float, room: float) -> Graph:
    """With `X[, j]` read from a transposed copy, if the loop never changes `X` and reads it several times.

    A column takes a line of the cache for each cell, and fills no vector register with one load.
    """

    def gains(node: Node) -> bool:
        if node.op is not SLICE or node.inputs[2].facts.kind is not Kind.NOTHING or node.facts.cols != 1:
            return False
        X = node.inputs[0]
        is_steady = X.is_variable and X.name not in assigned and not X.facts.is_opaque and not X.facts.sparse
        is_repaid = X.shape[0] >= SHORTEST_TURNED and trips >= 2 * X.shape[1] > 2
        return is_steady and is_repaid and X.facts.bytes <= min(room, LARGEST_TURNED)

    def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not gains(node):
            return None
        X, top, rows, left, cols = inputs
        turned = build.add(COMPACT, build.add(TRANSPOSE, X))
        return build.add(TRANSPOSE, build.add(SLICE, turned, left, cols, top, rows))

    return graph.rebuild(visit) if any(map(gains, graph.nodes)) else graph
