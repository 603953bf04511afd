"""Which dimensions of a graph are the same one, and which of them may be cut into runs.

Each operator has a signature like einsum's. Dimensions that signatures tie together are one axis. Cutting an
axis cuts every operand that has it; a result that lacks an axis of its operator's is folded over the runs.
"""

from __future__ import annotations

from typing import NamedTuple

from matfuse.frontends.dml.builtins.cellwise import RightBroadcast
from matfuse.frontends.dml.builtins.indexing import INDEX
from matfuse.ir import Graph, Kind, Node
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Axis as Direction
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import SLICE, TRANSPOSE

Axis = tuple[Node, int]  # named after one of its dimensions
Axes = tuple[Axis | None, Axis | None]  # of a value's rows and columns; a size of 1 has none


class Signature(NamedTuple):
    """Two letters for each matrix operand, and for the result. `_` is a dimension that must stay whole."""

    operands: str
    result: str
    fold: Cellwise | None = None


EACH_CELL = Signature("rc", "rc")
EACH_ROW = Signature("r_", "r_")
LEFT_OVER = {Direction.ALL: "", Direction.ROW: "r_", Direction.COL: "_c"}


def signature_of(node: Node) -> Signature | None:
    op = node.op
    if isinstance(op, Cellwise | RightBroadcast):
        return EACH_CELL
    if isinstance(op, Reduce):
        return Signature("rc", LEFT_OVER[op.axis], op.fold)
    if op is INDEX or op is SLICE:
        return EACH_ROW if node.inputs[1].facts.kind is Kind.NOTHING else None
    if op is MATMUL:
        return Signature("ik kj", "ij", ADD)
    if op is TRANSPOSE:
        return Signature("rc", "cr")
    maps = node.index_maps
    return maps and Signature(" ".join(maps.inputs), maps.output, maps.combine)


class Layout:
    """The axes of a graph whose sizes are known and whose operators all have signatures."""

    def __init__(self, graph: Graph, signatures: dict[Node, Signature]) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._signatures = signatures
        whole: list[Axis] = []
        tied = {node: self._tie(node, signature, whole) for node, signature in signatures.items()}
        self._folded: dict[Node, set[Axis]] = {}
        for node, letters in tied.items():
            axes = [self._find(axis) for axis in letters.values()]
            self._folded[node] = set(axes).difference(self.of(node))
            whole += [axis for axis in axes if axes.count(axis) > 1]  # as in X + t(X)
            if graph.readers[node]:
                whole += self._folded[node]  # its readers need the finished result
        self.whole = {self._find(axis) for axis in whole}

    @staticmethod
    def of_graph(graph: Graph) -> Layout | None:
        signatures = {}
        for node in graph.nodes:
            if not node.is_leaf:
                if (signature := signature_of(node)) is None or None in _sizes(node):
                    return None
                signatures[node] = signature
        return Layout(graph, signatures)

    def of(self, node: Node) -> Axes:
        rows, cols = (self._find((node, side)) if node.shape[side] > 1 else None for side in (0, 1))
        return rows, cols

    def folded(self, node: Node) -> set[Axis]:
        """The axes that the node's operator folds away."""
        return self._folded.get(node, set())

    def fold(self, node: Node) -> Cellwise | None:
        return self._signatures[node].fold if node in self._signatures else None

    def _tie(self, node: Node, signature: Signature, whole: list[Axis]) -> dict[str, Axis]:
        matrices = [source for source in node.inputs if source.facts.is_matrix]
        words = signature.operands.split()
        named = [*zip(matrices, words * len(matrices)), (node, signature.result)]
        letters: dict[str, Axis] = {}
        for value, word in named:
            for side, letter in enumerate(word):
                if value.shape[side] == 1:
                    continue
                if letter == "_":
                    whole.append((value, side))
                else:
                    first = self._find(letters.setdefault(letter, (value, side)))
                    if (other := self._find((value, side))) != first:
                        self._parents[other] = first
        return letters

    def _find(self, axis: Axis) -> Axis:
        while axis in self._parents:
            axis = self._parents[axis]
        return axis


def _sizes(node: Node) -> tuple[int | None, ...]:
    return (node.facts.rows, node.facts.cols) if node.facts.is_matrix else ()


def size_of_axis(axis: Axis) -> int:
    return axis[0].shape[axis[1]]
