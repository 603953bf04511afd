"""Means: a sum and a division."""

from __future__ import annotations

from typing import Any

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ops.core.arithmetic import DIVIDE
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM, Reduce
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import facts_of


class Mean(Builtin):
    parameters = Reduce.parameters
    cannot_grow = True

    def __init__(self, names: list[str], total: Reduce, doc: str) -> None:
        self.name, self.total, self.doc = names[0], total, doc
        self.register(names)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return self.total.facts(*inputs)

    def reference(self, *values: Any) -> Any:
        self.check_kinds([facts_of(values[0])])
        return DIVIDE.reference(self.total.compute(values[0]), self._divisor(values[0].shape))

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node:
        total = build.add(self.total, *inputs)
        return build.add(DIVIDE, total, build.literal(self._divisor(inputs[0].shape)))

    def _divisor(self, shape: tuple[int, ...]) -> float:
        # The mean of no cells is NaN, but that of an empty row or column is 0.
        return float(self.total.count(shape) or self.total is not SUM)


MEAN = Mean(["mean", "avg"], SUM, "The mean of all cells.")
ROW_MEANS = Mean(["rowMeans"], ROW_SUMS, "The mean of each row.")
COL_MEANS = Mean(["colMeans"], COL_SUMS, "The mean of each column.")
