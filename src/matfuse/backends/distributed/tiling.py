"""Choosing where to cut each axis of a graph, so that every task's operands fit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from matfuse.backends.distributed.axes import Axis, IterationSpace, size_of_axis
from matfuse.backends.distributed.grid import Cuts, Grid, even_cuts, halved, longest
from matfuse.ir import Graph, Node
from matfuse.plan import placement
from matfuse.support.settings import Settings

LARGEST_OPERAND = 2  # blocks; anything smaller may be broadcast
BIAS_TO_EARLIER_AXES = 1.25  # runs of whole rows suit the operators that follow


class Tiling:
    """One task for each combination of runs."""

    def __init__(
        self,
        graph: Graph,
        space: IterationSpace,
        grids: Mapping[Node, Grid],
        workers: int,
        settings: Settings,
    ) -> None:
        """The largest input stays where it is, if `grids` says that, and is otherwise cut evenly."""
        self.space = space
        self.inputs = [node for node in graph.variables.values() if node.facts.is_tensor]
        self.stored = [*self.inputs, *(node for node in graph.outputs.values() if node.facts.is_tensor)]
        self.cuts: dict[Axis, Cuts] = {}
        self._block_size = placement.block_size(settings)
        self._room = max(placement.worker_memory(settings), placement.BLOCKS_IN_A_WORKER * self._block_size)
        largest = LARGEST_OPERAND * self._block_size

        anchor = max(self.inputs, key=lambda node: (node.facts.bytes, node in grids))
        for axis, cuts in zip(space.of(anchor), grids.get(anchor, ())):
            if axis and axis not in space.whole and len(cuts) > 2:
                self.cuts[axis] = cuts
        by_size = sorted(self.stored, key=lambda node: -node.facts.bytes)
        if not self.cuts and (axes := self._free(by_size)):
            parts = placement.parts_for(by_size[0].facts.bytes, workers, settings)
            axis = next((axis for axis in axes if size_of_axis(axis) >= parts), axes[0])
            self.cuts[axis] = even_cuts(size_of_axis(axis), parts)
        while axes := self._free(node for node in by_size if self.part(node) > largest):
            gains = [self._gain(axis) / BIAS_TO_EARLIER_AXES**rank for rank, axis in enumerate(axes)]
            axis = axes[gains.index(max(gains))]
            self.cuts[axis] = halved(self._cuts(axis))

    @property
    def tasks(self) -> int:
        return self.count(self.cuts)

    @property
    def is_feasible(self) -> bool:
        """Whether there are several tasks, each fits a worker, and what cannot be partitioned is small."""
        unpartitioned = [node.facts.bytes for node in self.stored if not node.facts.is_matrix]
        are_small = max(unpartitioned, default=0) <= LARGEST_OPERAND * self._block_size
        return self.tasks > 1 and are_small and sum(map(self.part, self.stored)) <= self._room

    def count(self, axes: Iterable[Axis | None]) -> int:
        """How many combinations of runs these axes have."""
        return math.prod([len(self.cuts[axis]) - 1 for axis in axes if axis in self.cuts])

    def grid(self, node: Node) -> Grid:
        """What is no matrix is one block."""
        return Grid(*map(self._cuts, self.space.of(node) if node.facts.is_matrix else (None, None)))

    def part(self, node: Node) -> float:
        """The most bytes of the node that one task has."""
        cells = math.prod([longest(self._cuts(axis)) for axis in self.space.of(node)])
        return node.facts.bytes * cells / node.facts.cells

    def copies(self, node: Node) -> int:
        """How many tasks each contribute to one block of an output."""
        return self.count(self.space.folded(node))

    def readers(self, node: Node) -> int:
        """How many tasks read each block of an input."""
        return self.tasks // self.count(self.space.of(node))

    def _cuts(self, axis: Axis | None) -> Cuts:
        return (0, 1) if axis is None else self.cuts.get(axis, (0, size_of_axis(axis)))

    def _free(self, nodes: Iterable[Node]) -> list[Axis]:
        axes = dict.fromkeys(axis for node in nodes for axis in self.space.of(node))
        return [
            axis for axis in axes if axis and axis not in self.space.whole and longest(self._cuts(axis)) > 1
        ]

    def _gain(self, axis: Axis) -> float:
        return sum([self.part(node) for node in self.stored if axis in self.space.of(node)])
