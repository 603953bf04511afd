"""What a plan is made of."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from matfuse.ir import Builder, Graph, Node, Operator
from matfuse.ops.core.contract import MATMUL, PRODUCTS
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import cost
from matfuse.support.errors import Span

if TYPE_CHECKING:
    from matfuse.plan.lowering import Lowered


class Operation:
    """One operator, run by its reference or by a ready-made routine."""

    def __init__(self, node: Node) -> None:
        self.op: Operator = node.op
        self.inputs: tuple[Node, ...] = node.inputs
        self.outputs: tuple[Node, ...] = (node,)
        self.nodes: tuple[Node, ...] = (node,)

    @staticmethod
    def without_stored_transposes(node: Node) -> Operation:
        step = Operation(node)
        if node.op is MATMUL:
            flip_a, flip_b = (source.op is TRANSPOSE for source in node.inputs)
            step.op = PRODUCTS[flip_a, flip_b]
            step.inputs = tuple(
                source.inputs[0] if source.op is TRANSPOSE else source for source in node.inputs
            )
        return step

    @property
    def is_symmetric_product(self) -> bool:
        flips_one = self.op in (PRODUCTS[True, False], PRODUCTS[False, True])
        return flips_one and self.inputs[0] is self.inputs[1]

    @property
    def title(self) -> str:
        return f"symmetric {self.op.name}" if self.is_symmetric_product else self.op.name

    @cached_property
    def seconds(self) -> float:
        whole = cost.operation_seconds(self.op, self.outputs[0].facts, *[node.facts for node in self.inputs])
        return whole / 2 if self.is_symmetric_product else whole

    @property
    def memory(self) -> float:
        return cost.bytes_of({*self.inputs, *self.outputs})


class Fused:
    """One scan over `rows` rows, a tile at a time, that computes `nodes` and stores only `outputs`."""

    def __init__(
        self, rows: int, nodes: tuple[Node, ...], outputs: tuple[Node, ...], lowered: Lowered
    ) -> None:
        self.rows, self.nodes, self.outputs, self.lowered = rows, nodes, outputs, lowered
        self.inputs: tuple[Node, ...] = tuple(node for node, _ in lowered.inputs)
        self.tiled: tuple[bool, ...] = tuple(tiled for _, tiled in lowered.inputs)

    @cached_property
    def folds(self) -> tuple[Cellwise | None, ...]:
        """For each output, how the results for two runs of rows combine; None if they stack."""
        from matfuse.plan.roles import fold_over_rows

        return tuple(fold_over_rows(node) for node in self.outputs)

    @property
    def title(self) -> str:
        return f"fused {self.lowered.template}"

    @cached_property
    def seconds(self) -> float:
        moved = cost.bytes_of({*self.inputs, *self.outputs})
        return cost.SECONDS_PER_STEP + cost.seconds(moved, 0) + self.lowered.arithmetic_seconds

    @property
    def memory(self) -> float:
        return cost.bytes_of({*self.inputs, *self.outputs})

    def as_graph(self, spans: Mapping[Node, Span] | None = None) -> Graph:
        """The step alone, from variables "0", "1", ... to outputs "0", "1", ...

        It gives the right part of each output from any run of the rows of the tiled inputs.
        """
        from matfuse.plan.roles import operands

        build = Builder()
        given = {
            (node, tiled): build.literal(node.value)
            if node.is_literal
            else build.variable(str(at), node.facts)
            for at, (node, tiled) in enumerate(self.lowered.inputs)
        }
        for node in self.nodes:
            build.span = (spans or {}).get(node)
            inputs = []
            for operand in operands(node):
                source = operand.node
                found = build.literal(source.value) if source.is_literal else given[source, operand.tiled]
                inputs.append(build.add(TRANSPOSE, found) if operand.flipped else found)
            given[node, True] = build.add(node.op, *inputs)
        return build.finish({str(at): given[node, True] for at, node in enumerate(self.outputs)})


Step = Operation | Fused


class Plan:
    def __init__(self, graph: Graph, steps: list[Step]) -> None:
        self.graph, self.steps = graph, steps

    @cached_property
    def seconds(self) -> float:
        return sum([step.seconds for step in self.steps])

    @cached_property
    def last_reader(self) -> dict[Node, Step]:
        return {node: step for step in self.steps for node in step.inputs}

    @cached_property
    def memory(self) -> float:
        """The most bytes held at once, the block's inputs included."""
        kept = {*self.graph.outputs.values(), *self.graph.variables.values()}
        held = peak = cost.bytes_of(self.graph.variables.values())
        for step in self.steps:
            held += cost.bytes_of(step.outputs)
            peak = max(peak, held)
            touched = {*step.inputs, *step.outputs} - kept
            held -= cost.bytes_of(
                n for n in touched if not n.is_leaf and self.last_reader.get(n, step) is step
            )
        return peak
