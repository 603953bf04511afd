"""What workers compute: a flat graph, which is cheap to send and to recognise there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from matfuse.ir import Facts, Graph, Operator
from matfuse.ir.flat import FlatGraph, Line, Literal, Variable
from matfuse.ops.core.contract import MATMUL, Contract
from matfuse.ops.core.view import TRANSPOSE
from matfuse.values import Value


class Formula(NamedTuple):
    """Its variables and its outputs are named by their positions: "0", "1", ..."""

    flat: FlatGraph

    @staticmethod
    def of(graph: Graph) -> Formula:
        return Formula(graph.flat(bare=True))

    @staticmethod
    def applying(op: Operator, values: Sequence[Value]) -> Formula:
        """One operator. Its options are constants, so that workers can plan for them."""
        lines = [
            Line.of(Literal(value) if value is None or isinstance(value, str | bool) else Variable(str(at)))
            for at, value in enumerate(values)
        ]
        operands = list(range(len(values)))
        if isinstance(op, Contract):
            for position, is_flipped in enumerate((op.flip_a, op.flip_b)):
                if is_flipped:
                    operands[position] = len(lines)
                    lines.append(Line(TRANSPOSE, (position,)))
            op = MATMUL
        return Formula(FlatGraph((*lines, Line(op, tuple(operands))), (("0", len(lines)),)))

    def graph(self, inputs: Sequence[Facts] = ()) -> Graph:
        return Graph.of(self.flat, {str(at): facts for at, facts in enumerate(inputs)})


# From the runtime: makes a picklable function that gives a formula's outputs, with the kernels used locally.
Compiler = Callable[[Formula], Callable[..., Sequence[Value]]]
