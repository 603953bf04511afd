"""Running a step that is too large for this process, or whose operands are partitioned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from matfuse.backends.distributed import blockwise, choice
from matfuse.backends.distributed.axes import IterationSpace
from matfuse.backends.distributed.cluster import Cluster
from matfuse.backends.distributed.connection import connect
from matfuse.backends.distributed.formula import Compiler, Formula
from matfuse.backends.distributed.job import Job, form_for
from matfuse.backends.distributed.partitioned import Partitioned, forget_unused, grid_for
from matfuse.ir import Builder, Facts, Graph, Kind, Node, Operator
from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.support import settings
from matfuse.values import Value
from matfuse.values.lists import DmlList

MOST_IMBALANCE = 4  # times too many blocks, or too large a block, before a result is re-blocked


class Dispatcher:
    """For one step, which progress lines call `title`."""

    def __init__(self, compiler: Compiler, title: str) -> None:
        self.compiler, self.title = compiler, title

    def apply(self, op: Operator, *values: Value) -> Any:
        """One operator, wherever it belongs."""
        if choice.runs_here(op, values):
            return op.reference(*values)
        return self.operation(op, values, op.reference)

    def operation(self, op: Operator, values: Sequence[Value], local: Callable[..., Value]) -> Value:
        """On partitions if there is a way, and otherwise by `local` on the collected operands."""
        choice.require_space(op.facts(*map(facts_of, values)))
        result: Value = self._on_partitions(op, choice.converted(op, values))
        if result is not NotImplemented:
            return tuple(map(_rebalanced, result)) if isinstance(result, tuple) else _rebalanced(result)
        choice.require_room(op, values)
        return local(*map(collected, values))

    def fused(self, formula: Formula, values: Sequence[Value], local: Callable[..., Value]) -> Value:
        """In one task for each block if its axes allow, and otherwise an operator at a time.

        That would store its tensors of a higher rank in this process, so a step with any runs here, fused.
        """
        graph = formula.graph([facts_of(value) for value in values])
        for output in graph.outputs.values():
            choice.require_space(output.facts)
        results = self._blockwise(formula, graph, values)
        if not results and choice.has_higher_rank([node.facts for node in graph.nodes]):
            choice.require_room_for_fused(graph)
            return local(*map(collected, values))
        return tuple(map(_rebalanced, results or self._node_by_node(graph, values)))

    def _on_partitions(self, op: Operator, values: Sequence[Value]) -> Any:
        """By its form, else by its index maps, else by what it expands to; or NotImplemented."""
        inputs = [facts_of(value) for value in values]
        result = op.facts(*inputs)
        if form := form_for(op, result, inputs):
            job = Job(lambda: _cluster_for(values), self.title, op, result, self.apply, self.compiler)
            return form.run(job, *values)
        if not choice.has_cells_to_share([result, *inputs]):
            return NotImplemented
        formula = Formula.applying(op, inputs)
        if results := self._blockwise(formula, formula.graph(inputs), values):
            return results[0]
        simpler = _expansion(op, inputs)
        return NotImplemented if simpler is None else self._node_by_node(simpler, values)[0]

    def _blockwise(self, formula: Formula, graph: Graph, values: Sequence[Value]) -> list[Value] | None:
        has_cells = choice.has_cells_to_share([node.facts for node in graph.nodes])
        if not has_cells or (space := IterationSpace.of_graph(graph)) is None:
            return None
        cluster = _cluster_for(values)
        tiling = blockwise.tile(cluster, graph, space, values)
        if tiling is None:
            return None
        return blockwise.run_tiled(cluster, self.title, graph, tiling, self.compiler(formula), values)

    def _node_by_node(self, graph: Graph, values: Sequence[Value]) -> list[Value]:
        known: dict[Node, Value] = {}
        outputs = [graph.outputs[str(at)] for at in range(len(graph.outputs))]
        for node in graph.nodes:
            if node.is_leaf:
                known[node] = node.value if node.is_literal else values[int(node.name)]
                continue
            known[node] = self.apply(node.op, *[known[source] for source in node.inputs])
            for source in set(node.inputs).difference(outputs):
                if graph.readers[source][-1] is node:
                    del known[source]
        return [known[node] for node in outputs]


def collected(value: Value) -> Value:
    if isinstance(value, DmlList) and choice.is_remote(value):
        return DmlList(map(collected, value), value.names)
    return value.collect() if isinstance(value, Partitioned) else value


def _cluster_for(values: Sequence[Value]) -> Cluster:
    """Where the largest partitioned operand is."""
    remote = [value for value in values if isinstance(value, Partitioned)]
    cluster = max(remote, key=lambda value: value.size).cluster if remote else connect(settings.current())
    forget_unused(cluster)
    for value in dict.fromkeys(remote):
        value.note_use()
    return cluster


def _expansion(op: Operator, inputs: Sequence[Facts]) -> Graph | None:
    """The operator in simpler ones, named as in a formula, for scalars with just these values."""
    build = Builder()
    operands = [
        build.literal(facts.value)
        if facts.kind is Kind.NOTHING or facts.value is not None
        else build.variable(str(at), facts)
        for at, facts in enumerate(inputs)
    ]
    if any(node.facts.is_opaque for node in operands):
        return None
    simpler = op.expand(build, *operands)
    return None if simpler is None else build.finish({"0": simpler})


def _rebalanced(value: Value) -> Value:
    """A tiny result comes to the driver, and one in slivers or in giant blocks is cut afresh."""
    if not isinstance(value, Partitioned):
        return value
    cluster, (rows, cols) = value.cluster, value.shape
    if rows * cols == 1 or (value.size <= cluster.small and not placement.is_forced(settings.current())):
        return collected(value)
    parts, largest = cluster.parts_for(value.size), max([block.summary.size for block in value.blocks])
    is_even = len(value.blocks) <= MOST_IMBALANCE * parts and largest <= MOST_IMBALANCE * cluster.block_size
    grid = grid_for(cluster, value.shape, value.size) if value.kind == "matrix" else value.grid
    return value if is_even or grid == value.grid else value.regridded(grid)
