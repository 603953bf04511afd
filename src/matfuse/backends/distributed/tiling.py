"""Choosing where to cut each axis of a graph, so that every task's operands fit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from matfuse.backends.distributed.axes import Axis, Layout, size_of_axis
from matfuse.backends.distributed.grid import Cuts, Grid, even_cuts, halved, longest
from matfuse.ir import Graph, Node

LARGEST_OPERAND = 2  # blocks; anything smaller may be broadcast
BIAS_TO_EARLIER_AXES = 1.25  # runs of whole rows suit the operators that follow


class Tiling:
    """One task for each combination of runs."""

    def __init__(
        self, graph: Graph, layout: Layout, grids: Mapping[Node, Grid], parts: int, block_size: int
    ) -> None:
        """The largest input stays where it is, if `grids` says that; otherwise it is cut into `parts`."""
        self.layout = layout
        self.inputs = [node for node in graph.variables.values() if node.facts.is_matrix]
        self.stored = [*self.inputs, *(node for node in graph.outputs.values() if node.facts.is_matrix)]
        self.cuts: dict[Axis, Cuts] = {}

        anchor = max(self.inputs, key=lambda node: (node.facts.bytes, node in grids))
        for axis, cuts in zip(layout.of(anchor), grids.get(anchor, ())):
            if axis and axis not in layout.whole and len(cuts) > 2:
                self.cuts[axis] = cuts
        by_size = sorted(self.stored, key=lambda node: -node.facts.bytes)
        if not self.cuts and (axes := self._free(by_size)):
            axis = next((axis for axis in axes if size_of_axis(axis) >= parts), axes[0])
            self.cuts[axis] = even_cuts(size_of_axis(axis), parts)
        while axes := self._free(node for node in by_size if self.part(node) > LARGEST_OPERAND * block_size):
            gains = [self._gain(axis) / BIAS_TO_EARLIER_AXES**rank for rank, axis in enumerate(axes)]
            axis = axes[gains.index(max(gains))]
            self.cuts[axis] = halved(self._cuts(axis))

    @property
    def tasks(self) -> int:
        return self.count(self.cuts)

    @property
    def bytes_in_a_task(self) -> float:
        return sum(map(self.part, self.stored))

    def count(self, axes: Iterable[Axis | None]) -> int:
        """How many combinations of runs these axes have."""
        return math.prod([len(self.cuts[axis]) - 1 for axis in axes if axis in self.cuts])

    def grid(self, node: Node) -> Grid:
        return Grid(*[self._cuts(axis) for axis in self.layout.of(node)])

    def part(self, node: Node) -> float:
        """The most bytes of the node that one task has."""
        rows, cols = self.grid(node)
        return node.facts.bytes * longest(rows) * longest(cols) / node.facts.cells

    def copies(self, node: Node) -> int:
        """How many tasks each contribute to one block of an output."""
        return self.count(self.layout.folded(node))

    def readers(self, node: Node) -> int:
        """How many tasks read each block of an input."""
        return self.tasks // self.count(self.layout.of(node))

    def _cuts(self, axis: Axis | None) -> Cuts:
        return (0, 1) if axis is None else self.cuts.get(axis, (0, size_of_axis(axis)))

    def _free(self, nodes: Iterable[Node]) -> list[Axis]:
        axes = dict.fromkeys(axis for node in nodes for axis in self.layout.of(node))
        return [
            axis for axis in axes if axis and axis not in self.layout.whole and longest(self._cuts(axis)) > 1
        ]

    def _gain(self, axis: Axis) -> float:
        return sum([self.part(node) for node in self.stored if axis in self.layout.of(node)])
