"""What a plan is made of."""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cached_property

from matfuse.ir import Builder, Graph, Node, Operator
from matfuse.ops.core.contract import MATMUL, PRODUCTS
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import cost
from matfuse.plan.supports import Supports
from matfuse.plan.tiled_forms import TiledForm, absorbing_transposes, is_sparse, is_symmetric
from matfuse.support.errors import Span


class Operation:
    """One operator, run by its reference or by a ready-made routine."""

    def __init__(self, node: Node) -> None:
        self.op: Operator = node.op
        self.inputs: tuple[Node, ...] = node.inputs
        self.outputs: tuple[Node, ...] = (node,)
        self.nodes: tuple[Node, ...] = (node,)
        self.is_strided = False  # whether it is a view that is not copied

    @staticmethod
    def avoiding_copies(node: Node, uncopied: Container[Node]) -> Operation:
        step = Operation(node)
        (step.op, step.inputs), step.is_strided = absorbing_transposes(node), node in uncopied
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
        if self.is_strided:
            return cost.SECONDS_PER_STEP
        whole = cost.operation_seconds(self.op, self.outputs[0].facts, *[node.facts for node in self.inputs])
        return whole / 2 if self.is_symmetric_product else whole

    @property
    def memory(self) -> float:
        return cost.bytes_of({*self.inputs, *self.outputs * (not self.is_strided)})


class Fused:
    """A fusion group: one pass over some rows, a tile at a time, that computes `nodes` and stores `outputs`.

    forms    how each node is tiled
    share    the share of each node's cells that is read
    strided  the inputs that are not in C order
    """

    def __init__(
        self,
        nodes: tuple[Node, ...],
        outputs: tuple[Node, ...],
        forms: Mapping[Node, TiledForm],
        share: Mapping[Node, float],
        strided: Container[Node],
    ) -> None:
        self.nodes, self.outputs, self.forms, self.share, self.strided = nodes, outputs, forms, share, strided
        self.rows, inside = forms[nodes[0]].rows, set(nodes)
        self.reads = list(
            dict.fromkeys(
                (source, tiled)
                for node in nodes
                for source, tiled, _ in forms[node].operands
                if source not in inside and (node.op.is_cellwise or source.facts.is_tensor)
            )
        )
        self.inputs: tuple[Node, ...] = tuple([node for node, _ in self.reads])
        self.tiled: tuple[bool, ...] = tuple([tiled for _, tiled in self.reads])

    @cached_property
    def folds(self) -> tuple[Cellwise | None, ...]:
        """For each output, how the results for two runs of rows combine; None if they stack."""
        return tuple([self.forms[node].fold for node in self.outputs])

    @cached_property
    def supports(self) -> Supports:
        return Supports(self.nodes)

    @cached_property
    def template(self) -> str:
        """Which cells it visits."""
        if not any(map(is_sparse, self.inputs)):
            return "rows"
        return "merge" if self.supports.merges() else "non-zeros"

    @property
    def title(self) -> str:
        return f"fused {self.template}"

    def is_halved(self, node: Node) -> bool:
        """Whether it is a symmetric product, of which one triangle is computed."""
        return node.op is MATMUL and self.forms[node].fold is not None and is_symmetric(self.forms[node])

    @cached_property
    def seconds(self) -> float:
        seconds = cost.SECONDS_PER_STEP + cost.seconds(cost.bytes_of(self.outputs), 0)
        seconds += sum([cost.reading_seconds(node.facts) for node in set(self.inputs)])
        seconds += cost.fused_seconds(self.nodes, self.share)
        seconds -= cost.fused_seconds(filter(self.is_halved, self.nodes), self.share) / 2
        merges = self.supports.merges() if sum(map(is_sparse, self.inputs)) > 1 else ()
        return seconds + sum(map(cost.merging_seconds, merges))

    @property
    def memory(self) -> float:
        return cost.bytes_of({*self.inputs, *self.outputs})

    def as_graph(self, spans: Mapping[Node, Span] | None = None) -> Graph:
        """The step alone, from variables "0", "1", ... to outputs "0", "1", ...

        It gives the right part of each output from any run of the rows of the tiled inputs.
        """
        build = Builder()
        given = {
            (node, tiled): build.variable(str(at), node.facts)
            for at, (node, tiled) in enumerate(self.reads)
            if not node.is_literal
        }
        for node in self.nodes:
            build.span = (spans or {}).get(node)
            inputs = []
            for source, tiled, flipped in self.forms[node].operands:
                found = build.literal(source.value) if source.is_literal else given[source, tiled]
                inputs.append(build.add(TRANSPOSE, found) if flipped else found)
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
