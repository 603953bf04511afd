"""Where the values of a fused step can differ from a constant: at the stored cells of its sparse inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from matfuse.ir import Node
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Reduce
from matfuse.plan.tiled_forms import is_sparse

Support = tuple[Node, ...]  # sparse inputs, in program order, outside whose cells a value is constant


class Supports:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._found: dict[Node, Support] = {}
        for node in nodes:
            parts = [*map(self.of, node.inputs)]
            if not node.op.is_cellwise or node.shape[1] == 1:
                parts = []
            elif absorbing := absorbing_positions(node):
                parts = [parts[min(absorbing, key=lambda position: node.inputs[position].facts.density)]]
            elif is_sparse(node):
                parts = [part for part, source in zip(parts, node.inputs) if is_full_sparse(source, node)]
            elif not all(
                s.facts.is_scalar or (p and s.shape == node.shape) for p, s in zip(parts, node.inputs)
            ):
                parts = []
            self._found[node] = tuple(
                sorted({leaf for part in parts for leaf in part}, key=attrgetter("serial"))
            )

    def of(self, node: Node) -> Support:
        """Empty if the node may take many values outside every sparse input's cells."""
        return self._found.get(node, (node,) if is_sparse(node) else ())

    def merges(self) -> set[frozenset[Node]]:
        """For each union of patterns, and each search of one in another, the inputs whose cells it visits."""
        merges: set[frozenset[Node]] = set()
        demands: defaultdict[Node, set[Support]] = defaultdict(set)  # the patterns at which each is read
        for node in reversed(self._nodes):
            if isinstance(node.op, Reduce):
                demands[node.inputs[0]].add(self.of(node.inputs[0]))
            for support in {self.of(node)} if is_sparse(node) else demands[node] - {()}:
                merges.update(frozenset(support[:end]) for end in range(2, len(support) + 1))
                for source in node.inputs if node.op.is_cellwise else ():
                    if not is_sparse(source):
                        demands[source].add(support)
                    elif not set(self.of(source)) <= set(support):
                        merges.add(frozenset(support + self.of(source)))
        return merges


def absorbing_positions(node: Node) -> list[int]:
    """Those of a map's sparse operands whose zeros give zeros whatever the others are."""
    assert isinstance(node.op, Cellwise)
    return [position for position in node.op.absorbs if is_full_sparse(node.inputs[position], node)]


def is_full_sparse(operand: Node, reader: Node) -> bool:
    return is_sparse(operand) and operand.shape == reader.shape
