"""If-conversion of `if (condition) stop(message)`, so that the checks of a function's arguments end no block.

Those of shapes and options then fold away, and those of values share a pass with the work that follows.
"""

from __future__ import annotations

from collections.abc import Mapping

from matfuse.ir import Block, Graph, If, Node
from matfuse.ir.graph import reachable
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.basics import LENGTH, NCOL, NROW
from matfuse.ops.library.casts import DECLARED
from matfuse.ops.library.control import STOP, STOP_IF

SIZES = (NROW, NCOL, LENGTH)


def stopping_arm(branch: If) -> Graph | None:
    """Its one block, if the branch does nothing but stop."""
    if branch.otherwise or len(branch.then) != 1 or not isinstance(branch.then[0], Block):
        return None
    graph = branch.then[0].graph
    only_stops = [effect.op for effect in graph.effects] == [STOP] and not (graph.outputs or graph.checks)
    return graph if only_stops else None


def can_word_early(arm: Graph, condition: Node, values: Mapping[str, Node]) -> bool:
    """Whether the message cannot fail: it joins scalars, and sizes of what the condition has measured."""
    if condition.facts.scalar_type not in (bool, int, float):
        return False
    sizes = [node for node in reachable([condition]) if usual_meaning(node.op) in SIZES]
    measured = {_undeclared(node.inputs[0]) for node in sizes}
    types: dict[Node, type | None] = {}
    for node in arm.nodes:
        parts = [types[source] for source in node.inputs]
        if node.is_leaf:
            types[node] = (values[node.name] if node.is_variable else node).facts.scalar_type
        elif usual_meaning(node.op) in SIZES and node.inputs[0].is_variable:
            types[node] = int if _undeclared(values[node.inputs[0].name]) in measured else None
        else:
            types[node] = str if node.op.name == "+" and str in parts and all(parts) else None
    return types[arm.effects[0].inputs[0]] is not None


def stopping_if(condition: str, arm: Graph) -> Graph:
    """The branch as a block."""
    return arm.rebuild(
        lambda build, node, inputs: (
            build.add(STOP_IF, build.variable(condition), *inputs) if node.op is STOP else None
        )
    )


def _undeclared(node: Node) -> Node:
    while node.op is DECLARED:
        node = node.inputs[0]
    return node
