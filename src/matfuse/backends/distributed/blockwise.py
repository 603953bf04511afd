"""A graph of operators with index maps, run on a grid.

This is the one way in which the fused templates, broadcast and aligned products, products on a 2-D grid,
transposes and aggregates are distributed. They differ only in which axes `Tiling` cuts.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from matfuse.backends.distributed.axes import Axis, IterationSpace
from matfuse.backends.distributed.blocks import Piece, Sink
from matfuse.backends.distributed.cluster import Cluster, as_blocks
from matfuse.backends.distributed.grid import Grid, assemble
from matfuse.backends.distributed.partitioned import Partitioned, broadcast, partitioned
from matfuse.backends.distributed.tiling import Tiling
from matfuse.ir import Graph, Node
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.map import Cellwise
from matfuse.support import settings
from matfuse.values import Value

WIDEST_FOLD = 16  # partial results that one task, or the driver, combines
SCALARS_FOLDED_AT_ONCE = 1024
BLOCKS_FOLDED_AT_ONCE = 2


def tile(cluster: Cluster, graph: Graph, space: IterationSpace, values: Sequence[Value]) -> Tiling | None:
    """How to cut the work, unless it cannot be cut into tasks that fit a worker."""
    given = {node: values[int(name)] for name, node in graph.variables.items()}
    grids = {node: value.grid for node, value in given.items() if isinstance(value, Partitioned)}
    tiling = Tiling(graph, space, grids, cluster.engine.workers, settings.current())
    return tiling if tiling.is_feasible else None


def run_tiled(
    cluster: Cluster,
    title: str,
    graph: Graph,
    tiling: Tiling,
    routine: Callable[..., Sequence[Value]],
    values: Sequence[Any],
) -> list[Value]:
    """The graph's outputs. `routine` computes them from any blocks of `values`."""
    space, outputs = tiling.space, [graph.outputs[str(at)] for at in range(len(graph.outputs))]
    windows = {
        node: partitioned(cluster, values[int(node.name)]).windows(tiling.grid(node), tiling.readers(node))
        if node.facts.is_matrix
        else [broadcast(cluster, values[int(node.name)])]
        for node in tiling.inputs
    }
    positions = [
        dict(zip(tiling.cuts, runs))
        for runs in itertools.product(*[range(len(cuts) - 1) for cuts in tiling.cuts.values()])
    ]

    def block_at(node: Node, position: dict[Axis, int]) -> int:
        number = 0
        for axis in filter(None, space.of(node)):
            number = number * tiling.count([axis]) + position.get(axis, 0)
        return number

    def is_wanted(node: Node, position: dict[Axis, int]) -> bool:
        """Tasks that differ only along an axis that is nothing to this output would repeat it."""
        return not any(position[axis] for axis in position.keys() - {*space.of(node), *space.folded(node)})

    calls, scalars = [], [value if np.isscalar(value) else None for value in values]
    for position in positions:
        arguments: list[Any] = scalars.copy()
        for node in tiling.inputs:
            arguments[int(node.name)] = windows[node][block_at(node, position)]
        calls.append([tuple(is_wanted(node, position) for node in outputs), *arguments])
    sinks = [
        _sink(cluster, node.facts.bytes, tiling.copies(node), len(tiling.grid(node).boxes()))
        for node in outputs
    ]
    made = cluster.run(title, partial(_wanted_outputs, routine), calls, sinks)

    results = []
    for node, sink, parts in zip(outputs, sinks, made):
        groups = defaultdict(list)
        for position, part in zip(positions, parts):
            if part is not None:
                groups[block_at(node, position)].append(part)
        in_order = [groups[number] for number in range(len(groups))]
        results.append(folded(cluster, title, space.fold(node), tiling.grid(node), in_order, sink))
    return results


def is_folded_here(size: float, copies: int, block_size: int) -> bool:
    """Whether the driver takes `copies` partial results of `size` bytes each, or workers fold them first."""
    is_few = copies <= (SCALARS_FOLDED_AT_ONCE if size <= 64 else WIDEST_FOLD)
    return is_few and size * copies <= BLOCKS_FOLDED_AT_ONCE * block_size


def sink_of_partials(cluster: Cluster, size: float, copies: int) -> Sink:
    if is_folded_here(size, copies, cluster.block_size):
        return Sink.DRIVER
    return cluster.worker_sink(size * copies)


def folded(
    cluster: Cluster, title: str, fold: Cellwise | None, grid: Grid, groups: list[list[Any]], sink: Sink
) -> Any:
    """The value whose every block is the fold of a group. A tree in a fixed order makes it repeatable."""
    while sink is not Sink.DRIVER and len(groups[0]) > 1:
        largest = max([block.summary.size for group in groups for block in group])
        width = int(max(2, min(WIDEST_FOLD, BLOCKS_FOLDED_AT_ONCE * cluster.block_size // max(largest, 1))))
        starts = range(0, len(groups[0]), width)
        calls = [
            [fold, [Piece(block) for block in group[at : at + width]]] for group in groups for at in starts
        ]
        size = largest * len(groups)
        sink = sink_of_partials(cluster, size, len(starts))
        made = cluster.run(title, _fold_in_task, calls, [sink])[0]
        groups = [made[at : at + len(starts)] for at in range(0, len(made), len(starts))]
    if sink is Sink.DRIVER:
        return assemble(grid.shape, grid.boxes(), [fold_parts(fold, group) for group in groups])
    return Partitioned(cluster, grid, as_blocks([group[0] for group in groups], sink))


def fold_parts(fold: Cellwise | None, parts: Sequence[Any]) -> Any:
    if fold is ADD and isinstance(parts[0], float | np.floating):
        terms = [*map(float, parts)]
        if sum(map(abs, terms)) <= float(np.finfo(type(parts[0])).max):
            return type(parts[0])(math.fsum(terms))
    return reduce(fold.reference, parts) if fold else parts[0]


def _sink(cluster: Cluster, size: float, copies: int, blocks: int) -> Sink:
    return cluster.sink(size) if copies == 1 and blocks > 1 else sink_of_partials(cluster, size, copies)


def _fold_in_task(fold: Cellwise, parts: Sequence[Value]) -> tuple[Value]:
    return (fold_parts(fold, parts),)


def _wanted_outputs(
    routine: Callable[..., Sequence[Value]], wanted: Sequence[bool], *values: Value
) -> list[Value]:
    return [output if is_wanted else None for output, is_wanted in zip(routine(*values), wanted)]
