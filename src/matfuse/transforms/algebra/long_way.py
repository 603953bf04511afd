"""The node that takes a rewritten value if its checks hold, and the graph that it otherwise runs."""

from __future__ import annotations

from collections.abc import Container, Set

from matfuse.ir import Builder, Node
from matfuse.ir.flat import FlatGraph
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import View
from matfuse.ops.library.guards import VALUE, Checked, Daring
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import rank_of

MOST_RECOMPUTED = 100  # nodes that the long way computes again, so that the quick way need not store them
OPERAND = "%operand"
CHECKED = "check the accuracy at run time"

LongWay = tuple[FlatGraph, dict[str, Node]]  # with the operands that its variables name


def or_else(
    rewriter: Rewriter,
    quick: Node,
    conditions: list[Node],
    long_way: LongWay,
    daring: Daring,
    masks: list[Node],
) -> Node:
    graph, given = long_way
    op = Checked(graph, tuple(given), len(conditions), Daring(daring - 1), bool(masks))
    rewriter.mention(CHECKED)
    return rewriter.plain(op, quick, *conditions, *given.values(), *masks)


def long_way_to(rewriter: Rewriter, root: Node, opened: Set[Node], factors: Container[Node]) -> LongWay:
    """The root as it was written, and the values that it starts from, which are stored in any case."""
    written = rewriter.traits.written
    given: dict[Node, None] = {}
    inside, pending = {root}, [root]
    while pending:
        for source in written.get(node := pending.pop(), node).inputs:
            if source in inside or source.is_literal:
                continue
            has_room = len(inside) < len(opened) + MOST_RECOMPUTED
            if source.inputs and (
                source in opened or (has_room and _is_recomputed(rewriter, source, source in factors))
            ):
                inside.add(source)
                pending.append(source)
            else:
                given[source] = None
    build, new = Builder(), dict[Node, Node]()
    # The variables of a long way may themselves be numbered operands.
    names = {
        node.name if node.name and not node.name.startswith(OPERAND) else f"{OPERAND}{place}": node
        for place, node in enumerate(given)
    }
    for name, node in names.items():
        new[node] = build.variable(name, node.facts)
    for node in sorted(inside, key=lambda node: (written.get(node) or node).serial):
        source = written.get(node, node)
        new[node] = build.add(source.op, *[new.get(x) or build.literal(x.value) for x in source.inputs])
    return build.finish({VALUE: new[root]}).flat(bare=True), names


def _is_recomputed(rewriter: Rewriter, node: Node, is_factor: bool) -> bool:
    """Whether the quick way may never store it."""
    source = rewriter.traits.written.get(node, node)
    is_simple = source.op.is_cellwise or source.op is MATMUL or isinstance(source.op, View | Reduce)
    is_stored = node in rewriter.estimator.kept or (
        is_factor and rank_of(node) < 2 and not node.op.is_cellwise
    )
    return is_simple and not is_stored
