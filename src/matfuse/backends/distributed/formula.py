"""A graph as plain tuples, which are cheap to send to workers and to recognise there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matfuse.ir import Builder, Facts, Graph, Node, Operator
from matfuse.ops.core.contract import MATMUL, TRANSPOSE, Product
from matfuse.values import Value

INPUT, CONSTANT = "input", "constant"


class Formula(NamedTuple):
    """Each line is (INPUT, position), (CONSTANT, value) or (operator, the earlier lines that it reads)."""

    lines: tuple[tuple[Any, Any], ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(graph: Graph) -> Formula:
        """From a graph whose variables and outputs are named "0", "1", ..."""
        numbers = {node: number for number, node in enumerate(graph.nodes)}

        def line(node: Node) -> tuple[Any, Any]:
            if node.is_leaf:
                return (CONSTANT, node.value) if node.is_literal else (INPUT, int(node.name))
            return node.op, tuple(numbers[source] for source in node.inputs)

        outputs = [graph.outputs[str(at)] for at in range(len(graph.outputs))]
        return Formula(tuple(map(line, graph.nodes)), tuple(numbers[node] for node in outputs))

    @staticmethod
    def applying(op: Operator, values: Sequence[Value]) -> Formula:
        """One operator. Its options are constants, so that workers can plan for them."""
        lines: list[tuple[Any, Any]] = [
            (CONSTANT, value) if value is None or isinstance(value, str | bool) else (INPUT, position)
            for position, value in enumerate(values)
        ]
        operands = list(range(len(values)))
        if isinstance(op, Product):
            for position, is_flipped in enumerate((op.flip_a, op.flip_b)):
                if is_flipped:
                    operands[position] = len(lines)
                    lines.append((TRANSPOSE, (position,)))
            op = MATMUL
        return Formula((*lines, (op, tuple(operands))), (len(lines),))

    def graph(self, inputs: Sequence[Facts] = ()) -> Graph:
        build = Builder()
        nodes: list[Node] = []
        for what, detail in self.lines:
            if what == INPUT:
                nodes.append(build.variable(str(detail), inputs[detail] if inputs else Facts()))
            elif what == CONSTANT:
                nodes.append(build.literal(detail))
            else:
                nodes.append(build.add(what, *[nodes[line] for line in detail]))
        return build.finish({str(at): nodes[line] for at, line in enumerate(self.outputs)})


# From the runtime: makes a picklable function that gives a formula's outputs, with the kernels used locally.
Compiler = Callable[[Formula], Callable[..., Sequence[Value]]]
