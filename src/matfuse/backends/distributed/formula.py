"""What workers compute: a flat graph, which is cheap to send and to recognise there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matfuse.ir import Builder, Facts, Graph, Kind, Operator
from matfuse.ir.facts import FLOAT64
from matfuse.ir.flat import FlatGraph, Line, Variable
from matfuse.ops.core.contract import MATMUL, Contract
from matfuse.ops.core.view import TRANSPOSE


class Formula(NamedTuple):
    """Its variables and its outputs are named by their positions: "0", "1", ...

    Variables have only a rank and a dtype, so that one formula serves every block.
    """

    flat: FlatGraph

    @staticmethod
    def of(graph: Graph) -> Formula:
        flat = graph.flat(bare=True)
        lines = [
            Line.of(Variable(node.name, _type_of(node.facts))) if node.is_variable else line
            for node, line in zip(graph.nodes, flat.lines)
        ]
        return Formula(flat._replace(lines=tuple(lines)))

    @staticmethod
    def applying(op: Operator, inputs: Sequence[Facts]) -> Formula:
        """One operator. Its options are constants, so that workers can plan for them."""
        build = Builder()
        is_typed = any(facts.dtype != FLOAT64 for facts in inputs)  # Python's numbers must then be literals
        constants = (bool, str, int, float) if is_typed else (bool, str)
        operands = [
            build.literal(facts.value)
            if facts.kind is Kind.NOTHING or type(facts.value) in constants
            else build.variable(str(at), facts)
            for at, facts in enumerate(inputs)
        ]
        if isinstance(op, Contract) and (op.flip_a or op.flip_b):
            flips = zip(operands, (op.flip_a, op.flip_b))
            op, operands = MATMUL, [build.add(TRANSPOSE, side) if flip else side for side, flip in flips]
        return Formula.of(build.finish({"0": build.add(op, *operands)}))

    def graph(self, inputs: Sequence[Facts] = ()) -> Graph:
        return Graph.of(self.flat, {str(at): facts for at, facts in enumerate(inputs)})


def _type_of(facts: Facts) -> Facts:
    """Where nothing is said, workers take a variable for one of DML's values."""
    if facts.dtype == FLOAT64 and facts.rank <= 2:
        return Facts()
    return Facts.tensor((None,) * facts.rank, facts.dtype, None)


# `compiler.tasks.Task`: a picklable function that gives a formula's outputs, with the kernels used locally.
Compiler = Callable[[Formula], Callable[..., Sequence[Any]]]
