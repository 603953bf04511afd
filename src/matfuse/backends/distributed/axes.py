"""The iteration space of a graph: which dimensions are one axis, and which axes may be cut into runs.

Dimensions that an operator's index maps give one letter are one axis. Cutting an axis cuts every operand that
has it; a result that lacks an axis of its operator's is folded over the runs.
"""

from __future__ import annotations

from matfuse.ir import Graph, IndexMaps, Node
from matfuse.ir.index_maps import WHOLE
from matfuse.ops.core.map import Cellwise

Axis = tuple[Node, int]  # named after one of its dimensions
Axes = tuple[Axis | None, ...]  # of a value's dimensions; a size of 1 has none


class IterationSpace:
    """The axes of a graph whose sizes are known."""

    def __init__(self, graph: Graph) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._maps = {node: _maps_of(node) for node in graph.nodes if not node.is_leaf}
        self._folded: dict[Node, set[Axis]] = {}
        whole: list[Axis | None] = []
        tied = {node: self._tie(node, maps, whole) for node, maps in self._maps.items()}
        for node, letters in tied.items():
            axes = [self._find(axis) for axis in letters.values()]
            self._folded[node] = set(axes).difference(self.of(node))
            whole += [axis for axis in axes if axes.count(axis) > 1]  # as in X + t(X)
            if graph.readers[node] or self.fold(node) is None:
                whole += self._folded[node]  # its readers need the finished result
        for node in (*graph.variables.values(), *graph.outputs.values()):
            whole += self.of(node) if not node.facts.is_matrix else ()  # only matrices are partitioned
        self.whole = {self._find(axis) for axis in whole if axis}
        self.can_be_cut = any(
            axis and axis not in self.whole for node in graph.variables.values() for axis in self.of(node)
        )

    @staticmethod
    def of_graph(graph: Graph) -> IterationSpace | None:
        """None unless all sizes are known, and some axis of an input can be cut."""
        if any(not node.facts.is_sized for node in graph.nodes):
            return None
        space = IterationSpace(graph)
        return space if space.can_be_cut else None

    def of(self, node: Node) -> Axes:
        return tuple([self._find((node, at)) if size > 1 else None for at, size in enumerate(node.shape)])

    def folded(self, node: Node) -> set[Axis]:
        """The axes that the node's operator folds away."""
        return self._folded.get(node, set())

    def fold(self, node: Node) -> Cellwise | None:
        return self._maps[node].combine if node in self._maps else None

    def _tie(self, node: Node, maps: IndexMaps, whole: list[Axis | None]) -> dict[str, Axis]:
        letters: dict[str, Axis] = {}
        for value, word in (*zip(node.inputs, maps.inputs), (node, maps.output)):
            for at, letter in enumerate(word):
                if value.shape[at] == 1:
                    continue
                if letter == WHOLE or (value is node and letter not in letters):
                    whole.append((value, at))  # or no operand would tell a task how long its run is
                else:
                    first = self._find(letters.setdefault(letter, (value, at)))
                    if (other := self._find((value, at))) != first:
                        self._parents[other] = first
        return letters

    def _find(self, axis: Axis) -> Axis:
        while axis in self._parents:
            axis = self._parents[axis]
        return axis


def _maps_of(node: Node) -> IndexMaps:
    """An operator that states none reads all of each operand."""
    return node.index_maps or IndexMaps(
        tuple([WHOLE * source.facts.rank for source in node.inputs]), WHOLE * node.facts.rank
    )


def size_of_axis(axis: Axis) -> int:
    return axis[0].shape[axis[1]]
